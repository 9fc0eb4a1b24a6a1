"""Computes a delegation's summary rows, so that lists and reports need not load its full JSON state."""

import json
from datetime import datetime
from typing import Any

from idkmesh.domain.delegation import Delegation
from idkmesh.domain.evidence import clipped
from idkmesh.domain.run import Run
from idkmesh.domain.run_outcome import found_nothing_to_test, is_flaky, outcome_of, proof_of, review_outcome
from idkmesh.domain.states import State
from idkmesh.policy import endings

RED_BASE = "red_base"


def stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")


def summary_row(d: Delegation) -> dict[str, Any]:
    return {
        "id": d.id,
        "project": d.source.project,
        "repository": d.source.repository,
        "title": d.request.work.title[:200],
        "state": d.state,
        "reason": d.reason,
        "is_open": d.is_open,
        "tier": d.runs[-1].tier if d.runs else d.route and d.route.required_capability_tier,
        "connection": d.runs[-1].connection if d.runs else None,
        "cost_usd": 0 if d.request.works_for else d.cost_usd,  # A child's cost is in its parent's row.
        "parent": d.request.works_for,
        "group": d.request.group,
        "issue": d.request.work.issue if d.source.hosted else None,
        "slot": d.reservation.connection.name if d.reservation else None,
        "reserved_usd": d.reserved_usd,
        "created_at": stamp(d.created_at),
        "since": stamp(d.since),
        "why": _why(d),
        "proof": proof_of(d, d.candidate_run),
        "roles": json.dumps(d.policy.roles, sort_keys=True),
        "waited_seconds": d.waited_seconds,
    }


def _why(d: Delegation) -> str | None:
    verification = d.candidate_run and d.candidate_run.verification
    words = verification.summary if verification and d.state is State.AWAITING_HUMAN_DECISION else d.detail
    return words and clipped(words, 400)


def _cause(run: Run) -> str | None:
    """Why the run failed. Causes for which the connection is not to blame get codes of their own."""
    if not run.failure or found_nothing_to_test(run):
        return None
    if run.was_not_told:
        return RED_BASE
    return ending if (ending := endings.of_run(run)) in endings.FINDINGS else run.failure


def run_rows(d: Delegation) -> dict[str, dict[str, Any]]:
    shared = {
        "project": d.source.project,
        "repository": d.source.repository,
        "created_at": stamp(d.created_at),
    }
    return {
        run.id: {
            **shared,
            "connection": run.connection,
            "tier": run.tier,
            "family": run.profile.families.model,
            "started_at": stamp(run.dispatch.dispatched_at),
            "ended_at": run.ended_at and stamp(run.ended_at),
            "failure": _cause(run),
            "cost_usd": run.cost_usd,
            "verdict": run.verification and run.verification.verdict,
            "proof": proof_of(d, run),
            "flaky": is_flaky(run),
            "review": review_outcome(run),
            "fate": outcome_of(d, index),
        }
        for index, run in enumerate(d.runs)
    }
