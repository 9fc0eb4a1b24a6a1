"""Search, counts and outcomes give the same answers on SQLite and PostgreSQL."""
# ruff: noqa: RUF001

import pytest
from sqlalchemy import event, insert, select

from idkmesh.domain import events as e
from idkmesh.domain import observation as o
from idkmesh.domain.codes import Action, FailureCode, Verdict
from idkmesh.domain.errors import UsageError
from idkmesh.presentation.repositories import short_names
from idkmesh.service.delegations.outcomes import outcomes
from idkmesh.store import capacity, listing, search
from idkmesh.store.schema import delegations, search_texts
from idkmesh.store.summaries import summaries
from tests.support.lifecycle import NOW, DelegationDriver, created, profile

FOUND_BY = {
    "Fix the plural of box": ["plural box", "BOX  plural", '"plural, box"', "plur", "ｂｏｘ", "box task-0"],
    "Übersicht der Straße": ["übersicht", "U\u0308BERSICHT", "strasse ubersicht"],
    "Исправить ОШИБКУ": ["ошибку исправить"],
    "ΟΔΟΣ ελέγχου": ["οδός ΕΛΕΓΧΟΥ"],
    "İstanbul ışık": ["istanbul IŞIK"],
    "設定画面のバグを修正": ["修正 設定", "ﾊﾞｸﾞ"],
    "한글 검색": ["검색 한글"],
    "תִּקּוּן مُشْكِلَة": ["مشكلة תקון"],
    "100% of a_b don\u2019t use C:\\x": ["%", "_", "\\", "don't"],
}


def titles(ledger, words, **options):
    found = [item.title for item in listing.page(ledger, 50, search=words, **options).items]
    assert sum(listing.counts(ledger, search=words, **options).values()) == len(found)
    return found


def store(ledger, driver, repository="/project"):
    first, *rest = driver.journal.events
    work = first.request.work
    work = work.model_copy(update={"source": work.source.model_copy(update={"repository": repository})})
    request = first.request.model_copy(update={"work": work})
    ledger.create(driver.d.id, first.model_copy(update={"request": request}))
    with ledger.transaction(driver.d.id) as tx:
        for each in rest:
            tx.add(each)


def test_a_search_finds_words_in_any_order_case_and_script(home):
    ledger = home.ledger()
    for number, title in enumerate(FOUND_BY):
        ledger.create(str(number), created(f"task-{number}", title))
    for title, queries in FOUND_BY.items():
        for words in queries:
            assert (
                titles(ledger, words)
                == [row["title"] for row in summaries(ledger.database, words=words)]
                == [title]
            )
    for words in ("plural fox", "ハク", "하", "p_ural", "p%l", "\udcff\0nothing"):
        assert titles(ledger, words) == []
    assert len(titles(ledger, " \t")) == len(FOUND_BY)
    with pytest.raises(UsageError, match="Use fewer words"):
        titles(ledger, "a " * 2000)


def test_a_search_reads_the_body_of_a_task(home):
    ledger, first = home.ledger(), created("task", "Fix the plural")
    work = first.request.work.model_copy(update={"body": "It says boxs."})
    ledger.create(
        "task", first.model_copy(update={"request": first.request.model_copy(update={"work": work})})
    )
    assert titles(ledger, "BOXS plural") == ["Fix the plural"]


def test_a_stopped_run_and_an_honest_ending_are_no_failures_of_the_connection(home):
    ledger, driver = home.ledger(), DelegationDriver(profile("small", cost_usd_per_run=0.25))
    driver.start()
    driver.decide(Action.STOP)
    driver.report(o.Absent(), began=True)
    for words in ("Already fixed: see the last commit.", "I broke it."):
        driver.decide(Action.RETRY)
        driver.start()
        driver.report(o.Failed(code=FailureCode.AGENT_FAILED, detail="Exit code 1"), summary=words)
    store(ledger, driver)

    report = outcomes(ledger)
    assert [(each.cause, each.runs) for each in report.failures] == [("agent_failed", 1)]
    assert [(each.runs, each.cost_usd) for each in report.by_connection] == [(1, 0.75)]
    with ledger.database.reading() as connection:
        load = capacity.loads(connection, ["small"], NOW)["small"]
    assert (load.blamed, load.judged) == (1, 1)


def test_counts_and_outcomes_follow_the_repository_and_the_search(home):
    ledger, paid = home.ledger(), profile("small", cost_usd_per_run=0.25)
    cases = [
        ("Fix the box", "/a/app", Verdict.PASSED, Action.APPROVE),
        ("Fix a box", "/a/app", Verdict.PASSED, None),
        ("Fix that box", "/a/app", Verdict.INCONCLUSIVE, None),
        ("Fix the fox", "/a/app", Verdict.PASSED, Action.REJECT),
        ("Fix one box", "/b/app", Verdict.PASSED, None),
    ]
    for number, (title, repository, verdict, action) in enumerate(cases):
        driver = DelegationDriver(paid, name=f"task-{number}", title=title)
        driver.attempt(verdict)
        if action:
            driver.decide(action)
        if action is Action.APPROVE:
            driver.journal.add(e.BranchCreated(branch="branch", commit="0" * 40))
        store(ledger, driver, repository)
    found = listing.counts(ledger, repository="/a/app", search="box")
    assert found == {"approved": 1, "awaiting_human_decision": 1, "blocked": 1}
    assert titles(ledger, "box", scope=["/b/app"]) == ["Fix one box"]
    assert titles(ledger, "box", scope=["/b/app"], repository="/a/app") == []
    one, every = outcomes(ledger, 7, "/a/app"), outcomes(ledger, None, None)
    assert (one.totals.delegations, one.totals.accepted, one.totals.not_accepted) == (4, 1, 1)
    assert (one.totals.cost_usd, every.totals.cost_usd, every.totals.delegations) == (1, 1.25, 5)


@pytest.mark.long
def test_a_search_of_ten_thousand_delegations_takes_one_query(home):
    ledger = home.ledger()
    ledger.create("first", created("first"))
    with ledger.database.writing() as connection:
        row = dict(connection.execute(select(delegations)).mappings().one())
        del row["number"]
        names = {f"task-{number}": f"Übersicht {number} of box" for number in range(10_000)}
        connection.execute(
            insert(delegations), [row | {"id": n, "key": n, "title": t} for n, t in names.items()]
        )
        texts = [{"delegation": n, "words": search.text_of(n, t)} for n, t in names.items()]
        connection.execute(insert(search_texts), texts)
        statements = []
        event.listen(connection.engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    assert titles(ledger, "9999 übersicht") == ["Übersicht 9999 of box"]
    assert listing.counts(ledger, search="BOX") == {"created": 10_000}
    assert sum(each.startswith("SELECT") for each in statements) == 3


def test_repositories_of_one_name_are_told_apart():
    names = {
        "/home/ann/work/app": "work/app",
        "/home/ann/forks/app": "ann/forks/app",
        "/srv/forks/app": "srv/forks/app",
        "/app": "/app",
        "/srv/lib": "lib",
        "https://forge.example/acme/tool": "acme/tool",
        "https://forge.example/acme/site": "forge.example/acme/site",
        "https://other.example/acme/site": "other.example/acme/site",
    }
    assert short_names(names) == names
