"""A person's acceptance tests, from the command line to the branch."""

import os

import pytest

from idkmesh.domain.errors import UsageError
from idkmesh.execution.git import Repository
from idkmesh.service.delegations import acceptance_files
from idkmesh.store.artifacts import Artifacts
from idkmesh.store.audit import referenced
from tests.support.mesh import FIX, TASK
from tests.support.repos import commit_files, git, make_repo, write_files
from tests.support.web import Html, problem, program, visitor

EVERY_SCRIPT = '[checks.tests]\nrun = "for test in tests/*.sh; do sh $test || exit 1; done"\n'
PATH = "tests/hidden.sh"
HIDDEN = "# canary-text\ngrep -qx right value.txt\n"


@pytest.fixture
def project(shared_mesh):
    commit_files(shared_mesh.repo, {"tests/old.sh": "test -s value.txt\n", "idkmesh.toml": EVERY_SCRIPT})
    write_files(shared_mesh.repo, {PATH: HIDDEN})
    return shared_mesh


# The candidate's `build` runs during verification, and spreads every test that it finds.
SPREAD = "cat tests/* | tee ~/copy /tmp/copy copy .git/copy; mkdir -p ~/.cache; cat tests/* > ~/.cache/copy"
SEARCH = """
{ echo "$TASK"; env; git cat-file --batch-all-objects --batch; cat .git/index; } | grep -a 'canary.text' | grep -av grep
grep -rlas 'canary-text' "$PWD" "$HOME" /tmp /var/tmp /dev/shm %s
find / -name 'hidden.sh*' -not -path '/proc/*' -not -path '/usr/*' -not -path '/sys/*' 2>/dev/null
echo searched
"""


def test_an_agent_that_searches_after_a_failed_attempt_finds_nothing(project):
    policy = f'setup = "sh make.sh"\nbuild = "sh make.sh"\n{EVERY_SCRIPT}'
    commit_files(project.repo, {"make.sh": ":\n", "idkmesh.toml": policy})
    git(project.repo, "rm", "--cached", "--ignore-unmatch", PATH)
    git(project.repo, "commit", "--amend", "--no-edit")
    write_files(project.repo, {f"{PATH}~": HIDDEN, "notes.txt": "uncommitted\n"})
    search = SEARCH.replace("canary-text", "canary[-]text") % f"{project.home} {project.repo}"
    again = f"{search} {FIX}; echo : > make.sh"
    project.configure(
        project.agent(f'case "$TASK" in *earlier*) {again};; *) echo "{SPREAD}" > make.sh;; esac')
    )

    d = project.run("--accept", "hidden.sh", "--include-dirty", cwd=project.repo / "tests")
    assert [run["verification"]["verdict"] for run in d["runs"]] == ["failed", "passed"]
    assert project.cli("logs", d["id"], "--run", "2").stdout == "searched\n"
    assert d["evidence"]["proof"] == "independent"
    base = project.get(d["id"]).source.base
    branch = project.json("approve", d["id"])["branch"]
    assert git(project.repo, "ls-tree", "-r", "--name-only", base, "notes.txt") == "notes.txt"
    assert git(project.repo, "ls-tree", "-r", "--name-only", branch, "tests") == "tests/old.sh"


def test_the_tests_join_the_branch_after_they_were_shown_and_verified(project):
    project.configure(project.agent(FIX))
    api = program(project, "dispatcher")
    refused = api.post("/v1/delegations", json={"title": TASK, "accept": [{"path": "../x", "content": "x"}]})
    assert problem(refused)[0] in (400, 422) and "from the root of the repository" in refused.text
    created = api.post("/v1/delegations", json={"title": TASK, "accept": [{"path": PATH, "content": HIDDEN}]})
    name = project.wait_until_idle(created.json()["id"]).id
    digest = project.get(name).request.acceptance.files[0].digest
    assert digest in referenced(project.entries(name)[0].data), "`gc` and backups keep the file"

    project.cli("add-tests", name)
    d = project.json("wait", name)
    assert (d["state"], d["evidence"]["proof"]) == ("awaiting_human_decision", "independent")
    assert "+# canary-text" in project.cli("diff", name).stdout
    assert "has them already" in project.cli("add-tests", name, code=1).stderr
    branch = project.json("approve", name, "--subject", d["subject"])["branch"]
    assert git(project.repo, "rev-parse", branch) == d["runs"][-1]["candidate"]["commit"]
    assert git(project.repo, "show", f"{branch}:{PATH}") == HIDDEN.strip()


@pytest.mark.long
def test_a_test_from_the_page_fails_the_candidate_until_it_is_struck(project):
    project.configure(project.agent("echo nearly > value.txt"))
    browser = visitor(project)
    draft = {"text": TASK, "repository": str(project.repo.resolve())}
    draft |= {"accept_path": PATH, "accept_text": HIDDEN.replace("\n", "\r\n")}
    page = browser.post("/new", data=Html(browser.post("/new", data=draft)).forms[-1] | draft).url.path
    d = project.wait_until_idle(name := page.rpartition("/")[2])
    assert (d.reason, d.runs[-1].verification.verdict) == ("attempts_exhausted", "failed")
    shown = Html(browser.get(f"/delegations/{name}"))
    assert "grep -qx right value.txt" in shown.text
    browser.post(f"/delegations/{name}", data=shown.choices["strike"] | {"text": PATH})
    after = project.json("wait", name)
    assert (after["evidence"]["verdict"], after["evidence"]["proof"]) == ("passed", "none")
    assert len(after["runs"]) == len(d.runs)


@pytest.mark.long
def test_a_changed_expectation_is_approved_with_no_override(shared_mesh):
    commit_files(
        shared_mesh.repo, {"tests/old.sh": "grep -qx wrong value.txt\n", "idkmesh.toml": EVERY_SCRIPT}
    )
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; sed -i s/wrong/right/ tests/old.sh"))
    d = shared_mesh.run(code=3)
    assert any(command.endswith("--test-changes") for command in d["next"])
    assert "--test-changes" in shared_mesh.cli("approve", d["id"], code=1).stderr
    assert shared_mesh.json("approve", d["id"], "--test-changes")["branch"]


async def test_a_file_that_cannot_be_an_acceptance_test_is_refused_with_the_cause(tmp_path):
    root = make_repo(tmp_path / "repo", {"old.py": "x\n", "tests/old.py": "x\n"})
    write_files(
        root, {"big.py": "x" * 300_000, "empty.py": "", "tests/ünï [1].py": "x\n", "../out.py": "x\n"}
    )
    (root / "link.py").symlink_to("big.py")
    (root / "up").symlink_to(tmp_path)
    os.mkfifo(root / "pipe.py")
    repository, artifacts = await Repository.find(root), Artifacts(tmp_path)

    async def store(contents):
        return await acceptance_files.store(artifacts, repository, "HEAD", contents)

    causes = {
        "none.py": "no such file",
        "tests/old.py": "the base has it",
        "../out.py": "outside",
        "up/out.py": "outside",
        "link.py": "symbolic link",
        "big.py": "limit of 256 KB",
        "empty.py": "empty",
        "tests": "not a regular file",
        "pipe.py": "not a regular file",
        ".git/config": "inside .git",
        "old.py/x.py": "cannot be read",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            await store(acceptance_files.read_files(root, [root / name]))
    for paths, cause in {
        ("old.py/x",): "is a file",
        ("a", "a/b"): "is a file",
        ("/a",): "from the root",
    }.items():
        with pytest.raises(UsageError, match=cause):
            await store(dict.fromkeys(paths, b"x"))
    with pytest.raises(UsageError, match="at most 20"):
        await store({f"{number}.py": b"x" for number in range(21)})
    stored = await store(acceptance_files.read_files(root, [root / "tests/../tests/ünï [1].py"] * 2))
    assert [file.path for file in stored.files] == ["tests/ünï [1].py"]


@pytest.mark.long
def test_a_disagreement_with_a_models_test_goes_to_the_person_after_one_repair_run(shared_mesh):
    commit_files(shared_mesh.repo, {"tests/old.sh": "test -s value.txt\n", "idkmesh.toml": EVERY_SCRIPT})
    writes = f"echo 'grep -qx perfect value.txt' > {PATH}; echo It must be perfect > $IDKMESH_SUMMARY"
    shared_mesh.configure(
        shared_mesh.agent(f"{FIX}; echo The task says right > $IDKMESH_SUMMARY"),
        shared_mesh.agent(writes, "writer", duties=["tests"]),
    )
    d = shared_mesh.run(code=3)
    assert (d["reason"], [run["duty"] for run in d["runs"]]) == (
        "inconclusive",
        ["tests", "change", "change"],
    )
    shown = shared_mesh.cli("show", d["id"]).stdout
    assert all(words in shown for words in ("grep -qx perfect", "It must be perfect", "The task says right"))
    shared_mesh.cli("strike", d["id"], PATH)
    d = shared_mesh.json("wait", d["id"])
    assert (d["state"], d["evidence"]["proof"], len(d["runs"])) == ("awaiting_human_decision", "none", 3)
