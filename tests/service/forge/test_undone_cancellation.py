"""After a cancellation through Temporal, which is unsigned, the issue and its pull request can continue."""

from idkmesh.policy.lifecycle import decisions


async def test_a_retry_comment_undoes_the_cancellation_and_the_pull_request_stays_open(scenario):
    issue, temporal = scenario.labelled(), await scenario.mesh.installation.temporal()
    d = scenario.offers(issue)
    await temporal.client.get_workflow_handle(d.id).cancel()
    scenario.says(issue, "idkmesh: cancelled", "undo the cancellation")
    scenario.passes()
    issue.comment("/idkmesh retry")
    scenario.says(issue, "waits for a decision")
    pull = scenario.approve(issue)

    # The workflow of an approved delegation has ended, but anyone can start one and cancel it at once.
    with scenario.mesh.installation.ledger.transaction(d.id) as change:
        decisions.cancel(change, "Temporal", is_unsigned=True)
    scenario.says(issue, "idkmesh: cancelled", "undo the cancellation")
    scenario.passes()
    assert pull.state == "open"
    issue.comment("/idkmesh retry")
    d = scenario.says(issue, "idkmesh: approved")
    assert (d.is_in_review, len(d.runs), len(scenario.delegations(issue))) == (True, 1, 1)
