"""The commit message that a run's words and its task give."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.codes import Action, Verdict
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.signed import Submission
from idkmesh.domain.work import work_from
from idkmesh.policy.commit_message import closed_by, message_for, written_by_agent
from idkmesh.policy.forge.text import closes
from idkmesh.presentation.evidence import evidence_of
from tests.support.lifecycle import DelegationDriver, bundle

TRAILER = "\n\nIdkmesh-Run: task-r1\n"


def dispatch_of(title):
    driver = DelegationDriver(title=title)
    driver.start()
    return driver.d.runs[0].dispatch


PLAIN, CLOSING = dispatch_of("Plural is wrong"), dispatch_of("Plural is wrong. Fixes #956")


@pytest.mark.parametrize(
    ("task", "phrases"),
    [
        ("Boxes\n\nFixes #956.", ["Fixes #956"]),
        (
            "Boxes\n\ncloses: acme/app#1, #2 and #3\nFixes #4, fixes #4",
            ["Closes acme/app#1, #2 and #3", "Fixes #4"],
        ),
        ("Resolves https://forge.example/a/b/-/issues/7", ["Resolves https://forge.example/a/b/-/issues/7"]),
        ("Like #12. This does not fix #13, and won't fully close #14", []),
        ("Print `Fixes #1`\n```\nFixes #2\n```\n> Fixes #3\n<!-- Fixes #4 -->\nprefixes #5", []),
    ],
)
def test_the_task_closes_only_what_its_author_says(task, phrases):
    assert list(closed_by(work_from(task))) == phrases


def test_the_text_of_an_issue_closes_nothing():
    source = PLAIN.source.model_copy(update={"hosted": Hosted(connection="forge", name="a/b")})
    assert closed_by(work_from("Fixes #1").model_copy(update={"source": source})) == ()


@pytest.mark.parametrize(
    ("closing_words", "committed", "message"),
    [
        ("```commit\nfix: add -es\n\nWhy.\n```\nI ran the tests.", "wip", "fix: add -es\n\nWhy."),
        ("Done:\r\n\r\n  ~~~commit\r\n  Add -es\r\n  ~~~", None, "Add -es"),
        ("All done.", "Add -es\n# Please enter a message\n", "Add -es"),
        ("Add -es after x\n\nWhy.", None, "Add -es after x\n\nWhy."),
        ("複数形の誤りを修正する", None, "複数形の誤りを修正する"),
        ("I fixed it, and the tests pass.", None, "Plural is wrong"),
        ("## Summary\n\nAdded -es", None, "Plural is wrong"),
        ("```commit\nSigned-off-by: Ann <ann@example.invalid>\n```", None, "Plural is wrong"),
        (None, None, "Plural is wrong"),
    ],
)
def test_the_agents_message_is_used_if_it_wrote_one(closing_words, committed, message):
    assert message_for(PLAIN, written_by_agent(closing_words, committed)) == message + TRAILER


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("Add -es", "Add -es\n\nFixes #956"),
        ("Add -es\n\nCloses #956", "Add -es\n\nCloses #956"),
        ("Add -es (fixes #1)\n\nClosing issue #2", "Add -es (refs #1)\n\nRefs issue #2\n\nFixes #956"),
        ("Add -es\n\nFixes #956, #95", "Add -es\n\nRefs #956, #95\n\nFixes #956"),
        ("Add -es\n\nFi\u200bxes other/repo#956", "Add -es\n\nRefs other/repo#956\n\nFixes #956"),
        ("fixup! Add -es [skip[ci skip] ci]\x1b\0", "Add -es\n\nFixes #956"),
        (
            "Add -es\nWhy.\n  co-authored-by : Ann\n\nRelease-As: 2.0\n\nBREAKING CHANGE: yes\n---\nIdkmesh-Run: x",
            "Add -es\n\nWhy.\n\nBREAKING CHANGE: yes\n\nFixes #956",
        ),
    ],
)
def test_the_agent_closes_no_other_issue_and_speaks_for_nobody(written, message):
    assert message_for(CLOSING, written) == message + TRAILER


PIECES = [
    "Fixes",
    "close",
    " ",
    "\n",
    "\n\n",
    "\r",
    "\u2028",
    "#7",
    "[skip ci]",
    "---",
    "\u200b",
    "fixup! ",
    ":",
]


@given(
    st.lists(st.sampled_from([*PIECES, "Signed-off-by: Ann", "Idkmesh-Run: x", "Words"]), max_size=12).map(
        "".join
    )
)
def test_no_words_close_an_issue_or_add_a_trailer(words):
    message = message_for(PLAIN, words)
    assert not closes(message, "a/b", 7)
    assert not any(line.lstrip().startswith("Signed-off-by") for line in message.splitlines())
    assert message.endswith(TRAILER) and message[0].strip()


def test_git_finds_only_our_trailer():
    message = message_for(PLAIN, "Add -es\n\nBug: 1\nReviewed-by: Ann\n---\nRest")
    found = subprocess.check_output(["git", "interpret-trailers", "--parse"], input=message, text=True)
    assert found == "Idkmesh-Run: task-r1\n"


def test_a_revision_with_no_message_keeps_the_earlier_one():
    earlier = message_for(CLOSING, "Add -es")
    revision = CLOSING.model_copy(update={"run": "task-r2", "earlier_message": earlier})
    assert message_for(revision) == earlier.replace("r1", "r2")
    assert message_for(revision, "Add -es and -ies").startswith("Add -es and -ies\n")


@pytest.mark.parametrize(("message", "claim"), [(f"Fix it{TRAILER}", "This is a guess."), ("By hand", None)])
def test_the_claim_leaves_out_the_commit_message_and_follows_a_moved_commit(message, claim):
    driver = DelegationDriver()
    driver.attempt(Verdict.PASSED)
    driver.d.runs[0].summary = "```commit\nFix it\n```\n\nThis is a guess."
    assert evidence_of(driver.d).claim == "This is a guess."

    driver.decide(Action.SUBMIT, submission=Submission(base="1" * 40, work=bundle("moved")))
    driver.discover()
    moved = driver.d.runs[1]
    moved.manifest = moved.manifest.model_copy(update={"message": message})
    assert evidence_of(driver.d).claim == claim
