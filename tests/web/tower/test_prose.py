import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.web.tower.prose import prose, quoted


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "to take it all the same, add --override REASON",
            "to take it all the same, use “Approve unverified”",
        ),
        ("open it with `idkmesh approve x-1 --gate`", "open it with “Open the gate”"),
        ("use `idkmesh answer x TEXT` or `idkmesh cancel x`", "use “Send answer” or “Cancel”"),
        ("then retry with --refresh-policy.", "then use “Refresh the policy”."),
        ("x has no candidate. See `idkmesh show x`.", "x has no candidate."),
        ("Make room with `idkmesh gc`.", "Make room with <code>idkmesh gc</code>."),
    ],
)
def test_advice_names_the_pages_own_buttons(message, shown):
    assert prose(message) == shown


def test_a_question_that_begins_with_a_fence_or_leaves_it_open_shows_no_backticks():
    assert (
        quoted("The agent asks: ```py\na = `b`\n```") == 'The agent asks:<code class="block">a = `b`</code>'
    )
    assert quoted("See\n```\n<b>") == 'See<code class="block">&lt;b&gt;</code>'


@given(st.text('`<>&"\n 1', max_size=30))
def test_quoted_words_stay_text(text):
    markup = re.sub(r'<code( class="block")?>|</code>', "", quoted(text))
    assert "<" not in markup and set(html.unescape(markup)) <= set(text)
