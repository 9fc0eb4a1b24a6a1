"""A home that a release stored opens whole, and its open delegations finish."""

import json
import subprocess

import pytest

from tests.stored_homes.record import ARCHIVES, exclusive_place
from tests.support.mesh import Mesh
from tests.support.repos import git


@pytest.fixture(params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda archive: archive.name)
def stored(request, tmp_path):
    """The repository is where the ledger expects it. The home is somewhere new, as after a move."""
    mesh = Mesh(tmp_path)
    subprocess.run(["tar", "-xf", request.param, "--no-same-owner", "-C", tmp_path], check=True)
    with exclusive_place() as place:
        subprocess.run(["mv", tmp_path / "repo", place], check=True)
        mesh.repo = place / "repo"
        yield mesh, json.loads((tmp_path / "stored.json").read_text())
        mesh.close()


def test_a_stored_home_opens_whole_and_its_delegations_finish(stored):
    mesh, recorded = stored
    ids = recorded["ids"]
    assert mesh.json("ledger", "export") == recorded["events"]
    assert {kind: mesh.get(name).state for kind, name in ids.items()} == {
        "approved": "approved",
        "waiting": "awaiting_human_decision",
        "blocked": "blocked",
        "running": "waiting_for_agent",
    }

    mesh.cli("answer", ids["blocked"], "Use blue")
    assert "+right" in mesh.cli("diff", ids["waiting"]).stdout
    for kind, runs in (("waiting", 1), ("blocked", 2), ("running", 2)):
        assert len(mesh.until(ids[kind], lambda d: d.state == "awaiting_human_decision").runs) == runs
        branch = mesh.json("approve", ids[kind])["branch"]
        assert git(mesh.repo, "show", f"{branch}:value.txt") == "right"
    assert git(mesh.repo, "show", f"idkmesh/{ids['running']}:half.txt") == "half"

    git(mesh.repo, "merge", "--ff-only", f"idkmesh/{ids['approved']}")
    assert mesh.json("show", ids["approved"])["state"] == "integrated"
    assert mesh.json("ledger", "verify")["ok"]
    # The stored workflows went on: Temporal's database opened, and their histories replayed.
    assert not list(mesh.home.glob("temporal/unreadable-*"))
    assert "ondeterminism" not in (mesh.home / "service" / "service.log").read_text()
