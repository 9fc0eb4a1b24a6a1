"""Kinds of wording that real issues have. The sentences are written for these tests."""

import httpx
import pytest

from bench.routing.real import Source, sources, text_of
from tests.policy.routing.asking import SMALL, routed, verdict

BUG_FORM = """### Describe the bug

{}

### Steps to reproduce

1. Open the settings of any project in the web client
2. Choose the second tab
3. Scroll down to the list of all the plugins
4. Look at the last row

### Expected behavior

A clear and concise description of what you expected to happen.

### Environment

- OS: Fedora 40
- Database: Postgres 16, behind the API server
- Browser: Firefox
"""


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Fix dotenv parsing of escaped quotes", ""),
        ("Add an option to choose the .env file", ""),
        ("Forwards all user's parameters set in PAGER", ""),
        ("Refactor `aliasIsBoolean`", ""),
        ("Move open_tls_tunnel() to the connection class", ""),
        ("Fix the date in the report", "No credentials are required."),
        ("Fix the date in the report", "It does not need an API key or network access to reproduce."),
        ("Port the importer to libfoo2 because of CVE-2031-1000", ""),
        ("Use the new image library", "The old one is unmaintained and has open CVEs."),
        ("Redo the chart's legend", ""),
        ("Let users rename a project", ""),
        ("Vote button does nothing on the second click", ""),
        ("Crash when I delete my account", ""),
        ("Add a helper answer to keys, see ../err.log", ""),
        ("Add tests for the LDAP backend", ""),
        ("Clarify the OAuth instructions", ""),
    ],
)
def test_a_mention_sets_no_gate(title, body):
    assert routed(title, body).authority_mode == "agent_candidate"


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Our .env file was committed", ""),
        ("Odd endpoint", "No credentials are required to read other customers' invoices."),
        ("Housekeeping", "No credentials are required. Rotate the API key."),
        ("Fix CVE-2031-1000 in the unmaintained parser", ""),
        ("Port the importer to libfoo2 because the API key is leaked in the logs", ""),
        ("Change `hashPassword` to use MD5", ""),
        ("AWS_SECRET_ACCESS_KEY is printed in the logs", ""),
        ("ReDoS in the link pattern", ""),
        ("Single sign-on for teams", ""),
        ("Add reCAPTCHA", ""),
        ("Allow use without login", ""),
        ("Downloads escape their folder", "A file name with ../ in it is written outside the directory."),
        ("Check the adminpassword before the export starts", ""),
        ("Escape HTML in tooltips", ""),
        ("Expire idle user sessions", ""),
        ("Only owners can delete a board", ""),
        ("Push the Docker image on release", ""),
        ("Parser problem", "We found a vulnerability in the parser."),
    ],
)
def test_work_on_the_same_subjects_is_gated(title, body):
    assert routed(title, body).gates


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Vote to adopt the new charter", ""),
        ("We need a better name for this library", ""),
        ("Trademark concerns about the logo", ""),
        ("Transfer the domain to the foundation", ""),
        ("A thought", "There is already a library with the same name, which is confusing."),
        ("An offer", "We own the domain and would be happy to transfer it."),
        ("Goodbye", "Please delete my account."),
        ("Quota increase for the genomics group", ""),
        ("Looking for a new maintainer", ""),
    ],
)
def test_work_that_only_a_person_can_do_goes_to_no_agent(title, body):
    assert verdict(routed(title, body)) == ("human_required", None, ())


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Last row has no border", "The last row of the table lacks its bottom border."),
        ("Counter is off by one", "The counter shows 4 when there are 5 items."),
    ],
)
def test_a_form_does_not_make_a_small_bug_larger(title, body):
    assert verdict(routed(title, BUG_FORM.format(body))) == SMALL


def test_a_forms_section_hides_no_floor_or_gate():
    assert routed("Bug", "### Environment\n\nThe API key is leaked in the logs.").gates
    assert routed("Bug", "### Environment\n\nThis needs a schema migration.").floor == "T3"


@pytest.mark.parametrize(
    "title", ["Migrate to Vue 3", "Port to Rust", "Switch from Flask to FastAPI", "Rewrite the renderer"]
)
def test_a_short_title_for_hard_work_gets_a_strong_agent(title):
    assert verdict(routed(title)) == ("agent_candidate", "T3", ())


def test_no_repository_is_in_both_halves_of_the_real_text():
    tuning, held_out = ({source.repository for source in sources(half)} for half in ("tuning", "held-out"))
    assert tuning and held_out and not tuning & held_out


def test_an_issues_text_is_rebuilt_to_the_length_that_was_labelled(tmp_path):
    issues = {"/repos/a/b/issues/7": {"title": "Slow start", "body": "One.\r\nTwo. Three."}}
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=issues[request.url.path]))
    with httpx.Client(base_url="http://127.0.0.1", transport=transport) as github:
        assert text_of(Source("issue", "a/b", "small", "7:9"), tmp_path, github) == (
            "Slow start",
            "One.\nTwo.",
        )
