"""After a cancellation through Temporal, which is unsigned, the issue and its pull request can continue."""

from idkmesh.policy.lifecycle import decisions


async def test_a_retry_comment_undoes_the_cancellation_and_the_pull_request_stays_open(scene):
    issue, temporal = scene.labelled(), await scene.mesh.installation.temporal()
    d = scene.offers(issue)
    await temporal.client.get_workflow_handle(d.id).cancel()
    scene.says(issue, "idkmesh: cancelled", "undo the cancellation")
    scene.passes()
    issue.comment("/idkmesh retry")
    scene.says(issue, "waits for a decision")
    pull = scene.approve(issue)

    # The workflow of an approved delegation has ended, but anyone can start one and cancel it at once.
    with scene.mesh.installation.ledger.transaction(d.id) as change:
        decisions.cancel(change, "Temporal", is_unsigned=True)
    scene.says(issue, "idkmesh: cancelled", "undo the cancellation")
    scene.passes()
    assert pull.state == "open"
    issue.comment("/idkmesh retry")
    d = scene.says(issue, "idkmesh: approved")
    assert (d.is_in_review, len(d.runs), len(scene.delegations(issue))) == (True, 1, 1)
