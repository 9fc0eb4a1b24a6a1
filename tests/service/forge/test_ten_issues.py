"""Many issues at once, over a local agent and Jules with patches and pull requests. `-s` prints the figures."""

import asyncio
import re

import pytest

from idkmesh.presentation.evidence import evidence_of
from idkmesh.service.forge.intake import intake_once
from idkmesh.service.forge.observer import observe_once
from idkmesh.service.forge.sync import RepoSync
from tests.support.issues import LABEL, ForgeScenario
from tests.support.jules import FakeJules

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

POLICY = """
[checks.notes]
run = "! grep -rs bad notes"

[[routing.rules]]
labels = ["by-patch"]
tier = "T2"

[[routing.rules]]
labels = ["by-pull"]
tier = "T3"
"""
WRITE = (
    r"""N=$(echo "$TASK" | sed -n 's/^Write note \([0-9]*\)$/\1/p'); mkdir -p notes; echo good > notes/$N"""
)


def write_note(session):
    session.finish({f"notes/{re.search(r'Write note (.+)', session.prompt)[1]}": "good\n"})


@pytest.fixture
def scenario(mesh):
    made = ForgeScenario(mesh)
    made.repo.push("main", {"idkmesh.toml": POLICY})
    with made.hub:
        yield made


def to_merged(scenario, issues):
    """Plays the maintainer, who approves what is offered and merges what is approved."""
    asked = set()

    def attend():
        for issue in issues:
            status = scenario.status(issue)
            assert "idkmesh: blocked" not in status, status
            if "waits for a decision" in status and issue not in asked:
                asked.add(issue)
                issue.comment("/idkmesh approve")
            if found := re.search(r"approved it\. Pull request #(\d+)", status):
                pull = scenario.repo.issues[int(found[1])]
                if pull.state == "open":
                    pull.merge(squash=issue.number % 2)
        return all("idkmesh: merged" in scenario.status(issue) for issue in issues)

    scenario.wait(attend, seconds=180)


@pytest.mark.parametrize("weather", ["calm", "stormy"])
def test_ten_issues_go_from_label_to_merged(scenario, weather):
    hub, repo, mesh = scenario.hub, scenario.repo, scenario.mesh
    (secret := mesh.folder / "hook-secret").write_text("dummy")
    with FakeJules(hub) as jules:
        jules.script = write_note
        mesh.configure(
            hub.connection(repositories=[repo.name], poll=3, webhook_secret=f"file:{secret}"),
            mesh.agent(WRITE, tiers=["T1"], max_concurrency=4),
            jules.connection("patches", tiers=["T2"]),
            jules.connection("pulls", tiers=["T3"], output="pull_request"),
        )
        scenario.cli("up")
        copies = (lambda number: 2 * bool(number % 3)) if weather == "stormy" else (lambda number: 1)
        hub.hook(f"{scenario.json('status')['web'].rstrip('/')}/webhooks/github", "dummy", copies)
        scenario.passes(1)
        if weather == "stormy":
            hub.lose_replies()
            jules.lose_replies(times=10**6)
        issues = [repo.open_issue(f"Write note {number}") for number in range(10)]
        for number, issue in enumerate(issues):
            for label in ([], ["by-patch"], ["by-pull"])[number % 3]:
                issue.label(label)
            issue.label(LABEL)
        to_merged(scenario, issues)
        scenario.passes(2)
        sessions = len(jules.sessions)

    done = scenario.delegations()
    assert [(d.state, d.merged_as_verified, len(d.runs)) for d in done] == [("integrated", True, 1)] * 10
    assert sorted(d.runs[0].connection for d in done) == ["patches"] * 3 + ["pulls"] * 3 + ["small"] * 4
    assert (len(repo.issues), len(repo.pulls), sessions) == (20, 10, 6)
    assert [(issue.state, len(issue.comments)) for issue in issues] == [("closed", 2)] * 10
    assert [repo.read(f"notes/{number}") for number in range(10)] == ["good"] * 10
    assert [len(repo.statuses[pull.head_sha]) for pull in repo.pulls] == [1] * 10
    assert set(repo.branches()) == {"main", *(pull.head_ref for pull in repo.pulls)}
    assert len({shape_of(evidence_of(d).model_dump(mode="json")) for d in done}) == 1
    assert len({tuple(re.findall(r"^\*\*[\w ]+", pull.body, re.M)) for pull in repo.pulls}) == 1
    scenario.cli("ledger", "verify")
    print(f"\n{weather}: {len(hub.counted()) / 10} counted requests a delegation; {hub.deliveries} webhooks")
    assert len(hub.counted()) <= (250 if weather == "calm" else 500)


def shape_of(value):
    if isinstance(value, dict):
        return tuple((key, shape_of(part)) for key, part in value.items())
    return frozenset(map(shape_of, value)) if isinstance(value, list) else type(value)


def test_fifty_idle_pull_requests_use_no_quota_even_across_a_restart(scenario):
    """An hour is 120 polls. They run back to back with the service down, as scheduled jobs would run them."""
    scenario.configure(WRITE, publish="draft", poll=2, preview=False)
    issues = [scenario.labelled(f"Write note {number}") for number in range(50)]
    scenario.cli("up")
    scenario.wait(
        lambda: all("waits for a decision" in scenario.status(issue) for issue in issues), seconds=700
    )
    scenario.cli("down")

    async def poll(times):
        for _ in range(times):
            sync = RepoSync.of(scenario.mesh.installation, "github", scenario.repo.name)
            await observe_once(sync)
            await intake_once(sync)
            assert sync.faults == []

    asyncio.run(poll(2))
    counted, sent = len(scenario.hub.counted()), len(scenario.hub.requests)
    asyncio.run(poll(120))
    print(f"\nidle: {(len(scenario.hub.requests) - sent) / 120} conditional requests a pass")
    assert (len(scenario.repo.pulls), scenario.hub.counted()[counted:]) == (50, [])
