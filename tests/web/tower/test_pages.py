import csv

from idkmesh.store.summaries import summaries
from tests.support.mesh import FIX, TASK
from tests.support.repos import commit_files, git
from tests.support.web import Html, visitor

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(1)>"


def previewed(browser, mesh, text=TASK):
    draft = {"text": text, "repository": str(mesh.repo.resolve())}
    return Html(browser.post("/new", data=draft)).forms[-1] | draft


def dispatch(browser, mesh, text=TASK):
    return browser.post("/new", data=previewed(browser, mesh, text)).url.path.rpartition("/")[2]


def test_without_scripts_a_stale_page_is_refused_and_a_fresh_one_approves(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f'{FIX}; case "$TASK" in *please*) echo more > more.txt;; esac'))
    browser = visitor(shared_mesh)
    shared_mesh.wait_until_idle(name := dispatch(browser, shared_mesh))
    path = f"/delegations/{name}"
    old = Html(browser.get(path)).choices
    assert list(old) == ["approve", "revise", "reject"]
    browser.post(path, data=old["revise"] | {"text": "please"})
    shared_mesh.wait_until_idle(name)

    refused = browser.post(path, data=old["reject"] | {"text": "my own words"})
    assert refused.status_code == 409 and shared_mesh.get(name).is_open
    assert all(words in Html(refused).text for words in ("has changed", "more.txt", "my own words"))
    done = Html(browser.post(path, data=Html(refused).choices["approve"]))
    assert f"git merge idkmesh/{name}" in done.text and "approve" not in done.choices
    assert git(shared_mesh.repo, "show", f"idkmesh/{name}:more.txt") == "more"


def test_a_task_is_dispatched_only_as_it_was_previewed(shared_mesh):
    browser = visitor(shared_mesh)
    form = previewed(browser, shared_mesh)
    assert "changed after the preview" in browser.post("/new", data=form | {"text": "Other work"}).text
    commit_files(shared_mesh.repo, {"new.txt": ""})
    assert "changed after the preview" in browser.post("/new", data=form).text
    assert str(shared_mesh.repo) not in {
        row["repository"] for row in summaries(shared_mesh.installation.ledger.database)
    }

    first = dispatch(browser, shared_mesh)
    again = previewed(browser, shared_mesh)
    assert "already delegated" in browser.post("/new", data=again).text
    twice = {browser.post("/new", data=again | {"again": "on"}).url.path for _ in range(2)}
    assert len(twice) == 1 and first not in twice.pop()
    assert "dispatch" in previewed(browser, shared_mesh, "語" * 120_000)
    assert browser.post("/new", data={"text": TASK, "repository": str(shared_mesh.folder)}).status_code == 403


def test_the_button_starts_the_connection_that_it_names_or_previews_again(shared_mesh):
    dear = shared_mesh.agent(FIX, "a-dear", cost_usd_per_run=0.75)
    cheap = shared_mesh.agent(f"await_cue go; {FIX}", "b-cheap", cost_usd_per_run=0.05, max_concurrency=1)
    shared_mesh.configure(dear, cheap)
    browser = visitor(shared_mesh)
    shown = Html(
        browser.post("/new", data={"text": TASK, "repository": str(shared_mesh.repo.resolve())})
    ).text
    assert all(words in shown for words in ("Dispatch to b-cheap", "$0.05 a run", "$0.75 a run"))
    first, second = previewed(browser, shared_mesh), previewed(browser, shared_mesh, f"{TASK} again")
    page = browser.post("/new", data=first).url
    d = shared_mesh.working(page.path.rpartition("/")[2])
    assert d.runs[0].connection == d.request.first_connection == "b-cheap"

    assert browser.post("/new", data=first).url.path == page.path, "a double click"
    refused = Html(browser.post("/new", data=second)).text
    assert "b-cheap would no longer take this task" in refused and "Dispatch to a-dear" in refused
    assert [row["repository"] for row in summaries(shared_mesh.installation.ledger.database)].count(
        str(shared_mesh.repo)
    ) == 1
    shared_mesh.cue()
    shared_mesh.wait_until_idle(d.id)


def test_markup_in_a_title_question_name_diff_or_log_stays_text(shared_mesh):
    (shared_mesh.cues / "evil").write_text(f"{SCRIPT}\nx = '\u202e'\n")
    ask = f"cat {shared_mesh.cues}/evil > $IDKMESH_QUESTION"
    work = f"{FIX}; cat {shared_mesh.cues}/evil | tee '<img src=x onerror=alert(1)>.py' plain.txt"
    shared_mesh.configure(
        shared_mesh.agent(
            f'case "$TASK" in *"The answer"*) {work};; *) {ask};; esac', tiers=["T4"], max_risk="high"
        )
    )
    browser = visitor(shared_mesh)
    shared_mesh.wait_until_idle(name := dispatch(browser, shared_mesh, f"Fix the XSS vulnerability {SCRIPT}"))
    path = f"/delegations/{name}"
    pages = []
    for choice in ("open_gate", "answer"):
        pages.append(browser.get(path))
        browser.post(path, data=Html(pages[-1]).choices[choice] | {"text": SCRIPT})
        shared_mesh.wait_until_idle(name)
    assert "[[routing.harmless]]" in Html(pages[0]).text
    pages += [browser.get(each) for each in (path, f"{path}/runs/2/diff/0/0", "/delegations")]
    pages += [browser.post("/new", data={"text": f"</textarea>{SCRIPT}"})]
    for page in map(Html, pages):
        assert SCRIPT in page.text and "\u202e" not in page.text
        assert [tag for tag, _ in page.elements if tag in ("script", "img")] == ["script"]
        fetched = (
            given.get("src") or given["href"] for tag, given in page.elements if tag in ("script", "link")
        )
        assert all(
            url.startswith(f"{browser.root}/static/") and browser.get(url).is_success for url in fetched
        )
    assert browser.get(f"{path}/runs/2/tail").json()["text"] == f"{SCRIPT}\nx = '\\u202e'"
    for raw in (browser.get(f"{path}/runs/2/{kind}") for kind in ("diff", "log")):
        assert SCRIPT in raw.text and raw.headers["content-type"].startswith("text/plain")
        assert raw.headers["x-content-type-options"] == "nosniff"


def test_a_large_diff_and_log_come_a_part_at_a_time(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(f"{FIX}; seq 20000 > a.txt; seq 100000"))
    browser = visitor(shared_mesh)
    shared_mesh.wait_until_idle(name := dispatch(browser, shared_mesh))
    response = browser.get(f"/delegations/{name}")
    links = [given["href"] for _, given in Html(response).elements if "/diff/" in given.get("href", "")]
    assert len(response.content) < 100_000
    assert (
        "<ins>20000</ins>" in browser.get(links[-2]).text
        and "<ins>right</ins>" in browser.get(links[-1]).text
    )
    tail = browser.get(f"/delegations/{name}/runs/1/tail").json()
    numbers = list(map(int, tail["text"].split()))
    assert tail["cut"] and numbers == list(range(numbers[0], 100_001))
    assert browser.get(f"/delegations/{name}/runs/1/diff/9/0").status_code == 404


def test_every_page_answers_with_a_broken_config_and_says_so(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("true", "keyless", secret="env:ABSENT"))
    browser = visitor(shared_mesh)
    assert "ABSENT is not set" in browser.post("/connections").text
    shared_mesh.configure("sandboxx = 1")
    for path in ("/", "/delegations?view=closed", "/new", "/outcomes", "/outcomes?days=0"):
        assert browser.get(path).status_code == 200
    assert "sandboxx" in browser.get("/connections").text
    assert "sandboxx" in browser.post("/new", data=previewed(browser, shared_mesh)).text
    assert next(csv.reader(browser.get("/outcomes.csv").iter_lines())) == [
        "section",
        "name",
        "measure",
        "value",
    ]
    for path, status in (("/delegations/absent", 404), ("/?start=x", 400), ("/static/absent", 404)):
        response = browser.get(path)
        assert response.status_code == status and "Back to the inbox" in response.text
    shared_mesh.configure()
