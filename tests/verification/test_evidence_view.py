import subprocess
import sys

from rich.console import Console

from idkmesh.cli.evidence import render_baseline, render_evidence
from idkmesh.domain.candidate import ChangedFile, DiffSummary, ResultManifest
from idkmesh.domain.delegation import Delegation
from idkmesh.domain.jobs import Dispatch
from idkmesh.domain.observation import Usage
from idkmesh.domain.request import Request
from idkmesh.domain.review import Review, ReviewFinding
from idkmesh.domain.route import Requirements
from idkmesh.domain.run import Run
from idkmesh.domain.work import WorkUnit
from idkmesh.presentation.evidence import evidence_of
from tests.verifier_cases.project import Project

DIGEST = "sha256:" + "0" * 64
HOSTILE = "\x1b[2J[red]x[/red]"


def shown(renderable):
    console = Console(width=120, color_system=None)
    with console.capture() as capture:
        console.print(renderable)
    return capture.get()


def run(*, reviewed=False, **fields):
    dispatch = Dispatch.model_construct(
        requirements=Requirements(independent_review=reviewed), implementation="command"
    )
    return Run.model_construct(id="run", connection="small", tier="T1", dispatch=dispatch, **fields)


def delegation(*runs):
    request = Request.model_construct(work=WorkUnit(title="Fix it"))
    return Delegation.model_construct(request=request, state="verified", runs=list(runs))


def view(*runs):
    return shown(render_evidence(evidence_of(delegation(*runs))))


async def test_an_edit_to_tests_comes_first_and_the_rest_follows(tmp_path):
    project = Project.make(tmp_path, {"check.sh": "exit 1\n"}, "sh check.sh")
    result = await project.verify({"check.sh": f"exit 0 # {HOSTILE}\n"})
    diff = DiffSummary(files=1, added=1, deleted=1, listed=(ChangedFile(path="check.sh", status="modified"),))
    judged = run(
        candidate=object(),
        manifest=ResultManifest.model_construct(summary=diff),
        verification=result,
        usage=Usage(cost_usd=0.25),
        reviewed=True,
    )
    text = view(run(failure="timeout", failure_detail=HOSTILE, usage=Usage(cost_usd=1)), judged)
    order = [
        *(
            "INCONCLUSIVE",
            "Needs attention",
            "-exit 1",
            "[red]x[/red]",
            "only an exit code",
            "Proven",
            "Nothing",
        ),
        *("Independent review", "Missing", "Change: 1 file, +1 -1", "Attempts: 2, costing $1.25", "timeout"),
    ]
    assert [text.index(part) for part in order] == sorted(text.index(part) for part in order)
    assert "\x1b" not in text

    objection = ReviewFinding(severity="blocking", summary="It checks nothing.", path="check.sh")
    judged.review = Review(candidate=DIGEST, reviewer="other", findings=(objection,))
    assert "other objects" in view(judged) and "blocking: check.sh: It checks nothing." in view(judged)


def test_a_delegation_with_no_candidate_claims_nothing():
    assert view().strip() == "There is no candidate yet."


async def test_the_base_is_shown_check_by_check(tmp_path):
    checks = {"lint": {"run": "true"}, "tests": {"run": "echo no sum; exit 2"}}
    text = shown(render_baseline(await Project.make(tmp_path, {"a": ""}, checks=checks).baseline()))
    assert "The check `tests` already fails" in text and "exit code 2, no per-test results" in text
    assert text.rstrip().endswith("no sum")


def test_the_view_needs_neither_the_sandbox_nor_the_verifier():
    code = "import sys, idkmesh.cli.evidence; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "idkmesh.execution" not in modules and "idkmesh.verification" not in modules
