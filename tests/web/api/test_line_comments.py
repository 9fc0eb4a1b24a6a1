from idkmesh.connectors.github import replies
from idkmesh.domain.forge_items import PullReview
from idkmesh.domain.line_comments import worded
from idkmesh.policy.forge.triggers import revision_from
from tests.support.mesh import FIX
from tests.support.web import problem, program


def test_comments_reach_the_agent_with_their_code_and_bad_ones_change_nothing(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f'{FIX}; case "$TASK" in *"line 1: Why"*) touch why;; esac'))
    d, api = shared_mesh.run(), program(shared_mesh, "reviewer")

    def send(*comments, action="revise"):
        body = {"action": action, "subject": d["subject"], "evidence_digest": d["evidence_digest"]}
        return api.post(f"/v1/delegations/{d['id']}/decisions", json=body | {"comments": comments})

    good = {"path": "value.txt", "line": 1, "body": "Why?"}
    for change, words in (
        ({"line": 2}, "no line 2"),
        ({"path": "id.txt"}, "no file"),
        ({"run": 2}, "no run 2"),
    ):
        refused = send(good, good | change)
        assert problem(refused)[0] == 400 and words in refused.text
    assert "Only a revision" in send(good, action="approve").text
    assert send(good, good | {"side": "old", "body": "Keep"}).status_code == 200
    revised = shared_mesh.wait_until_idle(d["id"])
    assert revised.notes == (
        "A revision is wanted: value.txt, line 1: Why?\n```\nright\n```\n\n"
        "value.txt, line 1 (as it was before the change): Keep\n```\nwrong\n```",
    )
    assert revised.candidate_run.manifest.summary.files == 2


def test_a_forges_comment_is_worded_the_same_way():
    hunk = "@@ -1,3 +1,3 @@\n one\n two\n-old\n+new"
    line = replies.LineComment(
        pull_request_review_id=1, path="a", start_line=2, line=3, diff_hunk=hunk, body="No"
    )
    review = PullReview.model_construct(id=1, body="")
    assert revision_from([review], [line.item()]) == "a, lines 2-3: No\n```\ntwo\nnew\n```"


def test_quoted_code_cannot_close_its_fence_and_a_long_range_is_shortened():
    assert worded("a", 1, 1, "No", ["```"]) == "a, line 1: No\n````\n```\n````"
    assert len(worded("a", 1, 900, "No", ["x" * 9000] * 900)) < 7000
