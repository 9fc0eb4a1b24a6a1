"""Publishing when the ledger, the push or GitHub's reply goes wrong."""

from sqlalchemy import text

# A full or locked database fails with the same kind of error as this overflow does.
FAIL_THE_INTENT = """CREATE TRIGGER failing BEFORE INSERT ON events WHEN NEW.type = 'pull_request.publishing'
BEGIN SELECT abs(-9223372036854775808 + length(NEW.type) * 0); END"""


def execute(scene, statement):
    with scene.mesh.installation.ledger.database.writing() as connection:
        connection.execute(text(statement))


def test_an_unavailable_ledger_delays_publishing_and_does_not_block_it(scene):
    d = scene.offers(issue := scene.labelled())
    execute(scene, FAIL_THE_INTENT)
    try:
        issue.comment("/idkmesh approve")
        scene.wait(lambda: scene.mesh.get(d.id).approval)
        scene.passes(5)
        assert (scene.mesh.get(d.id).state, list(scene.repo.branches())) == ("approved", ["main"])
    finally:
        execute(scene, "DROP TRIGGER failing")
    assert (
        scene.says(issue, "idkmesh: approved").publication.pull_request.number == scene.repo.pulls[0].number
    )


def test_a_malformed_reply_blocks_with_a_plain_reason_and_retry_finds_the_pull_request(scene, monkeypatch):
    page = scene.hub._page

    def without_url(call, reply):
        if str(call).endswith("/pulls") and call.method == "POST":
            del reply["html_url"]
        return page(call, reply)

    monkeypatch.setattr(scene.hub, "_page", without_url)
    scene.offers(issue := scene.labelled())
    issue.comment("/idkmesh approve")
    scene.says(issue, "idkmesh: blocked", "lacks the field `html_url`")
    issue.comment("/idkmesh retry")
    scene.says(issue, "idkmesh: approved")
    assert len(scene.repo.pulls) == 1
