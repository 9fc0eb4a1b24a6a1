"""python -m bench.chaos [--seed N] [--delegations N] [--kills N] [--without reconciliation]
    [--no-full-disk] [--plans N]

To fill a disk, it mounts a tmpfs for the home, which takes Linux and root.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.chaos.chaos_run import VIOLATIONS, ChaosRun
from tests.support.disks import CannotMount, small_disk


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--delegations", type=int, default=300)
    parser.add_argument("--kills", type=int, default=100, help="at least this many")
    parser.add_argument("--plans", type=int, help="how many of the delegations are plans; default: 1 in 100")
    parser.add_argument("--without", choices=["reconciliation"], default="", help="turn a safeguard off")
    parser.add_argument("--no-full-disk", action="store_true", help="mount and fill no disk")
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="idkmesh-chaos-", ignore_cleanup_errors=True)
        folder, disk = Path(stack.enter_context(scratch)), None
        if not options.no_full_disk:
            try:
                disk = stack.enter_context(small_disk(folder / "disk", 100 + 2 * options.delegations))
            except CannotMount as error:
                parser.error(f"cannot mount a tmpfs to fill ({error}). Run as root, or add --no-full-disk.")
        chaos = ChaosRun(
            folder,
            options.seed,
            options.delegations,
            options.kills,
            options.without,
            disk=disk,
            plans=options.plans,
        )
        found = asyncio.run(chaos.run())
    print(json.dumps(found, indent=2))
    return int(any(found[violation] for violation in VIOLATIONS))


sys.exit(main())
