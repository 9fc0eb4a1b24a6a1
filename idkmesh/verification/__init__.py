"""Runs the project's checks on a candidate, independently of the agent that made the candidate."""

from idkmesh.verification.baseline import check_base
from idkmesh.verification.break_trial import try_breaking
from idkmesh.verification.early_start import early_baseline, is_being_checked, stored_baseline
from idkmesh.verification.shard_trial import try_shards
from idkmesh.verification.verifier import verify

__all__ = [
    "check_base",
    "early_baseline",
    "is_being_checked",
    "stored_baseline",
    "try_breaking",
    "try_shards",
    "verify",
]
