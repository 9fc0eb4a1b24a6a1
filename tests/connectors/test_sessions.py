import json
import os
import sqlite3
import zipfile
from contextlib import closing

import pytest

from idkmesh.connectors.local import sessions
from idkmesh.connectors.local.sessions import SessionFiles, SessionUnusable

SECRET = 'pass"wörd\n2'


def files_in(folder):
    for name in ("exchange/agent/projects", "home/.agent"):
        (folder / name).mkdir(parents=True)
    return SessionFiles(("agent/projects", "~/.agent"), folder / "exchange", folder / "home")


def test_session_files_reach_another_folder_without_secrets_or_anything_else(tmp_path):
    first, second, archive = files_in(tmp_path / "1"), files_in(tmp_path / "2"), tmp_path / "session.zip"
    talk = first.exchange / "agent/projects"
    (talk / "talk.jsonl").write_text(json.dumps({"said": SECRET, "output": json.dumps([SECRET])}))
    (first.exchange / "agent/config").write_text("settings")
    (tmp_path / "private").write_text("the host's")
    (talk / "link").symlink_to(tmp_path / "private")
    (talk / "folder").symlink_to(tmp_path)
    os.mkfifo(talk / "pipe")
    with closing(sqlite3.connect(first.home / ".agent/db")) as database, database:
        database.execute("create table said as select ? as words", [f"It is {SECRET}."])

    first.pack(archive, [SECRET])
    second.unpack(archive)

    assert sorted(zipfile.ZipFile(archive).namelist()) == ["agent/projects/talk.jsonl", "~/.agent/db"]
    restored = json.loads((second.exchange / "agent/projects/talk.jsonl").read_text())
    assert set(restored["said"] + json.loads(restored["output"])[0]) == {"*"}
    with closing(sqlite3.connect(second.home / ".agent/db")) as database:
        assert database.execute("select * from said").fetchall() == [(f"It is {'*' * 12}.",)]


@pytest.mark.parametrize("name", ["agent/config", "agent/projects/../../../out", "~/.agent/linked/out"])
def test_nothing_is_unpacked_outside_the_session_folders(tmp_path, name):
    files = files_in(tmp_path)
    (files.home / ".agent/linked").symlink_to(tmp_path)
    with zipfile.ZipFile(archive := tmp_path / "session.zip", "w") as packed:
        packed.writestr(name, "text")

    with pytest.raises(SessionUnusable, match="do not fit"):
        files.unpack(archive)
    assert not (tmp_path / "out").exists()


def test_missing_large_or_damaged_files_are_unusable(tmp_path, monkeypatch):
    files, archive = files_in(tmp_path), tmp_path / "session.zip"
    with pytest.raises(SessionUnusable, match="no files"):
        files.pack(archive, [])
    monkeypatch.setattr(sessions, "MAX_BYTES", 10)
    (files.home / ".agent/talk").write_text("x" * 11)
    with pytest.raises(SessionUnusable, match="too large"):
        files.pack(archive, [])
    archive.write_text("not an archive")
    with pytest.raises(SessionUnusable, match="could not be unpacked"):
        files.unpack(archive)
