"""The text that idkmesh posts on a forge, and the text that it reads there."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.domain.codes import Role
from idkmesh.domain.errors import UsageError
from idkmesh.domain.forge_items import Comment
from idkmesh.domain.hosted import Actor
from idkmesh.domain.signed import Start
from idkmesh.policy.forge import commands, labels
from idkmesh.policy.forge.marker import Marker, status_among
from idkmesh.policy.forge.text import block, closing_nothing, span, visible
from idkmesh.presentation import forge_report
from idkmesh.store.home import Home
from idkmesh.store.keys import Identity, Keys
from tests.support.github_world import closed_by, prose

_PIECES = [
    *("@octo", "@org/team", "Fixes #12", "closes: octo/app#3", "resolved GH-4", "/idkmesh approve"),
    *("fix https://github.com/octo/app/issues/5", "<!-- idkmesh: end -->", "</details>", "![x](http://x)"),
    *("`", "```", "`" * 50, "~~~", "\n", "\r", "\n\n", "    ", " ", "\\", "\u202e", "\u2028", "\0"),
]
hostile = st.lists(st.sampled_from(_PIECES) | st.text(max_size=5)).map("".join)


@given(hostile, st.integers(1, 300))
def test_quoted_text_stays_code_and_can_mention_close_or_command_nothing(text, limit):
    for quoted in (f"- {span(text, limit)}", block(text, limit)):
        assert prose(f"before\n\n{quoted}\n\nafter").replace("**This is cut short.**", "").split() in (
            ["before", "after"],
            ["before", "This", "is", "cut", "short.", "after"],
        )
        assert not closed_by(quoted)
        assert not re.search(r"@\w|/idkmesh\s|<!--|\u202e", quoted)
        assert len(quoted) < limit + 80


@given(hostile)
def test_a_title_or_commit_message_closes_nothing(text):
    assert not closed_by(closing_nothing(text))


def test_a_reworded_title_reads_well_and_a_cut_is_marked():
    assert (
        closing_nothing("Fix #12; see #13 and fix the prefix #14")
        == "Fix issue #12; see #13 and fix the prefix #14"
    )
    assert "cut short" in block("x" * 101, 100)
    assert "cut short" in block("@a" * 40, 100)
    assert "cut short" not in block("x" * 99, 100)


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("a<!-- hidden\nlines -->b", "ab"),
        ("a\n<!-- never closed\nb", "a\n"),
        ("```html\n<!-- shown -->\n```\n<!-- hidden -->", "```html\n<!-- shown -->\n```\n"),
        ("Keep `<!-- this -->`.", "Keep `<!-- this -->`."),
        ("```a``` <!-- hidden -->", "```a``` "),
    ],
)
def test_what_markdown_hides_is_no_part_of_a_task(written, seen):
    assert visible(written) == seen


@pytest.mark.parametrize("piece", ["`", "<!--", "fix ", "fix a/", "```\n", "~", "fix http://"])
def test_the_longest_text_is_quick(piece):
    text, started = piece * (65_536 // len(piece)), time.process_time()
    assert block(closing_nothing(visible(text)), 65_536)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("body", "action", "options", "text"),
    [
        ("/idkmesh approve", "approve", {}, ""),
        ("\r\n /IDKMESH Approve \r\n\r\nThanks!", "approve", {}, ""),
        ("/idkmesh approve --gate --subject=abcdef", "open_gate", {"--gate": "", "--subject": "abcdef"}, ""),
        ('/idkmesh approve --override "It is flaky"', "approve", {"--override": ""}, "It is flaky"),
        ("/idkmesh revise Don't use --force.\nOr this.", "revise", {}, "Don't use --force.\nOr this."),
    ],
)
def test_commands(body, action, options, text):
    command = commands.parse(body)
    assert (command.action, command.options, command.text) == (action, options, text)


@pytest.mark.parametrize(
    "rest", ["", "merge", "approve once CI is green", "cancel --gate", "approve --subject"]
)
def test_an_unclear_command_is_refused(rest):
    with pytest.raises(UsageError):
        commands.parse(f"/idkmesh {rest}")


@pytest.mark.parametrize(
    "body", ["> /idkmesh approve", "Try /idkmesh approve", "/idkmeshy", "`/idkmesh run`"]
)
def test_a_comment_that_only_mentions_a_command_is_not_one(body):
    assert commands.verb_of(body) is None


@given(st.text() | hostile)
def test_a_marker_holds_any_refusal_and_counts_only_in_our_own_comment(refusal):
    marker = Marker(delegation="fix-1", refusal=refusal, label=7)
    theirs, ours = (
        Comment(id=1, user=by, body=f"{marker.line()}\n\nWords", created_at="", updated_at="")
        for by in ("stranger", "Mesh-Bot")
    )
    assert status_among([theirs, ours], "mesh-bot") == (ours, marker)
    assert marker.line().count("-->") == 1


def test_other_peoples_labels_and_text_are_kept():
    present = ["bug", "Model:T1-small", "model:training", "agent:jules-eligible", "jules"]
    assert labels.changes(present, ["model:t1-small", "route:ready"]) == (
        ["route:ready"],
        ["agent:jules-eligible"],
    )
    old, new = (f"<!-- idkmesh: evidence -->{words}<!-- idkmesh: end -->" for words in ("old", r"\1 new"))
    assert forge_report.with_section(f"Mine\n{old}\nAlso mine", new) == f"Mine\n{new}\nAlso mine"
    assert forge_report.with_section("Mine", new) == f"Mine\n\n{new}"


def test_only_the_forge_key_signs_for_a_forges_user(tmp_path):
    keys, actor = Keys(Home(tmp_path)), Actor(login="Octo", roles=(Role.REVIEWER,), act="github:comment:1")
    start = Start(delegation="fix-1", request=f"sha256:{'0' * 64}")
    relayed = keys.sign(actor, start)
    assert keys.signer(relayed, {}).name == "github:octo"
    assert keys.signer(keys.sign(actor.model_copy(update={"forge": "other"}), start), {}).name == "other:octo"
    assert keys.signer(keys.sign(Identity.OWNER, relayed.message), {}) is None
    assert keys.signer(keys.sign(Identity.FORGE, start), {}).roles == frozenset()
