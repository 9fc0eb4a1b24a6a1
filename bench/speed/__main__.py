"""python -m bench.speed [ROW ...] [--peer PYTHON]

Prints a Markdown table. Sandbox, ledger and durable writes are on. PYTHON is an interpreter that has
orkestra-runtime installed; without it, the peer is left out.
"""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import idkmesh
from bench.speed import actions, control_plane, first_start, plans, reading, suites, whole_job

ROWS = {
    "small": whole_job.small_repository,
    "large": whole_job.large_repository,
    "start": first_start.service_down,
    "setup": whole_job.slow_setup,
    "sizes": whole_job.ten_times_the_size,
    "reattach": whole_job.reattachment,
    "control": control_plane.latency_and_throughput,
    "waiting": control_plane.many_waiting,
    "reading": reading.many_stored,
    "plan": plans.six_steps,
    "combine": plans.twenty_changes,
    "job": actions.idle_job,
    "suites": suites.real_suites,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
parser.add_argument("--peer")
parser.add_argument(
    "--clone", type=Path, help="for `plan` and `combine`: a clone whose tests/ run with pytest"
)
parser.add_argument(
    "--release",
    metavar="PYTHON",
    help="an interpreter with an earlier idkmesh, for `small`, `large` and `start`",
)
parser.add_argument("--clones", type=Path, help="for `suites`: a folder of clones; missing ones are cloned")
parser.add_argument("--project", action="append", choices=suites.load_suites(), help="for `suites`")
options = parser.parse_args()
compileall.compile_dir(Path(idkmesh.__file__).parent, quiet=1)
print(
    f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n\n| Work | idkmesh | Baseline | Ratio |\n|---|---|---|---|"
)
for name in options.rows or ROWS:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for row in ROWS[name](Path(folder), options):
            print(f"| {' | '.join(row)} |", flush=True)
