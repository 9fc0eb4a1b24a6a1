"""Joins a test's installation to a scripted model server."""

import os
from contextlib import suppress
from pathlib import Path

from tests.support.mesh import toml_table

# A turn of 1,000 tokens in and 100 out then costs one cent.
PRICE = "price = { input = 5, output = 50 }\n"
# A shell function that sends its standard input to the model.
ASK = """ask() { python3 -c '
import json, os, urllib.request as u
body = json.dumps({"model": os.environ["IDKMESH_MODEL"], "messages": [open("/dev/stdin").read()]}).encode()
token = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, token))'; }; """


def model_table(mesh, server, driver, table="llm", price=PRICE, **keys):
    """A model's `[connections]` table.

    Its key file is outside the home, so that tests can search the home for leaks.
    """
    key_file = mesh.folder / f"{table}.key"
    key_file.write_text(server.key)
    return toml_table(f"connections.{table}", **server.connection(driver, f"file:{key_file}", **keys)) + price


def files_holding(folder, secret):
    """The files under `folder` that contain the secret.

    It tolerates files that a running service removes meanwhile.
    """
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink() and secret.encode() in path.read_bytes():
                found.append(path)
    return found
