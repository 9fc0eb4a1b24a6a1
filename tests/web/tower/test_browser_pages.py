"""What the pages keep and say, in a real browser: typed words, filters, sign-in and advice."""

import csv
import re

import pytest

from idkmesh.service.auth import access
from tests.support.mesh import CHECK, FIX, TASK
from tests.support.repos import make_repo
from tests.support.web import address, client, link, program

pytestmark = pytest.mark.long
expect = pytest.importorskip("playwright.sync_api").expect


def test_typed_words_outlive_the_stale_notice_and_the_session_until_they_are_sent(shared_mesh, page):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; touch file-$(ls | wc -l)"))
    name = shared_mesh.run()["id"]
    page.goto(f"{page.root}/delegations/{name}")
    page.locator("#choice-reject summary").click()
    (reason := page.get_by_label("Reason (optional)")).fill("Not worth it")
    shared_mesh.cli("revise", name, "More")
    shared_mesh.wait_until_idle(name)
    page.get_by_role("link", name="Read it again").click()
    expect(page.locator("#caption")).to_contain_text("run 2")
    expect(reason).to_have_value("Not worth it")

    access.sign_out_everywhere(shared_mesh.installation.home)
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("What you typed is kept")).to_be_visible()
    page.goto(shared_mesh.json("open", name)["url"])
    expect(reason).to_have_value("Not worth it")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#decision")).to_contain_text(
        re.compile(r"owner rejected it .* ago\.\s*Not worth it")
    )
    assert "Not worth it" not in page.evaluate("JSON.stringify(localStorage)")


def test_a_new_task_outlives_a_reload_and_an_outage_and_starts_once(shared_mesh, page):
    shared_mesh.configure(shared_mesh.agent(FIX))
    (shared_mesh.repo / "value.txt").write_text("uncommitted\n")
    page.goto(f"{page.root}/new")
    task, dispatch = page.get_by_role("textbox", name="Task"), page.get_by_role("button", name="Dispatch to")
    task.fill("Fix the")
    page.reload()
    expect(task).to_have_value("Fix the")
    expect(page.locator("#preview")).to_contain_text("Commit them to have them included")

    page.context.set_offline(True)
    task.fill(TASK)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(dispatch).to_be_enabled()
    # The first click's request arrives, and the second click replaces its response.
    dispatch.evaluate(
        """(button) => fetch(button.form.action,
          { method: "POST", body: new URLSearchParams(new FormData(button.form, button)) })"""
    )
    dispatch.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(TASK)
    expect(page.get_by_text("nothing new was started")).to_have_count(0)
    first = page.url

    page.get_by_role("link", name="New task").click()
    expect(task).to_have_value("")
    task.fill(TASK)
    expect(page.locator("#preview")).to_contain_text("already delegated")
    page.get_by_role("button", name="Open that delegation").click()
    expect(page.get_by_text("nothing new was started")).to_be_visible()
    assert page.url.startswith(first)


def test_filters_always_say_what_the_page_shows(shared_mesh, page):
    shared_mesh.configure(shared_mesh.agent(FIX))
    other = make_repo(shared_mesh.folder / "shop", {"value.txt": "wrong\n", "idkmesh.toml": CHECK})
    for repository in (shared_mesh.repo, other):
        shared_mesh.run(cwd=repository)
    page.goto(f"{page.root}/outcomes?days=7")
    (chosen := page.get_by_label("Repository")).select_option(str(other))
    expect(page.get_by_text("beside 1 delegated")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    figures = {(row[0], row[2]): row[3] for row in csv.reader(download.value.path().read_text().splitlines())}
    assert (figures["report", "repository"], figures["totals", "delegations"]) == (str(other), "1")
    assert figures["report", "since"] < figures["report", "until"]
    assert download.value.suggested_filename == "idkmesh-outcomes-shop-7-days.csv"
    page.go_back()
    expect(chosen).to_have_value("")

    page.goto(f"{page.root}/delegations?search=value")
    (search := page.get_by_role("searchbox")).fill("absent")
    search.press("Enter")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.go_back()
    expect(search).to_have_value("value")


def test_a_reviewer_sees_health_and_switches_but_no_details_and_no_new_task(shared_mesh, page, window):
    shared_mesh.configure(shared_mesh.agent(FIX), shared_mesh.agent(FIX, "keyless", secret="env:ABSENT"))
    reviewer = window(link(shared_mesh, program(shared_mesh, "reviewer").name))
    for path in ("/", "/delegations", "/connections"):
        reviewer.goto(reviewer.root + path)
        expect(reviewer.locator("a[href$='/new']")).to_have_count(0)
    expect(reviewer.locator("#health-small")).to_have_text("No known fault")
    page.goto(f"{page.root}/connections")
    expect(page.locator("#connection-keyless")).to_contain_text("ABSENT")
    expect(reviewer.locator("[id^=health-]")).to_have_text(["Healthy", "Unavailable"])
    expect(reviewer.locator("main")).not_to_contain_text("ABSENT")

    shared_mesh.cli("connections", "disable", "small")
    for each in (page, reviewer):
        expect(each.locator("#health-small")).to_have_text("Disabled")
    page.get_by_role("button", name="Enable small").click()
    expect(reviewer.locator("#health-small")).to_have_text("Healthy")


def test_a_teammates_link_outlives_a_preview_and_never_passes_for_the_owners(shared_mesh, page, window):
    name = program(shared_mesh, "reviewer").name
    url = shared_mesh.json("open", "--as", name)["url"]
    assert client(shared_mesh).get(url, headers={"Sec-Fetch-Dest": "document"}).status_code == 200
    teammate = window(url)
    expect(teammate.get_by_label(f"Signed in as {name}")).to_be_visible()

    page.goto(url)
    expect(page.get_by_text("This link was used already")).to_be_visible()
    page.get_by_role("link", name="Continue as owner").click()
    expect(page.get_by_label("Signed in as owner")).to_be_visible()

    access.sign_out_everywhere(shared_mesh.installation.home)
    teammate.reload()
    expect(teammate.get_by_text(f"for a new link for {name}")).to_be_visible()
    expect(teammate.locator("main")).not_to_contain_text("idkmesh open")


def test_an_unknown_address_is_a_page_that_leads_back(shared_mesh, page):
    for url in (f"{page.root}/absent", f"{address(shared_mesh)}/absent/too", f"{page.root}/sign-out"):
        assert page.goto(url).status == 404
        page.get_by_role("link", name="Back to the inbox").click()
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_a_retry_that_blocks_again_says_so(shared_mesh, page):
    name = shared_mesh.run(code=3)["id"]
    page.goto(f"{page.root}/delegations/{name}")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#evidence")).to_contain_text(
        re.compile("owner retried it .* and it is blocked again")
    )


def test_a_live_log_keeps_its_selection_and_a_question_shows_its_code(shared_mesh, page):
    (shared_mesh.cues / "question").write_text("Use `a`, or this?\n```sh\nrun --override it\n```\nThanks")
    ask = f"cp {shared_mesh.cues}/question $IDKMESH_QUESTION"
    shared_mesh.configure(
        shared_mesh.agent(f"echo first words; await_cue more; echo second; await_cue go; {ask}")
    )
    page.goto(f"{page.root}/delegations/{shared_mesh.start()}")
    expect(log := page.locator(".log pre")).to_have_text("first words")
    log.dblclick(position={"x": 22, "y": 20})
    shared_mesh.cue("more")
    expect(log).to_contain_text("second")
    assert page.evaluate("String(getSelection())") == "first"
    shared_mesh.cue()
    expect(page.locator(".hold .lines code")).to_have_text(["a", "run --override it"])
    expect(page.locator(".hold")).not_to_contain_text("`")
