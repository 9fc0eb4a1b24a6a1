"""The commit and branch that an approval makes, and what a person can still do afterwards."""

import shutil
import subprocess
import tempfile

import pytest

from idkmesh.service.auth.access import OWNER
from idkmesh.service.delegations.inbox import inbox
from tests.support import web
from tests.support.mesh import FIX
from tests.support.repos import commit_files, git

SAYS = r"""printf '```commit\nfix: store the right value\n\nCloses #7\nSigned-off-by: Ann\n```' > $IDKMESH_SUMMARY"""
LOGS = (
    "case \"$TASK\" in *markers*) printf 'one\\ntwo\\n' > log.txt;; "
    f'*"Log one"*) {FIX}; echo one > log.txt;; *) {FIX}; echo two > log.txt;; esac'
)


def message(mesh, ref):
    return git(mesh.repo, "log", "-1", "--format=%B", ref)


def tree(mesh, ref):
    return git(mesh.repo, "rev-parse", f"{ref}^{{tree}}")


def forms(browser, name):
    return web.Html(browser.get(f"/delegations/{name}")).choices


def test_the_agents_message_is_shown_and_can_be_edited_and_a_deleted_branch_made_again(shared_mesh):
    mesh = shared_mesh
    mesh.configure(mesh.agent(f"{FIX}; {SAYS}"))
    d = mesh.run(task="The value is wrong\n\nFixes #956")
    name, candidate = d["id"], d["runs"][0]["candidate"]
    proposed = f"fix: store the right value\n\nRefs #7\n\nFixes #956\n\nIdkmesh-Run: {name}-r1"
    assert d["commit_message"] == proposed
    api, path = web.program(mesh, "reviewer"), f"/v1/delegations/{name}/decisions"
    seen = {"action": "approve", "subject": d["subject"], "evidence_digest": d["evidence_digest"]}
    git(mesh.repo, "tag", "v1")
    for taken, why in {
        "main": "main exists",
        "main/a": "beside the branch main",
        "v1": "names a tag",
    }.items():
        assert why in api.post(path, json=seen | {"branch": taken}).json()["detail"]
    assert "message is empty" in api.post(path, json=seen | {"message": " "}).json()["detail"]

    printed = mesh.cli("approve", name, "--branch", "fix/$value").stdout
    assert "store the right value" in printed and "git merge 'fix/$value'" in printed
    assert (git(mesh.repo, "rev-parse", "fix/$value"), message(mesh, "fix/$value")) == (
        candidate["commit"],
        proposed,
    )

    git(mesh.repo, "branch", "-D", "fix/$value")
    d = api.get(f"/v1/delegations/{name}").json()
    assert (d["branch"], d["deleted_branch"], d["next"][0]) == (None, "fix/$value", f"idkmesh approve {name}")
    browser = web.visitor(mesh)
    page = browser.post(
        f"/delegations/{name}", data=forms(browser, name)["remake"] | {"message": "Größe\r\n\r\n#1"}
    )
    assert "is on the branch" in page.text
    assert (message(mesh, "fix/$value"), tree(mesh, "fix/$value")) == ("Größe\n\n#1", candidate["tree"])
    git(mesh.repo, "merge", "fix/$value")
    assert web.problem(api.post(path, json=seen | {"action": "reject"}))[1] == "conflict"
    assert mesh.get(name).state == "integrated"


@pytest.mark.long
@pytest.mark.ci
def test_an_approved_change_that_now_conflicts_is_refreshed_and_its_branch_moves(shared_mesh):
    mesh = shared_mesh
    mesh.configure(mesh.agent(LOGS))
    first, second = (mesh.run(task=f"Log {word}")["id"] for word in ("one", "two"))
    git(mesh.repo, "merge", mesh.json("approve", first)["branch"])
    d = mesh.json("approve", second, "--message", "Log the second thing")
    assert d["merges_cleanly"] is False and d["next"][0] == f"idkmesh refresh {second}"
    browser = web.visitor(mesh)
    browser.post(f"/delegations/{second}", data=forms(browser, second)["move"])
    assert mesh.wait_until_idle(second).state == "awaiting_human_decision"
    assert browser.post(f"/delegations/{second}", data=forms(browser, second)["approve"]).status_code == 200
    git(mesh.repo, "merge", "--ff-only", d["branch"])
    assert (message(mesh, "HEAD"), (mesh.repo / "log.txt").read_text()) == (
        "Log the second thing",
        "one\ntwo\n",
    )


@pytest.mark.long
@pytest.mark.parametrize("own_commit", [False, True])
def test_a_branch_that_the_user_works_on_is_never_moved(shared_mesh, own_commit):
    mesh = shared_mesh
    mesh.configure(mesh.agent(f"{FIX}; echo more >> log.txt; git add .; git commit -qm 'Store it'"))
    name = mesh.run()["id"]
    git(mesh.repo, "switch", branch := mesh.json("approve", name)["branch"])
    assert message(mesh, branch).startswith("Store it\n")
    if own_commit:
        commit_files(mesh.repo, {"mine.txt": "mine"})
        git(mesh.repo, "switch", "main")
    before = git(mesh.repo, "rev-parse", branch)
    mesh.cli("revise", name, "More")
    d = mesh.json("approve", name, "--subject", mesh.wait_until_idle(name).subject)
    assert (d["branch"], git(mesh.repo, "rev-parse", branch)) == (f"{branch}-r2", before)


@pytest.mark.long
@pytest.mark.ci
def test_the_verified_run_survives_a_cancelled_and_a_failed_revision(shared_mesh):
    mesh = shared_mesh
    script = f'case "$TASK" in *Hang*) await_cue go;; *Break*) date +%N > value.txt;; *) {FIX};; esac'
    mesh.configure(mesh.agent(script))
    first = mesh.run()
    name = first["id"]
    mesh.cli("revise", name, "Hang")
    mesh.working(name, runs=2)
    assert "Evidence of run 1. Superseded" in mesh.cli("show", name).stdout
    d = mesh.json("cancel", name)
    assert (d["state"], d["reason"], mesh.agents()) == ("cancelled", "revision_cancelled", [])
    mesh.cli("revise", name, "Break")
    assert mesh.wait_until_idle(name).state == "blocked"
    assert f"idkmesh approve {name} --run 1" in mesh.json("show", name)["next"]
    review = mesh.spawn("review", "--repository", ".", stdin=subprocess.PIPE)
    shown = review.communicate("u\ny\n")[0]
    assert "You saw run 1 last" in shown and "is approved" in shown
    assert git(mesh.repo, "rev-parse", f"idkmesh/{name}") == first["runs"][0]["candidate"]["commit"]
    mesh.cli("ledger", "verify")


@pytest.mark.long
@pytest.mark.parametrize("is_closed", [False, True])
def test_the_candidate_of_a_cancelled_revision_waits_for_review_until_it_is_closed(shared_mesh, is_closed):
    mesh = shared_mesh
    mesh.configure(mesh.agent(f'case "$TASK" in *Hang*) await_cue go;; *) {FIX};; esac'))
    first = mesh.run()
    name = first["id"]
    mesh.cli("revise", name, "Hang")
    mesh.working(name, runs=2)
    for _ in range(1 + is_closed):
        mesh.cli("cancel", name)
    listed = [row["id"] for row in mesh.json("list", "--needs-me", "--repository", ".")]
    in_inbox = inbox(mesh.installation.ledger, OWNER, 10, repository=first["repository"]).items
    assert listed == [row.id for row in in_inbox] == ([] if is_closed else [name])
    shown = mesh.spawn("review", "--repository", ".", stdin=subprocess.PIPE).communicate("a\n")[0]
    if is_closed:
        assert "Nothing waits for you" in shown
    else:
        assert "You decided on 1 of 1" in shown
        assert git(mesh.repo, "rev-parse", f"idkmesh/{name}") == first["runs"][0]["candidate"]["commit"]


@pytest.fixture(params=["ssh", "openpgp"])
def signing(request, mesh):
    """Make the repository sign its commits and demand signatures, with a new key."""
    program = {"ssh": "ssh-keygen", "openpgp": "gpg"}[request.param]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    # The path of gpg-agent's socket must be short.
    with tempfile.TemporaryDirectory() as folder:
        mesh.env["GNUPGHOME"], key = folder, "ann@example.invalid"
        make = ["gpg", "--batch", "--passphrase", "", "--quick-generate-key", key, "ed25519"]
        if request.param == "ssh":
            make = ["ssh-keygen", "-t", "ed25519", "-N", "", "-f", key := f"{folder}/key"]
        subprocess.run(make, env=mesh.env, check=True, capture_output=True)
        if request.param == "ssh":
            (mesh.folder / "signers").write_text(f"* {(mesh.folder / f'{key}.pub').read_text()}")
        settings = {
            "user.name": "Ann",
            "user.email": "ann@example.invalid",
            "user.signingKey": key,
            "gpg.format": request.param,
            "gpg.ssh.allowedSignersFile": mesh.folder / "signers",
            "commit.gpgSign": "true",
            "merge.verifySignatures": "true",
        }
        for setting in settings.items():
            git(mesh.repo, "config", *setting)
        yield key
        if request.param == "openpgp":
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=mesh.env, check=False)


@pytest.mark.long
@pytest.mark.ci
def test_only_the_owners_approval_signs(mesh, signing):
    def merges():
        merge = ["git", "merge", f"idkmesh/{name}"]
        return not subprocess.run(
            merge, cwd=mesh.repo, env=mesh.env, capture_output=True, check=False
        ).returncode

    mesh.configure(mesh.agent(FIX))
    d = mesh.run()
    name = d["id"]
    git(mesh.repo, "config", "user.signingKey", "/no/such/key")
    assert "signing failed" in mesh.cli("approve", name, code=1).stderr and not mesh.get(name).approval
    git(mesh.repo, "config", "user.signingKey", signing)
    seen = {"action": "approve", "subject": d["subject"], "evidence_digest": d["evidence_digest"]}
    assert web.program(mesh, "reviewer").post(f"/v1/delegations/{name}/decisions", json=seen).json()["branch"]
    assert not merges() and mesh.json("show", name)["next"][0] == f"idkmesh approve {name}"
    mesh.cli("approve", name)
    follower = mesh.json("run", "Fix it again", "--after", name, code=None)
    assert merges() and tree(mesh, "HEAD") == d["runs"][0]["candidate"]["tree"]
    assert follower["base"] == git(mesh.repo, "rev-parse", "HEAD")
    assert mesh.json("show", name)["state"] == "integrated"
