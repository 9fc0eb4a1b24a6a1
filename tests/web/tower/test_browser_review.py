"""Reviewing a change in a real browser: the diff, comments on lines, and the second look."""

import re

import pytest

from tests.support.mesh import FIX
from tests.support.repos import commit_files, git
from tests.support.web import link, program

pytestmark = pytest.mark.long
expect = pytest.importorskip("playwright.sync_api").expect

PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
RATES = "".join(f"rate_{n} = old_price({n}) + 1\n" for n in range(1, 121))
EDIT = f"{FIX}; sed -i '50s/old_price/new_price/; 52d; 100s/+ 1/+ 2/' rates.py"


def opened(page, name, query=""):
    page.goto(f"{page.root}/delegations/{name}{query}")
    return page


def file(page, path):
    return page.locator(f'.file[data-path="{path}"]')


def number(page, path, line, side="new"):
    return file(page, path).locator(f'span:nth-child({1 if side == "old" else 2})[data-n="{line}"]')


def top_of(element):
    return element.evaluate("(element) => element.getBoundingClientRect().top")


def with_rates(mesh, revision="echo more > more.txt"):
    commit_files(mesh.repo, {"rates.py": RATES})
    revise = f'printf %s "$TASK" > asked.txt; {revision}'
    mesh.configure(mesh.agent(f'case "$TASK" in *"Revise the change"*) {revise};; *) {EDIT};; esac'))
    return mesh.run()["id"]


@pytest.mark.ci
def test_comment_revise_read_what_changed_and_approve(shared_mesh, page):
    name = with_rates(shared_mesh, "await_cue go; sed -i '50s/new_price/price/' rates.py")
    opened(page, name)
    expect(page.locator("#caption")).to_have_text("The whole change of run 1.")
    expect(file(page, "rates.py").locator("ins b")).to_have_text(["new_price", "2"])
    file(page, "value.txt").get_by_label("Viewed").check()
    number(page, "rates.py", 49).click()
    number(page, "rates.py", 50).click(modifiers=["Shift"])
    page.keyboard.type("Call it price")
    number(page, "rates.py", 52, "old").click()
    page.keyboard.type("Why is this gone?")
    file(page, "rates.py").get_by_label("Viewed").check()

    page.reload()
    expect(page.locator("#progress")).to_have_text("2 of 2 viewed")
    expect(page.locator("#unsent li a")).to_have_text(["rates.py:49-50", "rates.py:52"])
    expect(page.locator(".comment textarea").first).to_have_value("Call it price")
    page.get_by_role("button", name="Revise with 2 comments").click()
    expect(page.locator(".superseded")).to_have_text(["Superseded: another run is under way."] * 2)
    expect(page.locator("#evidence")).to_contain_text("run 1")
    expect(page.locator("#unsent")).to_be_hidden()
    shared_mesh.cue()

    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_visible()
    for _ in range(2):
        expect(page.locator("#caption")).to_contain_text(
            "What changed from run 1 to run 2. You last saw run 1."
        )
        expect(file(page, "rates.py").locator("ins")).to_have_text(["rate_50 = price(50) + 1"])
        expect(page.locator(".file")).to_have_count(2)
        expect(page.locator(".superseded")).to_have_count(0)
        page.reload()
    page.get_by_role("link", name="Show the whole change").click()
    expect(file(page, "value.txt").get_by_label("Viewed")).to_be_checked()
    expect(file(page, "rates.py").get_by_label("Viewed")).not_to_be_checked()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator(".command")).to_have_text(f"git merge idkmesh/{name}")
    expect(page.locator("#caption")).to_have_text("The whole change of run 2.")
    asked = git(shared_mesh.repo, "show", f"idkmesh/{name}:asked.txt")
    code = "rate_49 = old_price(49) + 1\nrate_50 = new_price(50) + 1"
    assert f"rates.py, lines 49-50: Call it price\n```\n{code}\n```" in asked
    assert "line 52 (as it was before the change): Why is this gone?\n```\nrate_52 = " in asked


def test_each_person_opens_on_what_they_have_not_seen_and_can_compare_any_runs(shared_mesh, page, window):
    name = with_rates(shared_mesh, "touch file-$(ls | wc -l)")
    ann = window(link(shared_mesh, program(shared_mesh, "reviewer").name))
    opened(ann, name).goto(ann.root + "/")
    for words in ("One", "Two"):
        shared_mesh.cli("revise", name, words, "--subject", shared_mesh.get(name).subject)
        shared_mesh.wait_until_idle(name)
    expect(opened(ann, name).locator("#caption")).to_contain_text("from run 1 to run 3")
    expect(opened(page, name).locator("#caption")).to_contain_text("from run 2 to run 3")

    commit_files(shared_mesh.repo, {"upstream.txt": "not the agent's\n"})
    shared_mesh.cli("refresh", name)
    shared_mesh.wait_until_idle(name)
    expect(opened(ann, name).locator("#caption")).to_contain_text("Nothing changed from run 3 to run 4")

    ann.get_by_label("From").select_option("1")
    expect(ann.locator("#caption")).to_contain_text("from run 1 to run 4")
    expect(ann.locator("#diff")).not_to_contain_text("upstream.txt")
    ann.locator("select[name=run]").select_option("2")
    expect(ann.locator("#caption")).to_contain_text("from run 1 to run 2")
    expect(ann.locator("#diff .superseded")).to_contain_text("the present candidate is from run 4")
    expect(ann.get_by_role("button", name="Approve", exact=True)).to_have_count(0)
    ann.go_back()
    expect(ann.locator("select[name=run]")).to_have_value("4")
    expect(opened(ann, name, "?since=9").get_by_role("alert")).to_contain_text("there is no run 9")
    expect(ann.locator("#caption")).to_have_text("The whole change of run 4.")


def test_after_a_failed_revision_the_verified_run_is_read_and_approved(shared_mesh, page):
    name = with_rates(shared_mesh, "echo broken > value.txt")
    shared_mesh.cli("revise", name, "Break it")
    shared_mesh.wait_until_idle(name)
    opened(page, name).locator("#timeline").get_by_role("link", name="diff").first.click()
    expect(page.locator("#caption")).to_have_text("The whole change of run 1.")
    expect(page.locator("#decision button")).to_have_text(["Approve run 1"])
    page.get_by_role("button", name="Approve run 1").click()
    expect(page.locator(".command")).to_have_text(f"git merge idkmesh/{name}")
    assert git(shared_mesh.repo, "show", f"idkmesh/{name}:value.txt") == "right"


def test_context_is_expanded_and_commented_on_and_a_wrong_line_loses_nothing(shared_mesh, page):
    rates = file(opened(page, name := with_rates(shared_mesh)), "rates.py")
    rates.get_by_role("link", name="↑ 20 lines").first.click()
    expect(number(page, "rates.py", 27)).to_be_visible()
    while rates.locator("[data-expand]").count():
        rows = rates.locator(".kept").count()
        rates.get_by_role("link", name="Show").first.click()
        expect(rates.locator(".kept")).not_to_have_count(rows)
    old = rates.locator(".kept, .deleted").evaluate_all(
        "(rows) => rows.map((row) => [Number(row.firstChild.dataset.n), row.textContent])"
    )
    assert old == [list(pair) for pair in enumerate(RATES.splitlines(), 1)]

    number(page, "rates.py", 3).click()
    page.keyboard.type("Far from the change")
    page.get_by_label("Last line").fill("999")
    page.get_by_role("button", name="Revise with 1 comment").click()
    expect(page.get_by_role("alert")).to_contain_text("there is no line 999")
    expect(rates.get_by_label("Comment")).to_have_value("Far from the change")
    rates.get_by_role("button", name="Delete").click()
    expect(page.locator("#unsent")).to_be_hidden()
    page.keyboard.press("c")
    page.keyboard.type("By keyboard")
    page.keyboard.press("Escape")
    expect(page.locator("#unsent li")).to_contain_text("By keyboard")
    assert not shared_mesh.get(name).notes


def test_every_file_of_a_large_change_is_reached_on_a_desktop_and_a_phone(shared_mesh, page, window):
    commit_files(shared_mesh.repo, {"z.txt": "gone\n"})
    lines = "seq 30 | sed 's/$/ is a line that is long enough to wrap on the screen of a phone/'"
    shared_mesh.configure(
        shared_mesh.agent(f"{FIX}; : > z.txt; for n in $(seq 100 348); do {lines} > f$n.txt; done")
    )
    name = shared_mesh.run()["id"]
    phone = window(link(shared_mesh), **PHONE)

    def lands_on(screen, path):
        expect(file(screen, path).locator("ins, del").first).to_be_visible()
        screen.evaluate("pause(300).then(() => loading)")
        bar = screen.locator(".diff-bar").bounding_box()["height"]
        assert abs(top_of(file(screen, path)) - bar) < 3

    for screen in (phone, page):
        opened(screen, name).get_by_text("Jump to a file").click()
        expect(screen.locator(".file-list li")).to_have_count(251)
        screen.get_by_label("Filter files by name").fill("f33")
        screen.get_by_role("link", name="f330.txt").click()
        lands_on(screen, "f330.txt")
    for key, path in (("j", "f331.txt"), ("j", "f332.txt"), ("k", "f331.txt")):
        page.keyboard.press(key)
        lands_on(page, path)

    page.evaluate("scrollBy(0, 400)")
    box = file(page, "f331.txt").locator("summary code").bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(file(page, "f331.txt")).not_to_have_attribute("open", "")
    assert 0 < top_of(file(page, "f332.txt")) < 200, "the next file follows the folded one"

    page.get_by_role("button", name="Load all lines").click()
    expect(page.locator("#diff ins")).to_have_count(249 * 30 + 1)
    expect(page.get_by_role("button", name="Load all lines")).to_be_hidden()

    phone.get_by_role("link", name="Go to the decision").scroll_into_view_if_needed()
    expect(number(phone, "z.txt", 1, "old")).to_be_visible()
    phone.get_by_role("link", name="Go to the decision").click()
    expect(phone.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport()
    assert phone.evaluate("document.documentElement.scrollWidth") == 375


def test_hidden_characters_right_to_left_text_and_binary_files_are_shown_truly(shared_mesh, page):
    (shared_mesh.cues / "text").write_text('is\u200bok = ["שלום עולם", "مرحبا"]\n')
    shared_mesh.configure(
        shared_mesh.agent(f"{FIX}; cp {shared_mesh.cues}/text a.py; head -c 2500 /dev/zero > logo.png")
    )
    line = file(opened(page, shared_mesh.run()["id"]), "a.py").locator("ins")
    expect(line.locator("u")).to_have_text("\\u200b")
    edges = """(line) => [...line.querySelectorAll("bdi")].map(({ firstChild: text }) =>
      [0, text.length - 1].map((at) => {
        const range = new Range();
        range.setStart(text, at), range.setEnd(text, at + 1);
        return range.getBoundingClientRect().left;
      }))"""
    (hebrew_first, hebrew_last), (arabic_first, arabic_last) = line.evaluate(edges)
    assert hebrew_last < hebrew_first < arabic_last < arabic_first
    expect(file(page, "logo.png")).to_contain_text(re.compile(r"binary\s*2\.5 kB"))
