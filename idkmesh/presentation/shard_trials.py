"""What `idkmesh check` says about splitting a check into shards."""

import json
import re

from idkmesh.domain.checks import ShardTrial

# Shards use more processor time, so they are offered only for a clear gain.
_WORTH_IT = 0.8


def advice(trial: ShardTrial) -> list[str]:
    """A sentence, and then the lines to add to idkmesh.toml if the shards are worth it."""
    name = trial.check
    if trial.problem:
        return [f"The check `{name}` runs whole, and not as shards: {trial.problem}."]
    measured = (
        f"As {trial.shards} shards, the check `{name}` gives the same results in {trial.seconds:.1f} s, "
        f"against {trial.whole_seconds:.1f} s."
    )
    if trial.is_configured:
        return [measured]
    if trial.seconds > _WORTH_IT * trial.whole_seconds:
        return [f"{measured} That gains too little. `shards = 1` turns this trial off."]
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name)
    return [
        f"{measured} To use them, add this line under [checks.{key}] in idkmesh.toml:",
        f"  shards = {trial.shards}",
    ]
