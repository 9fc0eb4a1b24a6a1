"""Where GitLab's merge requests, reviews and pipelines differ from other forges'."""

import pytest

from idkmesh.connectors.forge.clone import Clone
from idkmesh.connectors.forge.errors import Unavailable
from idkmesh.domain.forge_items import MAX_LOG_BYTES, CiResult
from idkmesh.policy.forge.ci import why_code_cannot_fix

VERIFIED = CiResult(name="idkmesh/verified", state="success", summary="Verdict: passed")


@pytest.fixture
def request_(app):
    app.push("fix", {"value.txt": "right\n"})
    return app.open_pull("fix")


async def failures(forge, commit):
    return {each.name: each for each in await forge.ci_results(commit) if each.state == "failure"}


async def test_an_issue_and_a_merge_request_with_one_number_are_kept_apart(app, forge, request_):
    app.open_issue("A task").comment("On the issue")
    request_.comment("On the merge request")
    overview = await forge.pull_overview(1, {1: await forge.tracker.issue(1)})
    assert [each.body for each in await forge.pull_comments(overview)] == ["On the merge request"]


async def test_a_request_for_changes_has_its_words_and_the_head_of_its_time(app, forge, request_):
    first = request_.head_sha
    request_.comment("Not a reviewer's words", by="stranger")
    request_.comment("requested changes", by="stranger")
    request_.comment("Between us", internal=True)
    request_.comment("/idkmesh refresh")
    request_.request_changes("Add a test.", lines=[("value.txt", 1, "Why?"), ("value.txt", 1, "Never mind.")])
    request_.comments[-2].resolved = True
    second = app.push("fix", {"more.txt": "more\n"})
    request_.request_changes()
    request_.comment("Written after the click.")
    request_.approve(by="other")

    reviews = await forge.reviews(1)
    assert [(each.user, each.verdict, each.commit, each.body) for each in reviews] == [
        ("maintainer", "changes_requested", first, "Add a test."),
        ("maintainer", "changes_requested", second, "Written after the click."),
        ("other", "approved", None, ""),
    ]
    assert [(each.review_id, each.path, each.line, each.body) for each in await forge.line_comments(1)] == [
        (reviews[0].id, "value.txt", 1, "Why?")
    ]


@pytest.mark.parametrize("kind", ["branch", "merge request", "merged result", "behind an external one"])
async def test_our_green_status_does_not_hide_a_failed_pipeline(app, forge, request_, kind):
    head = request_.head_sha
    sha, ref = {
        "merge request": (head, "refs/merge-requests/1/head"),
        "merged result": (request_.merged_result(), "refs/merge-requests/1/merge"),
    }.get(kind, (head, "fix"))
    if kind == "behind an external one":
        await forge.set_status(head, VERIFIED, forge.url)
    app.pipeline(sha, ref).job("test", "failed")
    await forge.set_status(head, VERIFIED, forge.url)
    assert request_.head_pipeline.status == "failed"
    assert list(await failures(forge, head)) == ["test"]
    assert {each.name: each.state for each in await forge.statuses(head)}[VERIFIED.name] == "success"


@pytest.mark.parametrize("status", ["failed", "skipped"])
async def test_our_green_status_does_not_pass_a_pipeline_that_never_ran(app, forge, request_, status):
    app.pipeline(request_.head_sha, "fix", status_without_jobs=status)
    await forge.set_status(request_.head_sha, VERIFIED, forge.url)
    assert request_.head_pipeline.status == status


async def test_only_the_heads_own_blocking_failures_count(app, forge, request_):
    app.pipeline(request_.merged_result(), "refs/merge-requests/1/merge").job("of an earlier head", "failed")
    head = app.push("fix", {"more.txt": "more\n"})
    pipeline, child = app.pipeline(head, "fix"), app.pipeline(head, "fix", "parent_pipeline")
    for number in range(100):
        pipeline.job(f"shard {number}", "success")
    pipeline.job("optional", "failed", allow_failure=True)
    pipeline.job("flaky", "failed")
    pipeline.job("flaky", "success")
    pipeline.job("backend", "failed", child=child)
    child.job("unit", "failed")
    app.set_status(head, "failed", "outside", description="2 findings")
    assert {name: each.summary for name, each in (await failures(forge, head)).items()} == {
        "backend: unit": "script failure",
        "outside": "2 findings",
    }


async def test_a_fork_gets_the_status_and_runs_the_pipeline(hub, app, connect):
    fork, forge = app.fork("bots/mesh"), connect(fork="bots/mesh")
    app.roles[hub.login] = 20
    head = fork.push("fix", {"value.txt": "right\n"})
    await forge.set_status(head, VERIFIED, forge.url)
    made = await forge.create_pull(
        forge.push_repository, "fix", base="main", title="Fix", body="", draft=False
    )
    assert (made.head_repository, made.base_repository) == ("bots/mesh/app", forge.name)
    assert await forge.pull_from(forge.push_repository, "fix") == made
    assert await forge.pull_from(forge.name, "fix") is None
    fork.pipeline(head, "fix").job("test", "failed")
    assert {each.name: each.state for each in await forge.ci_results(head)} == {
        VERIFIED.name: "success",
        "test": "failure",
    }
    fork.delete()
    assert (await forge.pull(1)).head_repository is None


async def test_a_renamed_project_is_followed_even_if_another_takes_its_name(hub, app, connect, request_):
    app.open_issue("A task")
    await connect().tracker.recent()
    app.rename("elsewhere/renamed")
    hub.create("group/team/app", {"other.txt": "other\n"}).open_issue("Another project's")
    forge = connect()
    assert await Clone(forge).default_branch() == ("main", app.tip())
    await forge.tracker.write_comment(await forge.tracker.issue(1), [], None, "Hello")
    assert [each.body for each in app.issues[1].comments] == ["Hello"]
    assert (await forge.pull(1)).head_repository == "group/team/app"


async def test_a_failed_jobs_log_is_read_and_a_lost_runner_is_not_blamed_on_the_code(app, forge, request_):
    pipeline = app.pipeline(request_.head_sha, "fix")
    pipeline.job("test", "failed", log="x" * MAX_LOG_BYTES + "\n2 failed")
    pipeline.job("build", "failed", failure_reason="no_matching_runner")
    app.set_status(request_.head_sha, "failed", "outside")
    failed = await failures(forge, request_.head_sha)
    app.hub.fail("/trace")
    with pytest.raises(Unavailable):
        await forge.ci_details(failed["test"])
    details = {name: await forge.ci_details(each) for name, each in failed.items()}
    assert (len(details["test"].log), details["test"].log[-8:]) == (MAX_LOG_BYTES, "2 failed")
    assert details["outside"].log == ""
    assert why_code_cannot_fix(failed["test"], details["test"], []) is None
    assert "CI service" in why_code_cannot_fix(failed["build"], details["build"], [])
