"""Questions, an agent's reasons for changing nothing, and attached files."""

import pytest

from tests.support.mesh import FIX
from tests.support.repos import git

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def test_a_question_is_answered_in_one_run_with_its_attachments_and_folder(shared_mesh):
    mesh, shot = shared_mesh, shared_mesh.folder / "my shot.png"
    shot.write_bytes(PNG)
    (mesh.folder / "crash.log").write_text("boom")
    (mesh.repo / "sub").mkdir()
    script = (
        f'{FIX}; cd "$IDKMESH_ATTACHMENTS"; {{ ls; wc -c < "my shot.png"; touch new 2>/dev/null || echo read-only;'
        ' echo "$TASK" | grep -o "folder .sub."; } > "$IDKMESH_SUMMARY"'
    )
    mesh.configure(mesh.agent(script))
    question = f"Why does '{shot}' differ from {mesh.folder}/crash.log and ../value.txt?"
    printed = mesh.cli("run", "--ask", question, "--attach", shot, cwd=mesh.repo / "sub")
    assert f"The task names {mesh.folder}/crash.log, which the agent will not have" in printed.stderr
    answer = f"my shot.png\n{len(PNG)}\nread-only\nfolder `sub`"
    assert answer in printed.stdout
    d = mesh.json("show", printed.stdout.split()[0])
    assert (d["state"], d["answer"], d["baseline"]) == ("answered", answer, None)
    assert [run["candidate"] for run in d["runs"]] == [None]
    assert d["attachments"][0]["media_type"] == "image/png"
    assert "idkmesh" not in git(mesh.repo, "branch")


def test_an_agent_that_cannot_reproduce_goes_to_the_person_after_one_run(shared_mesh):
    says = 'touch try.py; echo "Cannot reproduce: it holds the right value here." > "$IDKMESH_SUMMARY"'
    shared_mesh.configure(shared_mesh.agent(f'case "$TASK" in *"Look again"*) {FIX};; *) {says};; esac'))
    d = shared_mesh.run(code=3)
    assert (d["reason"], len(d["runs"])) == ("cannot_reproduce", 1)
    assert "it holds the right value here" in d["detail"]
    shared_mesh.cli("revise", d["id"], "Look again")
    assert shared_mesh.wait_until_idle(d["id"]).state == "awaiting_human_decision"


@pytest.mark.long
def test_an_answer_may_be_printed_and_silence_is_not_paid_for_twice(shared_mesh):
    shared_mesh.configure(shared_mesh.agent('case "$TASK" in *Where*) echo In value.txt.;; esac'))
    assert shared_mesh.run("--ask", task="Where is the value?")["answer"] == "In value.txt."
    d = shared_mesh.run("--ask", task="What is the value?", code=3)
    assert (len(d["runs"]), d["detail"]) == (1, "The agent gave no answer. It printed nothing.")
    totals = shared_mesh.json("report", "--repository", shared_mesh.repo)["totals"]
    assert (totals["answered"], totals["open"], totals["not_accepted"]) == (1, 1, 0)
