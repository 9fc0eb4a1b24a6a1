from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.jules.session_state import SessionState, observation_of
from idkmesh.connectors.jules.shapes import Activity, Session, Source
from idkmesh.domain import observation as o
from tests.support.lifecycle import NOW

PLAN, ASK = {"planGenerated": {}}, {"agentMessaged": {"agentMessage": "Which?"}}
REPLY, DONE = {"userMessaged": {"userMessage": "Blue"}}, {"sessionCompleted": {}}


def patch(**fields):
    return {"artifacts": [{"changeSet": {"gitPatch": fields}}]}


def activities(*contents):
    return [
        Activity.model_validate({"name": str(n), "createTime": NOW + timedelta(seconds=n), **content})
        for n, content in enumerate(contents)
    ]


def state_of(state, listed):
    return SessionState(session=Session(name="sessions/1", state=state)).including(listed)


@pytest.mark.parametrize(
    ("state", "contents", "kind"),
    [
        ("STATE_UNSPECIFIED", [], "waiting"),
        ("QUEUED", [ASK, REPLY], "running"),
        ("AWAITING_USER_FEEDBACK", [], "running"),
        ("AWAITING_USER_FEEDBACK", [ASK, REPLY], "running"),
        ("AWAITING_PLAN_APPROVAL", [PLAN, {"planApproved": {}}], "running"),
        ("AWAITING_PLAN_APPROVAL", [PLAN, REPLY, ASK], "paused"),
        ("PAUSED", [], "paused"),
        ("IN_PROGRESS", [DONE | patch(unidiffPatch="work")], "running"),
        ("COMPLETED", [PLAN], "completed"),
        ("COMPLETED", [ASK, DONE], "asked"),
        ("COMPLETED", [ASK, DONE | patch(unidiffPatch="work")], "completed"),
        ("FAILED", [], "failed"),
    ],
)
def test_each_session_state_gives_the_right_observation(state, contents, kind):
    assert observation_of(state_of(state, activities(*contents)), NOW).kind == kind


@given(st.text().filter(lambda state: state not in ("COMPLETED", "FAILED")))
def test_no_other_state_is_an_ending(state):
    assert not isinstance(observation_of(state_of(state, activities(DONE)), NOW), o.Ending)


HISTORY = activities(PLAN, patch(unidiffPatch="old"), ASK, patch(unidiffPatch="new"), patch(), DONE)


@given(st.permutations(HISTORY * 2))
def test_the_order_and_repetition_of_activities_do_not_matter(shuffled):
    state = state_of("COMPLETED", shuffled)
    assert state == state_of("COMPLETED", HISTORY) and state.final_patch.unidiff_patch == "new"


def test_a_source_without_repository_fields_is_identified_by_its_name():
    assert Source(name="sources/github/Octo/App").repository == "octo/app"
