"""`check` offers to record the base's failures."""

import tomllib

import pytest

from idkmesh.service.admin.known_failures import with_known_failures

CHECKS = '# Ours\n[checks.tests]\nrun = "pytest"  # slow'
NAMES = ['a.py::test["x\\y"]', "é.js::it works"]


@pytest.mark.parametrize(
    "text",
    [
        CHECKS,
        CHECKS.replace("\n", "\r\n"),
        f'{CHECKS}\n[policy]\nprotected = ["x"]\n',
        f'[policy]\nknown_failures = [\n  "old",  # why\n]\n{CHECKS}',
        f'policy.protected = ["x"]\npolicy.allowed = ["y"]\n{CHECKS}',
        f'policy = {{ known_failures = ["old"] }}\n{CHECKS}',
    ],
)
def test_recording_changes_nothing_else(text):
    wanted = tomllib.loads(text)
    wanted.setdefault("policy", {}).setdefault("known_failures", []).extend(NAMES)
    written = with_known_failures(text, NAMES)
    assert tomllib.loads(written) == wanted and written.count("#") == text.count("#")


def test_a_red_check_offers_to_record_its_failures(mesh):
    red = mesh.cli("check", code=1).stdout
    assert "idkmesh check --record-failures" in red and 'idkmesh run "TASK"' not in red
    assert 'idkmesh run "TASK"' in mesh.cli("check", "--record-failures").stdout
    assert mesh.json("check")["known_failures"]["first"] == ["value"]
