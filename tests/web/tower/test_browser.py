import pytest

from tests.support.mesh import FIX, TASK, toml_table
from tests.support.repos import git
from tests.support.tls_proxy import tls_relay
from tests.support.web import address, client, dev_server, program

pytestmark = pytest.mark.long
expect = pytest.importorskip("playwright.sync_api").expect

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(1)>"
# With the rest of SCRIPT, the router would gate the task as security work.
TITLE = "<script>alert(1)</script>"


@pytest.fixture
def mesh(shared_mesh):
    return shared_mesh


def test_from_a_new_task_to_an_approved_branch(mesh, page):
    say = f"echo '{SCRIPT}'"
    script = f"{say}; await_cue go; echo later words; {say} > page.html; {FIX}"
    mesh.configure(mesh.agent(script))
    page.get_by_role("link", name="New task").click()
    page.get_by_role("textbox", name="Task").fill(f"{TASK} {TITLE}")
    page.get_by_role("button", name="Dispatch to small").click()

    expect(page.get_by_role("heading", level=1)).to_have_text(f"{TASK} {TITLE}")
    expect(page.locator(".log pre")).to_have_text(SCRIPT)
    expect(page.get_by_text("The agent is working")).to_be_visible()
    mesh.cue()
    expect(page.locator(".log pre")).to_contain_text("later words")
    expect(page.locator(".verdict")).to_contain_text("Proof by existing tests, checks passed")
    expect(page.locator("ins")).to_have_text([SCRIPT, "right"])
    name = page.url.rpartition("/")[2]
    assert page.locator("#temporal").get_attribute("href").endswith(f"/workflows/{name}")

    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".command")).to_have_text(f"git merge idkmesh/{name}")
    assert git(mesh.repo, "show", f"idkmesh/{name}:value.txt") == "right"


def test_an_open_page_is_never_swapped_and_its_decision_is_refused(mesh, page):
    mesh.configure(mesh.agent(f'{FIX}; case "$TASK" in *please*) echo more > more.txt;; esac'))
    name = mesh.run()["id"]
    page.locator(f"#row-{name}").click()
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    mesh.cli("revise", name, "please")
    mesh.cli("wait", name)
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator(".file")).to_have_count(1)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was decided")
    expect(page.locator(".file")).to_contain_text("more.txt")
    assert mesh.get(name).approval is None


def test_by_keyboard_alone_on_a_narrow_dark_screen(mesh, page):
    mesh.configure(mesh.agent(f"{FIX}; seq 3000 > a-file-with-a-name-that-is-far-too-long-for-a-phone.txt"))
    name = mesh.run(task=f"{TASK} {'x' * 90}")["id"]
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    for path in ("/delegations", f"/delegations/{name}", "/new", "/connections", "/outcomes", "/"):
        page.goto(address(mesh) + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")

    page.goto(f"{page.root}/delegations")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{name}")
    page.locator("#task").scroll_into_view_if_needed()
    expect(page.locator("ins").last).to_have_text("right")
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Reject":
            break
    for keys in ("Enter", "Tab", "n", "o", "Tab", "Enter"):
        page.keyboard.press(keys)
    expect(page.locator("#head .badge")).to_have_text("Rejected")
    expect(page.locator("#timeline")).to_contain_text("owner: reject no")


def test_a_dev_server_on_another_port_can_neither_read_nor_act(mesh, page):
    mesh.configure(mesh.agent(FIX))
    name, ours, root = mesh.run()["id"], address(mesh), page.url.removesuffix("/")
    path, d = f"/delegations/{name}", mesh.get(name)
    form = {"choice": "approve", "subject": d.subject, "evidence": d.evidence}
    fields = "".join(f"<input name={key} value={value}>" for key, value in form.items())
    html = f"""<iframe src="{ours}{path}"></iframe><form method=post action="{ours}{path}">{fields}</form>"""
    overwritten = [("Set-Cookie", "idkmesh-browser=x; Path=/sign-in"), ("Set-Cookie", "idkmesh=x; Path=/")]
    with dev_server(html, overwritten) as (other, received):
        tab = page.context.new_page()
        tab.goto(root + path)
        tab.evaluate("url => { location.href = url }", other)
        tab.wait_for_url(f"{other}/")
        for guess in ("/sign-in", "/s/", path):
            tab.goto(other + guess)
        assert not any(TASK in frame.content() for frame in tab.frames)
        attempt = """([url, method, form]) => fetch(url, {method, credentials: "include",
            body: form && new URLSearchParams(form)}).then((reply) => reply.text(), () => "blocked")"""
        for base in (ours, root):  # It must fail even with the session's path.
            assert tab.evaluate(attempt, [base + path, "GET", None]) == "blocked"
            assert tab.evaluate(attempt, [base + path, "POST", form]) == "blocked"
        with page.context.expect_page() as popup:
            tab.evaluate("url => { window.opened = open(url) }", ours + path)
        expect(popup.value.get_by_role("heading", level=1)).to_have_text(TASK)
        peek = "() => { try { return String(opened.location.href) } catch { return 'blocked' } }"
        visible = tab.evaluate("document.cookie + document.referrer + JSON.stringify(localStorage)")
        visible += tab.evaluate(peek) + str(received)
        with tab.expect_response(ours + path) as posted:
            tab.evaluate("document.forms[0].submit()")
        assert posted.value.status == 403

    assert root.rpartition("/")[2] not in visible
    for headers in received:
        replay = client(mesh, headers={"Cookie": headers.get("cookie", ""), "Origin": ours})
        for base in (ours, root):
            assert (
                replay.get(base + path).status_code == replay.post(base + path, data=form).status_code == 401
            )
    assert mesh.get(name).approval is None
    page.reload()
    expect(page.locator(f"#row-{name}")).to_be_visible()


def test_bookmarks_downloads_and_used_links_work_until_signing_out(mesh, page):
    ours, link = address(mesh), mesh.json("open")["url"]
    tab = page.context.new_page()
    for url in (link, link, ours):
        tab.goto(url)
        expect(tab.get_by_role("heading", name="Inbox")).to_be_visible()
    tab.goto(f"{ours}/outcomes?days=7")
    expect(tab.get_by_role("link", name="7 days")).to_have_attribute("aria-current", "true")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text().startswith("section,")
    tab.locator(".menu summary").click()
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_text("Sign in with a new link")).to_be_visible()
    for url in (page.url, ours):
        page.goto(url)
        expect(page.get_by_text("idkmesh open")).to_be_visible()


def test_the_pages_and_a_teammates_link_work_behind_a_tls_proxy(mesh, window):
    with tls_relay(mesh.folder, int(address(mesh).rpartition(":")[2])) as port:
        public = f"https://localhost:{port}"
        mesh.configure(toml_table("service", web_url=public), mesh.agent(f"{FIX}; seq 400 > a.txt"))
        page = window(mesh.json("open")["url"], ignore_https_errors=True)
        page.goto(f"{public}/new")
        page.get_by_role("textbox", name="Task").fill(TASK)
        page.get_by_role("button", name="Dispatch to small").click()
        expect(page.get_by_role("button", name="Approve", exact=True)).to_be_visible()

        link = mesh.json("open", page.url.rpartition("/")[2], "--as", program(mesh, "reviewer").name)["url"]
        teammate = window(link, ignore_https_errors=True)
        expect(teammate.locator("ins").first).to_have_text("1")
        teammate.get_by_role("button", name="Approve", exact=True).click()
        expect(teammate.locator(".command")).to_contain_text("git merge")
        for each in (page, teammate):
            assert each.url.startswith(f"{public}/s/")
            assert all(cookie["secure"] for cookie in each.context.cookies())


def test_a_connection_is_checked_and_switched_off_and_on(mesh, page):
    mesh.configure(mesh.agent(FIX), mesh.agent(FIX, "keyless", secret="env:ABSENT"))
    page.get_by_role("link", name="Connections").click()
    expect(page.locator("[id^=health-]")).to_have_text(["Healthy", "Unavailable"])
    page.get_by_role("button", name="Disable small").click()
    expect(page.get_by_text("Disabled by owner")).to_be_visible()
    assert mesh.json("route", "explain", TASK)["admission"]["selected"] is None
    page.get_by_role("button", name="Enable small").click()
    expect(page.locator("#health-small")).to_have_text("Healthy")
