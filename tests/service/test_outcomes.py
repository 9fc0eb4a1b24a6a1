import csv
import io

import pytest
from sqlalchemy import update

from idkmesh.presentation.outcome_tables import as_text
from idkmesh.service.delegations.outcomes import outcomes
from idkmesh.store.audit import audit
from idkmesh.store.schema import delegations, runs
from tests.support.mesh import CHECK, FIX
from tests.support.repos import commit_files
from tests.support.web import EVERY_ROLE, Html, program, visitor


def test_the_report_has_the_same_figures_in_the_cli_the_api_and_the_pages(mesh):
    tries = f'case "$TASK" in *twice*) echo nearly > value.txt;; *) {FIX};; esac'
    mesh.configure(
        mesh.agent(tries, tiers=["T1"], cost_usd_per_run=0.1, max_concurrency=5),
        mesh.agent(FIX, "strong", tiers=["T2", "T4"], max_risk="high", cost_usd_per_run=1),
    )
    mesh.policy(f"{CHECK}[limits]\nmax_attempts_per_tier = 1\n")
    mesh.cli("up")
    api, browser = program(mesh, *EVERY_ROLE), visitor(mesh)
    assert "No outcomes yet" in browser.get("/outcomes").text and "first task" in browser.get("/").text
    tasks = (
        "Fix the value",
        "Fix the value twice",
        "Fix that value",
        "Hash the passwords",
        "Salt the passwords",
    )
    plain, escalated, unwanted, opened, _ = names = [
        api.post("/v1/delegations", json={"title": task}).json()["id"] for task in tasks
    ]
    api.post("/v1/delegations", json={"title": tasks[0]})
    for name, choice in (
        (plain, "approve"),
        (escalated, "approve"),
        (unwanted, "reject"),
        (opened, "open_gate"),
    ):
        mesh.wait_until_idle(name)
        browser.post(f"/delegations/{name}", data=Html(browser.get(f"/delegations/{name}")).choices[choice])
    waited = sorted(mesh.wait_until_idle(name).waited_seconds for name in names)[1:]

    found = mesh.json("report")
    assert found["by_proof"] == [
        {"proof": "existing", "verified": 4, "decided": 3, "accepted": 2, "accepted_rate": 0.666667}
    ]
    assert "by_proof,existing,accepted,2" in mesh.cli("report", "--csv").stdout
    assert {row["proof"] for row in mesh.json("list")} == {"existing", None}
    assert "existing" in mesh.cli("list").stdout
    assert "Acceptance by proof" in browser.get("/outcomes").text
    assert "Proof by existing tests, ready for review" in browser.get("/").text
    assert found["totals"] == {
        "delegations": 5,
        "accepted": 2,
        "merged": 0,
        "not_accepted": 1,
        "answered": 0,
        "open": 2,
        "accepted_rate": 0.666667,
        "cost_usd": 2.3,
        "cost_per_accepted_usd": 1.15,
        "duplicates_prevented": 1,
    }

    def rows(section, *columns):
        return [tuple(row[column] for column in columns or row) for row in found[section]]

    assert rows("by_connection") == [
        ("small", 3, 2, 0.666667, 1, 0.333333, 0.3, 0.3),
        ("strong", 2, 2, 1, 1, 0.5, 2, 2),
    ]
    assert rows("by_tier", "name", "runs", "accepted") == [("T1", 3, 1), ("T2", 1, 1), ("T4", 1, 0)]
    assert rows("queue_by_tier") == [("T4", 0, 0, 2)]
    assert rows("blocked_by_authority", "reason", "delegations") == [("human_gate_pending", 1)]
    assert rows("failures") == [("verification_failed", 1, 0, 1, 0)]
    assert rows("families") == [("small", 3, 1, 0.5), ("strong", 2, 1, 0.5)]
    assert rows("disagreement", "cases", "out_of") == [(0, 0), (0, 5), (1, 3), (0, 2)]
    assert found["independent_review"] == {"required": 1, "reviewed": 0, "coverage_rate": 0}
    people = found["waiting_on_people"]
    assert (people["waiting_now"], people["answered"]) == (2, 4) and waited[0] > 0
    assert people["total_seconds"] == round(sum(waited), 1)

    by_api = api.get("/v1/outcomes").json()
    assert all(by_api[part] == found[part] for part in ("totals", "by_connection", "failures", "days"))
    lines = list(csv.reader(io.StringIO(mesh.cli("report", "--csv", "--repository", ".").stdout)))
    assert ["by_connection", "small", "verified_rate", "0.666667"] in lines
    assert ["totals", "", "cost_per_accepted_usd", "1.15"] in lines
    assert "$1.15" in mesh.cli("report").stdout and "$1.15" in browser.get("/outcomes").text
    assert [each["spent_30_days_usd"] for each in api.get("/v1/connections").json()] == [0.3, 2]

    installation = mesh.installation
    assert not audit(installation.ledger, installation.artifacts).faults
    with installation.ledger.database.writing() as connection:
        connection.execute(update(runs).where(runs.c.id == f"{unwanted}-r1").values(fate="accepted"))
        for table in (runs, delegations):
            connection.execute(
                update(table).where(table.c.id.startswith(plain)).values(created_at="2001-01-01")
            )
    assert len(audit(installation.ledger, installation.artifacts).faults) == 2
    recent = outcomes(installation.ledger, days=7)
    assert (recent.totals.delegations, recent.by_connection[0].runs) == (4, 2)
    assert outcomes(installation.ledger, repository="/elsewhere").totals.delegations == 0


def test_a_change_that_was_moved_to_a_newer_base_still_counts_for_its_agent(shared_mesh):
    shared_mesh.configure(shared_mesh.agent(FIX))
    name = shared_mesh.run()["id"]
    commit_files(shared_mesh.repo, {"other.txt": ""})
    shared_mesh.cli("refresh", name)
    shared_mesh.cli("approve", name, "--subject", shared_mesh.wait_until_idle(name).subject)
    found = outcomes(shared_mesh.installation.ledger, repository=str(shared_mesh.repo.resolve()))
    assert len(shared_mesh.get(name).runs) == 2
    assert [(each.name, each.runs, each.accepted) for each in found.by_connection] == [("small", 1, 1)]


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\n=1"])
def test_a_cell_that_starts_like_a_formula_stays_text(cell):
    assert as_text(cell) == f"'{cell}"
