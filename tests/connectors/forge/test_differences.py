"""What the shared code allows for forges that differ from GitHub."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.connectors.forge.replies import in_utc
from idkmesh.connectors.forge.rest import limited_until
from idkmesh.connectors.forge.settings import NESTED_REPOSITORY, ForgeSettings
from idkmesh.domain.hosted import Hosted
from idkmesh.domain.project import ChangePolicy
from idkmesh.policy.forge.text import block, closing_nothing

GITLAB = Hosted(connection="lab", name="a/b/c", forge="gitlab")


class Nested(ForgeSettings):
    name_pattern = NESTED_REPOSITORY

    @property
    def web_url(self):
        return self.base_url


def nested(**keys):
    return Nested(driver="gitlab", secret="env:UNUSED", base_url="http://127.0.0.1:1/lab", **keys)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://127.0.0.1:1/lab/Group/sub.group/app.git", "group/sub.group/app"),
        ("http://127.0.0.1:1/lab/group/sub/app/-/issues/3", "group/sub/app"),
        ("http://127.0.0.1:1/lab/group/app/-", "group/app"),
        ("git@127.0.0.1:group/sub/app.git", "group/sub/app"),
        ("ssh://git@127.0.0.1:2222/lab/app.git", "lab/app"),
        ("http://127.0.0.1:1/other/group/app", None),
        ("http://127.0.0.1:1/lab/../app", None),
    ],
)
def test_a_name_is_found_under_a_path_and_in_nested_groups(url, name):
    assert nested().name_in(url) == name


def test_configured_names_follow_the_forges_pattern():
    assert nested(repositories=["A/b/C"], fork="me/forks").repositories == ("a/b/c",)
    for keys in ({"repositories": ["a"]}, {"repositories": ["a/../b"]}, {"fork": "a b"}):
        with pytest.raises(ValueError):
            nested(**keys)


@given(
    st.lists(st.sampled_from(["/close", "/merge", "\n", "\r\n", "```", "x"])).map("".join), st.integers(1, 40)
)
def test_quoted_text_has_no_quick_action(text, limit):
    assert not re.search(r"^/\w", block(text, limit), re.M)


@pytest.mark.parametrize("words", ["Fix #1", "Fixing issue #1", "Implements: issues #1", "Closes a/b/c#1"])
def test_a_title_closes_nothing_on_gitlab(words):
    reworded = closing_nothing(words, GITLAB)
    assert re.fullmatch(r"\w+ the issue (a/b/c)?#1", reworded)
    assert closing_nothing(reworded, GITLAB) == reworded


@pytest.mark.parametrize(
    "reference",
    ["GL-1", "[issue:1]", "[work_item:a/b/1]", "http://lab/a/b/-/issues/incident/1", " " * 500 + "#1"],
    ids=range(5),
)
def test_no_form_of_reference_and_no_padding_closes_an_issue(reference):
    assert closing_nothing(f"Closes {reference}", GITLAB) == f"Closes the issue {reference}"
    assert closing_nothing(f"Closes {reference}") == f"Closes issue {reference}"
    assert "Closes " not in block(f"Closes {reference}", 1000)


def test_a_title_closes_and_reopens_nothing_on_gitea():
    assert closing_nothing("Reopens #1, closes !2") == "Reopens issue #1, closes issue !2"


def test_every_forges_ci_files_are_protected_by_default():
    assert {".gitea/workflows/**", ".forgejo/workflows/**", "/.gitlab-ci.yml"} < {
        *ChangePolicy().protected_paths
    }
    assert ChangePolicy(protected=("mine",)).protected_paths == ("mine",)


def test_times_and_waits():
    assert in_utc("2027-01-01T01:30:00.987+02:00") == "2026-12-31T23:30:00Z"
    waits = [
        {"retry-after": "5"},
        {"ratelimit-reset": "130"},
        {"ratelimit-reset": "9"},
        {"retry-after": "9" * 9},
    ]
    assert [limited_until(each, 100) for each in waits] == [105, 130, 160, 7300]
