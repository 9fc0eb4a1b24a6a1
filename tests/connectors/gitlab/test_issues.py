"""Where GitLab's issues differ from other forges'. tests/connectors/forge has what all forges share."""

import base64
from secrets import token_bytes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.forge.downloads import NotDownloaded
from idkmesh.connectors.forge.permissions import permission_faults
from idkmesh.connectors.gitlab import replies
from idkmesh.connectors.gitlab.driver import GitLabDriver
from idkmesh.connectors.gitlab.notes import last_edit, postable
from idkmesh.domain.errors import IdkmeshError, Refused
from idkmesh.execution.git import Repository
from idkmesh.service.onboarding.forge_steps import forge_steps
from tests.support.repos import git, make_repo


def driver_at(base_url):
    return GitLabDriver(driver="gitlab", secret="env:UNUSED", base_url=base_url)


def note(body="Words", created="00.000", updated="00.000", system=False):
    times = {"created_at": f"2027-01-31T12:00:{created}Z", "updated_at": f"2027-01-31T12:00:{updated}Z"}
    return replies.Note(id=1, author={"id": 1, "username": "a"}, body=body, system=system, **times)


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:1/lab/Group/sub.group/app.git",
        "http://127.0.0.1:1/lab/group/sub.group/app/-/issues/3",
        "git@127.0.0.1:group/sub.group/app.git",
        "ssh://git@127.0.0.1:2222/group/sub.group/app.git",
    ],
)
def test_a_project_in_nested_groups_is_recognised_under_a_relative_root(url):
    assert driver_at("http://127.0.0.1:1/lab/api/v4/").name_in(url) == "group/sub.group/app"


async def test_the_websites_address_serves_as_base_url(hub, connect):
    assert await connect(base_url=hub.url).tracker.own_login() == hub.login


async def test_init_recognises_a_self_managed_server_by_its_api(hub, app, tmp_path):
    git(clone := make_repo(tmp_path / "clone", {"a": "b"}), "remote", "add", "origin", app.clone_url)
    steps = (await forge_steps(await Repository.find(clone), {})).text()
    for line in ("scope api", 'driver = "gitlab"', '["Group/team/app"]', f'base_url = "{hub.base_url}"'):
        assert line in steps


async def test_roles_follow_the_access_level_of_active_members(hub, app, forge):
    app.roles |= {"guest": 10, "planner": 15, "reporter": 20, "security": 25, "dev": 30, "gone": 50}
    hub.blocked.add("gone")
    hub.user_id("stranger")
    wanted = {"dev": "write", "reporter": "triage", "security": "triage"}
    wanted |= dict.fromkeys(("guest", "planner", "gone", "stranger", "de", ""), "none")
    assert {login: await forge.tracker.access(login) for login in wanted} == wanted


async def test_system_and_internal_notes_are_no_comments_even_after_a_page_of_hidden_notes(app, forge):
    issue = app.open_issue("A task")
    for _ in range(100):
        issue.system_note("mentioned in issue secret/project#1", "maintainer", is_hidden=True)
    issue.comment("The customer is ACME.", internal=True)
    issue.comment("/idkmesh run", internal=True)
    issue.edit(title="The task")
    issue.comment("Keep the newline.")
    assert [each.body for each in await forge.tracker.comments(await forge.tracker.issue(1))] == [
        "Keep the newline."
    ]


@pytest.mark.parametrize(
    "change", [{"title": "Another"}, {"body": "Other words"}, {"body": "- [x] a, and more"}]
)
async def test_each_kind_of_edit_has_a_time(app, forge, change):
    issue = app.open_issue("A task", "- [ ] a")
    issue.label("bug")
    issue.comment("changed the description")
    assert (await forge.tracker.issue_text(1)).edited_at == ""
    issue.edit(**change)
    assert (await forge.tracker.issue_text(1)).edited_at > (await forge.tracker.events(1))[0].created_at


def test_a_title_edit_is_found_inside_html():
    body = '<div>changed title from <code class="idiff">a</code> to <code class="idiff">b</code></div>'
    assert last_edit([note(body, system=True)]) == "2027-01-31T12:00:00Z"


def test_a_note_whose_two_times_straddle_a_second_is_not_edited():
    assert not note(created="00.998", updated="01.003").item().is_edited
    assert note(created="00.998", updated="02.003").item().is_edited


async def test_a_confidential_issue_is_no_task_and_a_moved_one_is_gone(app, forge):
    app.open_issue("A hole", confidential=True)
    app.open_issue("Elsewhere").move()
    with pytest.raises(Refused, match="confidential"):
        await forge.tracker.issue_text(1)
    with pytest.raises(IdkmeshError, match="moved") as refusal:
        await forge.tracker.issue(2)
    assert refusal.value.code == "not_found"


async def test_a_label_filter_means_the_label_whatever_its_name(app, forge):
    for name in ("Bug", "bug", "None", "any"):
        app.open_issue(name).label(name)
    app.open_issue("Unlabelled")
    wanted = {"BUG": [1, 2], "none": [3], "Any": [4], "Bug,bug": [], "unknown": []}
    assert {
        name: [each.number for each in await forge.tracker.open_issues(name)] for name in wanted
    } == wanted


async def test_labels_that_gitlab_silently_drops_are_reported(hub, app, forge):
    app.open_issue("A task", by=hub.login)
    app.roles[hub.login] = 10
    assert not await forge.tracker.add_labels(1, ["route:ready"])


async def test_no_text_that_we_post_runs_a_quick_action(hub, app, forge):
    issue = app.open_issue("A task")
    issue.comment("/label ~proof")
    assert (issue.labels, hub.quick_actions.pop()) == (["proof"], ("maintainer", "label"))

    text = " /close\n\n/label ~idkmesh\r\n\r/confidential\n/\rmerge\n```\n/APPROVE\n```\n/title Mine"
    tracker, overview = forge.tracker, await forge.tracker.issue(1)
    await tracker.write_comment(overview, [], None, text)
    thread = await tracker.comments(overview)
    await tracker.write_comment(overview, thread, thread[0], f"{text}!")
    app.push("fix", {"a": "b"})
    await forge.create_pull(
        forge.name, "fix", base="main", title="/merge " + "x" * 250, body=text, draft=True
    )
    await forge.describe_pull(1, f"{text}!")
    assert hub.quick_actions == []
    assert app.merge_requests[1].draft
    assert issue.comments[0].body == app.merge_requests[1].body == postable(f"{text}!")


@given(st.lists(st.sampled_from(["/", "close", "\n", "\r", " ", "`", "\u2028", "\x85"])).map("".join))
def test_postable_text_has_no_line_that_starts_a_command_and_is_stored_as_it_is(text):
    posted = postable(text)
    assert not any(line.startswith("/close") for line in posted.replace("\r", "").strip().split("\n"))
    assert postable(posted) == posted


@pytest.mark.parametrize(
    "secret", ["plain token", f"whsec_{base64.b64encode(token_bytes(32)).decode()}"], ids=["plain", "hmac"]
)
def test_a_webhook_needs_the_secret(hub, secret):
    driver = driver_at(hub.base_url)

    def sent(secret):
        return {
            name.lower(): value for name, value in hub.webhook_headers("Note Hook", b"{}", secret, 1).items()
        }

    assert driver.is_signed_webhook(sent(secret), b"{}", secret)
    assert driver.is_relevant_webhook(sent(secret))
    assert not driver.is_relevant_webhook({"x-gitlab-event": "Wiki Page Hook"})
    for headers in (
        {},
        sent("other"),
        sent("whsec_b3RoZXI="),
        {"x-gitlab-token": "é", "webhook-signature": "é"},
    ):
        assert not driver.is_signed_webhook(headers, b"{}", secret)


def test_a_signature_covers_the_id_the_time_and_the_body():
    # The test vector of the Standard Webhooks specification, which GitLab follows.
    driver, secret = driver_at("http://127.0.0.1:1/api/v4"), "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
    body = b'{"test": 2432232314}'
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,b2xkZXI= v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    assert driver.is_signed_webhook(headers, body, secret)
    assert not driver.is_signed_webhook(headers, body + b" ", secret)
    assert not driver.is_signed_webhook(headers | {"webhook-timestamp": "1"}, body, secret)
    assert not driver.is_signed_webhook({"x-gitlab-token": secret}, body, secret)
    assert not driver.is_signed_webhook(headers, body, "whsec_not base64")


@pytest.mark.parametrize(
    ("scopes", "level", "lacks"),
    [
        (["api"], 30, None),
        (["read_api", "write_repository"], 50, "the scope `api`"),
        (["api"], 20, "the role Developer"),
        (["api"], 10, "the role Reporter"),
    ],
)
async def test_permissions_are_proven_without_a_write(hub, app, forge, scopes, level, lacks):
    hub.scopes, app.roles[hub.login] = scopes, level
    faults = await permission_faults(forge, ("report", "publish", "read_ci"))
    assert [lacks in each.detail for each in faults] == [True] * bool(lacks)
    assert not any(call.is_write for call in hub.requests)


async def test_a_token_that_lacks_a_permission_can_be_replaced_without_a_restart(hub, app, forge):
    app.roles |= {hub.login: 10, "developer": 30}
    assert await permission_faults(forge, ("report",))
    hub.tokens["glpat-another"] = "developer"
    hub.token_file.write_text("glpat-another")
    assert await permission_faults(forge, ("report",)) == []


async def test_an_archived_project_takes_no_work(app, forge):
    app.archived = True
    assert "archived" in "".join(await forge.missing_permissions(("report",)))


async def test_only_the_projects_own_uploads_are_downloaded(hub, app, forge):
    app.is_public, path = False, app.upload("shot.png", b"image")
    for start in ("", f"/-/project/{app.id}", f"{hub.url}/-/project/{app.id}", app.html_url):
        assert await forge.download_upload(forge.upload_url(start + path), 100) == b"image"
    with pytest.raises(NotDownloaded):
        await forge.download_upload(forge.upload_url(path), 2)
    folder = path.rpartition("/")[0]
    others = (
        f"{hub.url}0{path}",
        f"//127.0.0.1:1{path}",
        f"{folder}/..",
        f"{folder}/%2E%2E",
        f"{folder}/..%2Fa",
    )
    assert [each for each in (*others, f"{folder}/../../../user", "shot.png") if forge.upload_url(each)] == []


async def test_commits_get_the_accounts_own_address(forge):
    author = await forge.author()
    assert (author.name, author.email) == ("Mesh-Bot", "1-mesh-bot@users.noreply.gitlab.test")
