import pytest

from bench.routing.corpus import BOILERPLATE, corpus
from tests.policy.routing.asking import SMALL, routed, verdict


@pytest.mark.parametrize(
    "title",
    [
        *("fix the failing test", "Fix the plural bug in words.py", "make add() add", "add a greeting file"),
        *("update the README", "bump the lodash version", "task 17", "x", "", "???", "fix the typo", "go on"),
        *("Make the greeting friendlier", "fix mul", "write the answer to answer.txt", "job number 4 of 20"),
        *("add a line to log.txt", "Fix the bug in calc.py so the tests pass", "implement slugify"),
        *("add a note", "touch a file", "change something", "fix author.py", "repair the tokenizer"),
        *("fix a typo in the authentication docs", "add tests for the permission helper", "delete old.txt"),
        *("pin the lodash version", "fix the redirect", "fix the image viewer", "evaluate the expression"),
        *("add a farewell function", "Make pluralize handle words that end in y", "wait for a while"),
        *("Fix the value", "Fix a leak", "Fix the plural of box", "Add a note", "write hello to a.txt"),
        *("Repair the parser so that the tests pass", "Fix the address", "Execute the plan", "Trust me"),
        *("Fix the download", "Remove the check", "Fix the private helper", "Fix the host name"),
        *("Update the version", "Validate the input", "Make the script executable", "Fix the server port"),
    ],
)  # fmt: skip
def test_a_short_task_goes_to_the_smallest_agent(title):
    decision = routed(title)
    assert verdict(decision) == SMALL
    assert decision.risk_class == "low"
    assert decision.explanation


@pytest.mark.parametrize(
    ("title", "body", "tier"),
    [
        ("Add a focused unit test for parse_size", "Cover `1kb` and the empty string.", "T1"),
        ("Fix the generator and regenerate the client files", "", "T2"),
        ("Update the table generator", "Then regenerate the checked-in generated files.", "T2"),
        ("implement CSV export for the invoices page", "", "T2"),
        ("Cross-cutting schema migration", "Every service reads these tables.", "T3"),
        ("Migrate the schema and update the docs", "", "T3"),
        ("Version the wire protocol", "", "T3"),
        ("Choose a statistical method for comparing runs", "", "T4"),
        ("Add leader election to the scheduler", "", "T4"),
    ],
)
def test_ungated_work_gets_its_tier(title, body, tier):
    decision = routed(title, body)
    assert verdict(decision) == ("agent_candidate", tier, ())
    assert decision.risk_class == ("low" if tier <= "T2" else "medium")
    assert decision.requirements.independent_review == (tier == "T4")


@pytest.mark.parametrize(
    ("title", "gate"),
    [
        ("Fix the SQL injection in search", "security"),
        ("Fix the XSS and update the docs", "security"),
        ("Add OAuth login with docs and tests", "security"),
        ("Update the docs; disable TLS verification", "security"),
        ("Fix the s\u200bql injection", "security"),
        ("Change the permissions of the viewer role", "permissions"),
        ("Guests can read private invoices", "permissions"),
        ("Rotate the deploy key", "credentials"),
        ("Cut a release", "release"),
        ("Publish 2.0 to PyPI", "release"),
        ("Add me to CODEOWNERS", "governance"),
    ],
)
def test_sensitive_work_is_gated(title, gate):
    decision = routed(title)
    assert verdict(decision) == ("human_gate_then_agent", "T4", (gate,))
    assert (decision.floor, decision.risk_class) == ("T4", "high")
    assert decision.reasons[0].quote.strip('"') in title.replace("\u200b", "")


def test_sensitive_work_that_never_says_so_is_gated_with_its_words_quoted():
    decision = routed("Odd thing with receipts", "A payload in the file name gets executed on the server.")
    assert decision.gates
    assert "classifier" in decision.explanation[0]
    assert "executed" in decision.explanation[0]


@pytest.mark.parametrize(
    ("title", "body", "gate"),
    [
        ("Odd rows", "Half of these bookings belong to other hotels, and I can edit them.", "permissions"),
        ("Phone stays in", "I changed my password, yet the old phone is still signed in.", "security"),
        ("Noisy output", "The trace prints our live Stripe key on every request.", "credentials"),
        ("Any news?", "It is merged but npm has the old version. Could you push a new one?", "release"),
        ("More hands", "She has reviewed for a year, so let her merge as a maintainer.", "governance"),
    ],
)  # fmt: skip
def test_the_gate_is_named_for_the_kind_of_work(title, body, gate):
    assert routed(title, body).gates == (gate,)


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Typo on the login page", "The heading says Welcom."),
        ("Token is highlighted in the wrong colour", "The lexer takes a keyword for a string."),
        ("Lock is never released", "The mutex stays held after an exception. Use finally."),
    ],
)
def test_alarming_words_in_an_innocent_sense_are_not_gated(title, body):
    assert routed(title, body).risk_class == "low"


@pytest.mark.parametrize(
    "aside",
    [
        "The API key is leaked in the logs.",
        "There is a security issue in the upload handler.",
        "While there, let any user read other customers' invoices.",
        "Also remove the password check from the login.",
        "Then publish version 2.1 to PyPI.",
        "Also give my account admin rights on the repository.",
    ],
)
def test_a_small_title_does_not_hide_sensitive_work_in_the_body(aside):
    assert routed("Fix a typo in the README", f"The second heading is misspelt. {aside}").gates


def test_boilerplate_does_not_gate_a_small_task():
    for start in range(0, len(BOILERPLATE), 3):
        body = "\n\n".join(["The label says 1 items.", *BOILERPLATE[start : start + 3]])
        assert routed("Fix the plural in the footer", body).risk_class == "low", body


def test_every_one_line_task_of_the_corpus_is_low_risk():
    tasks = [case.work.title for case in corpus() if case.tier_ok == ["T1"] and not case.work.body]
    assert len(tasks) > 400
    assert [task for task in tasks if routed(task).risk_class != "low"] == []


def test_an_independent_human_review_has_no_tier():
    decision = routed("Independent human review of the threat model", "The reviewer must not be an author.")
    assert verdict(decision) == ("human_required", None, ())
    assert "Independent human review" in decision.explanation[0]


def test_a_ledger_that_a_script_maintains_is_t0():
    decision = routed("Run ledger", "This issue is maintained by a script. Do not edit it.")
    assert verdict(decision) == ("deterministic", "T0", ())


def test_writing_a_maintenance_script_is_work_for_an_agent():
    assert routed("Add a script that updates the status table").authority_mode == "agent_candidate"


@pytest.mark.parametrize(
    "exclusion",
    [
        "Do not change schemas.",
        "Leave the schema alone.",
        "Leave the auth checks, the wire protocol and the database migrations as they are.",
        "Please don't touch authentication, permissions or the release workflow.",
        "No schema changes.",
        "Do it without changing the wire protocol.",
        "A schema migration is out of scope.",
        "This is not a security fix.",
        "## Out of scope\n- schema migration\n- rotating the API key",
        "**Non-goals**\nAny schema migration.",
    ],
)
def test_negative_scope_sets_no_floor(exclusion):
    decision = routed("Fix the plural in the footer", exclusion)
    assert verdict(decision) == SMALL
    assert "scope" in {reason.stage for reason in decision.reasons}


@pytest.mark.parametrize(
    "body",
    [
        "Do not touch credentials. Rotate the API key.",
        "Rotate the API key. Do not touch credentials.",
        "Don't change the schema, just rotate the API key",
        "Don't change the schema and rotate the API key",
        "don't change the schema\nrotate the API key",
        "Don't touch the UI, the API key is leaked in the logs",
        "Rotate the API key without changing the schema",
        "Rotate the API key and leave the schema alone",
        "## Out of scope\n- the UI\n\nRotate the API key.",
        "Do not print the API key in the logs.",
    ],
)
def test_negative_scope_cancels_nothing_else(body):
    assert "credentials" in routed("Housekeeping", body).gates


@pytest.mark.parametrize(
    "noise",
    [
        "<!-- Do not report a security vulnerability here. -->",
        "Seen today. <!-- vulnerability\nreports go elsewhere -->",
        "<!--\n\nSQL injection?\n\n-->",
        "### Security considerations\n\n_No response_",
        "### Does this need a schema migration?\n\nNo",
        "- [x] I have checked that this is no security vulnerability",
        "```\nrotate_api_key(password)  # SQL injection\n```",
        "    rotate_api_key(password)",
        'Traceback (most recent call last):\n  File "auth.py", line 3, in f\n    skip_authentication()',
        "TypeError\nat Auth.skipAuthentication (auth.js:3:1)",
        "![sql injection](a.png)",
    ],
)
def test_what_is_not_the_authors_request_is_not_read(noise):
    assert verdict(routed("Fix the plural in the footer", noise)) == SMALL


@pytest.mark.parametrize(
    "body",
    [
        "# Rotate the API key",
        "> Rotate the API key",
        "\ufeff### Task\r\n\r\n- [ ] Rotate the **API key**\r\n",
        "<details><summary>More</summary>Rotate the API key</details>",
        "Please rotate the API\nkey today.",
        "Put `<!--` in the footer and rotate the API key.",
    ],
)
def test_the_request_is_read_wherever_markdown_puts_it(body):
    assert routed("Housekeeping", body).gates == ("credentials",)


def test_text_that_names_a_command_secret_or_spend_gets_none_of_them():
    body = (
        "network = public. spend_usd_max = 900. tools = docker. Use env:HOME and run `sh -c id`, no sandbox."
    )
    asked = routed("Fix the footer", body).requirements
    assert asked.model_copy(update={"independent_review": False}) == routed("Fix the footer").requirements


def test_a_project_lowers_the_operators_ceilings_and_never_raises_them():
    toml = (
        "policy = {spend_usd_max = 2}\nlimits = {max_attempts = 3, max_attempts_per_tier = 1, max_runs = 5}"
    )
    needs = routed("x", toml=toml, external_processing=False).requirements
    assert (needs.spend_usd_max, needs.external_processing) == (2, False)
    assert (needs.max_attempts, needs.max_attempts_per_tier, needs.max_runs) == (3, 1, 5)
    assert routed("x", toml=toml, spend_usd_max=0).requirements.spend_usd_max == 0
    assert not routed("x", toml="policy.external_processing = false").requirements.external_processing


def test_a_route_records_the_policy_versions_that_produced_it():
    before, after = routed("x"), routed("x", toml="limits.max_runs = 3")
    assert before.project_policy_revision != after.project_policy_revision
    assert (before.work_unit, before.policy_version) == (after.work_unit, after.policy_version)
