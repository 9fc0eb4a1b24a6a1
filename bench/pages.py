"""Times pages and the API with 10,000 delegations, and large diffs: `uv run python bench/pages.py`.

A few delegations are really run. The rest are copies of their rows, spread over ninety days.
"""

import argparse
import random
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from sqlalchemy import insert, select

sys.path.insert(0, str(Path(__file__).parent.parent))

from idkmesh.store.rows import stamp
from idkmesh.store.schema import delegations, events, runs
from tests.support import web
from tests.support.mesh import FIX, Mesh, eventually
from tests.support.repos import git

TARGET_MS = 200
REPEATS = 20
_LARGE = (
    "for f in $(seq 20); do seq 500 | "
    """awk '{print "def rate_" $1 "(amount, days):"; print "    return round(amount * 1.5, 2)  # a day"}' """
    "> rates_$f.py; done"
)
_AGENT = f"""case "$TASK" in
  *"wide"*"Revise the change"*) echo more >> note_7.txt ;;
  *wide*) for n in $(seq 250); do seq 30 > note_$n.txt; done; {FIX} ;;
  *table*) {_LARGE}; {FIX} ;;
  *twice*) [ "$(cat value.txt)" = wrong ] && echo nearly > value.txt || {FIX} ;;
  *) {FIX} ;;
esac; seq 2000"""


def originals(mesh: Mesh) -> tuple[list[str], list[str], str]:
    """Run a few real delegations. Returns the ids of the closed ones, the waiting ones, and the large diff's."""
    mesh.configure(mesh.agent(_AGENT, cost_usd_per_run=0.04), mesh.agent(_AGENT, "strong", tiers=["T3"]))
    tasks = ("Fix the value", "Fix the value twice", "Set the value", "Correct the value", "Fix the table")
    merged, retried, rejected, waiting, large = (mesh.run(task=task)["id"] for task in tasks)
    gated = mesh.run(task="Change how passwords are hashed in the login code", code=3)["id"]
    mesh.cli("reject", rejected)
    for name in (merged, retried):
        git(mesh.repo, "merge", mesh.json("approve", name)["branch"])
        assert mesh.json("show", name)["state"] == "integrated"
    return [merged, merged, retried, rejected], [waiting, waiting, gated], large


def revised_wide_change(mesh: Mesh) -> str:
    """A change of 251 files, with a revision of one line."""
    name = mesh.run(task="Fix the value, far and wide")["id"]
    mesh.cli("revise", name, "Add a line")
    return mesh.wait_until_idle(name).id


def multiply(mesh: Mesh, names: list[str], days: int = 90) -> None:
    """Store one copy of a delegation for each entry of `names`.

    The copies' hash chains are invalid, which no page checks.
    """
    random_source, now = random.Random(1), datetime.now(UTC)
    with mesh.installation.ledger.database.writing() as connection:
        known = {
            name: {
                table: connection.execute(select(table).where(mine)).mappings().all()
                for table, mine in (
                    (delegations, delegations.c.id == name),
                    (runs, runs.c.id.startswith(name)),
                    (events, events.c.delegation == name),
                )
            }
            for name in set(names)
        }
        for index, name in enumerate(names):
            copy = f"{name[:-6]}{index:06x}"
            moment = stamp(now - timedelta(days * (1 - index / len(names))))
            changed = dict.fromkeys(("created_at", "since", "started_at", "ended_at"), moment)
            changed |= {"number": None, "key": copy, "waited_seconds": random_source.expovariate(1 / 3600)}
            for table, rows in known[name].items():
                if copies := [_copied(dict(row), name, copy, changed) for row in rows]:
                    connection.execute(insert(table), copies)


def _copied(row: dict[str, object], name: str, copy: str, changed: dict[str, object]) -> dict[str, object]:
    renamed = {
        key: value.replace(name, copy) if isinstance(value, str) else value for key, value in row.items()
    }
    return renamed | {key: value for key, value in changed.items() if row.get(key)}


def milliseconds(client, path: str) -> float:
    start = time.perf_counter()
    client.get(path)
    return (time.perf_counter() - start) * 1000


def time_pages(mesh: Mesh, worker: psutil.Process, small: str, large: str, wide: str) -> bool:
    person, program = web.visitor(mesh), web.program(mesh)
    paths = (
        *(
            "/",
            "/delegations",
            "/delegations?search=absent",
            f"/delegations/{small}",
            f"/delegations/{large}",
        ),
        *(f"/delegations/{large}/runs/1/diff/7/1", "/new", "/connections", "/outcomes", "/outcomes?days=0"),
        *(f"/delegations/{wide}?since=0", f"/delegations/{wide}"),
        *("/v1/delegations", f"/v1/delegations/{small}", "/v1/outcomes"),
    )
    print(f"{'ms':<52} {'first':>6} {'median':>6} {'worst':>6} {'CPU':>6}")
    medians = []
    for path in paths:
        client = program if path.startswith("/v1") else person
        # CPU time, including git's. Unlike wall time, it is reliable on a busy machine.
        before = sum(worker.cpu_times()[:4])
        first, *later = (milliseconds(client, path) for _ in range(REPEATS + 1))
        cpu = (sum(worker.cpu_times()[:4]) - before) * 1000 / (REPEATS + 1)
        client.get(path).raise_for_status()
        medians.append(statistics.median(later))
        print(f"{path:<52} {first:>6.0f} {medians[-1]:>6.0f} {max(later):>6.0f} {cpu:>6.0f}")

    # An unknown path is answered on the worker's main event loop, so its latency shows how long that loop is
    # blocked.
    loading = threading.Thread(target=lambda: [person.get(path) for path in paths[:10] * 5])
    loading.start()
    lags = []
    while loading.is_alive():
        lags.append(milliseconds(program, "/absent"))
        time.sleep(0.01)
    print(f"The worker's loop meanwhile: median {statistics.median(lags):.0f} ms, worst {max(lags):.0f} ms")
    return max(medians) < TARGET_MS


def time_large_diff(mesh: Mesh, large: str) -> None:
    with web.chromium() as browser:
        page = browser.new_page()
        page.goto(web.link(mesh))

        def step(label: str, action) -> None:
            start = time.perf_counter()
            action()
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            print(f"{label:<52} {(time.perf_counter() - start) * 1000:>6.0f} ms")

        def jump() -> None:
            page.evaluate("location.hash = 'file-15'")
            page.wait_for_selector("#file-15 .piece:first-of-type ins")

        def load_all() -> None:
            page.click("[data-load-all]")
            page.wait_for_function("() => !document.querySelector('.later')", timeout=120_000)

        step(
            "Chromium opens the 20,000-line diff",
            lambda: page.goto(f"{web.address(mesh)}/delegations/{large}"),
        )
        step("  jumps to line 15,000", jump)
        step("  loads every line", load_all)
        assert page.locator(".piece ins").count() > 20_000
        step("  then scrolls 10,000 lines", lambda: page.evaluate("scrollBy(0, 200_000)"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delegations", type=int, default=10_000)
    parser.add_argument("--waiting", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Mesh(Path(folder))) as mesh:
        closed, waiting, large = originals(mesh)
        wide = revised_wide_change(mesh)
        random_source = random.Random(1)
        mesh.cli("down")
        names = random_source.choices(closed, k=options.delegations - options.waiting)
        multiply(mesh, names + random_source.choices(waiting, k=options.waiting))
        worker = psutil.Process(eventually(lambda: mesh.json("up")["workers"])[0]["pid"])
        time.sleep(5)
        # The worker is busy until it has started a workflow for every waiting delegation.
        eventually(lambda: worker.cpu_percent(2) < 10, 600)
        met_target = time_pages(mesh, worker, waiting[0], large, wide)
        time_large_diff(mesh, large)
    raise SystemExit(0 if met_target else f"A page's median is over {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
