"""Ten real commits of cachetools, each from a labelled issue to a merged pull request on a real Gitea.

Both agents are scripted to apply the upstream commit: one is a `command`, and the other is the real Claude Code with
a scripted model. `-s` prints `idkmesh report`. IDKMESH_CLONES names a folder that already has the clone.
"""

import base64
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from idkmesh.connectors.models.catalog import catalog
from tests.agents.programs import installed
from tests.support.forge_conformance import Maintainer
from tests.support.gitea import GiteaSite
from tests.support.mesh import toml_table
from tests.support.model_server import ModelServer, Say
from tests.support.models import model_table
from tests.support.repos import commit_files, git

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

# Each commit needs those before it in its own series. The two series run side by side.
SERIES = (
    ("c9c942f", "595e7af", "2181fad", "083ee5f", "73d1602"),
    ("57d2e48", "98ec79f", "18e5930", "af5e688", "51921a4"),
)
# The first task includes its parent commit, whose tests fail without it.
BASE = "c9c942f~2"
BY_CLAUDE = {"c9c942f", "2181fad", "98ec79f", "af5e688"}
REVIEWED, FAILS_CI, PUSHED_TO, KILLED_IN = "c9c942f", "57d2e48", "98ec79f", "595e7af"
POLICY = """
[checks.tests]
run = "PYTHONPATH=src python3 -m unittest discover -v -s tests -t ."

[[routing.rules]]
labels = ["hard"]
tier = "T3"
"""
FEEDBACK = {"Note this in the changelog": "CHANGELOG.rst", "undocumented change": "README.rst"}


def script_for(clone, commit):
    """A shell script that applies the commit, unless an earlier run did."""
    parent = BASE if commit == SERIES[0][0] else f"{commit}^"
    patch = base64.b64encode(subprocess.check_output(["git", "diff", parent, commit], cwd=clone)).decode()
    apply = f"echo {patch} | base64 -d | git apply -C1"
    return f"{apply} -R --check 2>/dev/null || {apply}"


def test_ten_real_tasks_go_from_label_to_merged(gitea, mesh):
    clone, known = mesh.folder / "cachetools", os.environ.get("IDKMESH_CLONES")
    origin = Path(known, "cachetools") if known else "https://github.com/tkem/cachetools"
    subprocess.run(["git", "clone", "-q", origin, clone], check=True)
    git(clone, "checkout", "-q", BASE)
    commit_files(clone, {"idkmesh.toml": POLICY})
    site, scripts = GiteaSite(gitea, mesh.folder, origin=clone), {}
    for commit in (*SERIES[0], *SERIES[1]):
        (mesh.cues / commit).write_text(scripts.setdefault(commit, script_for(clone, commit)))

    def answer(words, file):
        return f"printf '\\n.. Answer to: {words}\\n' >> {file}"

    def model(request):
        """Run each command that the conversation calls for, unless it already has that command's output."""
        wanted = [scripts[each] for each in re.findall(r"Upstream: (\w+)", request.text)[:1]]
        wanted += [answer(*each) for each in FEEDBACK.items() if each[0] in request.text]
        for number, line in enumerate(wanted):
            if f"ran-{number}-42" not in request.text:
                return Say(
                    "I will run a command.", ("Bash", {"command": f"{line}; echo ran-{number}-$((6*7))"})
                )
        return Say("Done.")

    command = r"""C=$(echo "$TASK" | sed -n 's/.*Upstream: \([0-9a-f]*\).*/\1/p' | head -1); """
    command += f"[ $C != {KILLED_IN} ] || await_cue restarted; sh {mesh.cues}/$C"
    command += "".join(
        f'; case "$TASK" in *"{each[0]}"*) {answer(*each)};; esac' for each in FEEDBACK.items()
    )
    person = Maintainer(site, mesh)

    def approve(number, runs):
        """Write the approving command that the status comment suggests, until the pull request is there."""
        is_ready = lambda d: d and len(d.runs) >= runs and d.state in ("awaiting_human_decision", "blocked")  # noqa: E731
        d = person.says(number, "`/idkmesh approve", holds=is_ready, seconds=600)
        d = person.says(number, d.subject[:19] * (runs > 1), "`/idkmesh approve", seconds=300)
        suggested = re.search(r"`(/idkmesh approve[^`]*)`", status := person.statuses(number)[0])[1]
        assert "--override" not in suggested and "--gate" not in suggested, status
        site.next_second()
        site.comment(number, suggested)
        return person.says(number, "idkmesh: approved", seconds=300).publication.pull_request

    def see_through(commit):
        title, _, body = git(clone, "log", "-1", "--format=%B", commit).partition("\n")
        number = site.open_issue(re.sub(r"^Fix #\d+: ", "", title), f"{body}\n\nUpstream: {commit}".strip())
        for label in ["hard"] * (commit in BY_CLAUDE) + ["idkmesh"]:
            site.next_second()
            site.label(number, label)
        if commit == KILLED_IN:
            mesh.working(person.says(number, "at work", seconds=300).id)
            mesh.kill("service supervisor", "worker", "temporal")
            mesh.cli("up")
            mesh.cue("restarted")
        pull = approve(number, 1)
        if commit == REVIEWED:
            site.request_changes(
                pull.number, "Nearly.", "src/cachetools/__init__.py", 1, next(iter(FEEDBACK))
            )
        elif commit == FAILS_CI:
            site.set_status(pull.head_sha, "tests", "failure", "1 test failed: undocumented change")
        elif commit == PUSHED_TO:
            site.push(pull.branch, {"NOTES.txt": "Added by hand.\n"})
        if commit in (REVIEWED, FAILS_CI, PUSHED_TO):
            approve(number, 2)
        site.merge(pull.number)
        print(f"{commit} is merged after {time.monotonic() - started:.0f} s", flush=True)
        return number, person.says(number, "idkmesh: merged", seconds=300)

    mesh.env["PATH"] = f"{installed('claude-code')}:{mesh.env['PATH']}"
    offer = catalog().providers["anthropic"]
    with ModelServer(model) as server, ThreadPoolExecutor() as pool:
        claude = {"driver": "claude-code", "model": "llm", "tiers": ["T3", "T4"], "duties": ["change"]}
        mesh.configure(
            site.connection(repositories=[site.name], poll=2),
            mesh.agent(command, tiers=["T1", "T2"], max_concurrency=2),
            toml_table("connections.claude", **claude),
            model_table(mesh, server, offer.driver, name=offer.models["standard"]),
        )
        mesh.cli("labels", "sync", site.name)
        site.call("POST", "labels", name="hard", color="#ededed")
        mesh.cli("up")
        started = time.monotonic()
        done = [
            each for series in pool.map(lambda one: list(map(see_through, one)), SERIES) for each in series
        ]

    print(mesh.cli("report", cwd=mesh.folder).stdout)
    for _, d in done:
        assert (d.state, d.merge.head) == ("integrated", d.publication.pull_request.head_sha)
        assert d.merged_as_verified or d.approval.test_changes
    assert {d.runs[0].connection for _, d in done} == {"small", "claude"}
    assert sum(len(d.runs) for _, d in done) == 13
    assert [len(person.statuses(number)) for number, _ in done] == [1] * 10
    assert site.call("GET", "issues?state=open") == []
    assert len(site.call("GET", "pulls?state=all&limit=50")) == 10
    for words, file in FEEDBACK.items():
        assert words.encode() in base64.b64decode(site.call("GET", f"contents/{file}")["content"])
    mesh.cli("ledger", "verify")
