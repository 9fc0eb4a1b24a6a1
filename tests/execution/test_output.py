import errno
import re
from contextlib import closing
from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from idkmesh.execution.output import CappedLog, Redactor, redacted, tail

words = st.text("xyé", max_size=6)


@given(st.lists(words, max_size=3), st.lists(words, max_size=8))
def test_redaction_is_the_same_however_the_stream_is_cut(secrets, chunks):
    redactor = Redactor(secrets)
    streamed = b"".join(redactor.feed(chunk.encode()) for chunk in chunks) + redactor.feed(b"", last=True)
    assert streamed.decode() == redacted("".join(chunks), secrets)
    assert not any(secret in streamed.decode() for secret in secrets if secret)


def test_the_longer_secret_wins_and_other_text_is_not_held_back():
    assert redacted("a key-long, a key.", ["key", "key-long", ""]) == "a [redacted], a [redacted]."
    assert Redactor(["secret"]).feed(b"Continue? ") == b"Continue? "


def test_a_log_within_its_cap_is_whole_and_follows_what_was_there(tmp_path):
    path = tmp_path / "log"
    path.write_text("before\n")
    with closing(CappedLog(path, 100)) as log:
        log.write(b"a" * 40)
        assert path.read_text() == "before\n" + "a" * 40
        log.write(b"b" * 60)
    assert path.read_text() == "before\n" + "a" * 40 + "b" * 60


def test_a_log_past_its_cap_says_exactly_how_much_is_missing(tmp_path):
    lines = [b"%d\n" % number for number in range(5000)]
    with closing(CappedLog(tmp_path / "log", 1000)) as log:
        for line in lines:
            log.write(line)
    kept, whole = (tmp_path / "log").read_bytes(), b"".join(lines)
    head, count, end = re.split(rb"\n\[\.\.\. (\d+) bytes of output left out \.\.\.\]\n", kept)
    assert (head, end) == (whole[:500], whole[500 + int(count) :])
    assert 990 < len(kept) <= 1000


def test_output_that_could_not_be_written_to_a_full_disk_is_written_on_close(tmp_path, monkeypatch):
    with closing(CappedLog(tmp_path / "log", 100)) as log, monkeypatch.context() as full:
        log.write(b"before ")
        full.setattr("os.write", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        log.write(b"during")
    assert (tmp_path / "log").read_text() == "before during"


def test_tail_reads_the_end_of_any_bytes(tmp_path):
    (tmp_path / "log").write_bytes(b"long ago \xff end")
    assert tail(tmp_path / "log", 5) == "\ufffd end"
    assert tail(tmp_path / "none", 5) == ""
