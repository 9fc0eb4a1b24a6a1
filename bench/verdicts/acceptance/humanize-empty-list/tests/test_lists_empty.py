from __future__ import annotations

import pytest

import humanize


class Names(list):
    pass


@pytest.mark.parametrize(
    "items",
    [[], [n for n in (1, 3) if n % 2 == 0], (), Names()],
    ids=["literal", "filtered", "tuple", "subclass"],
)
def test_empty_list_gives_empty_string(items) -> None:
    assert humanize.natural_list(items) == ""


@pytest.mark.parametrize(
    "items, expected",
    [
        (["ash"], "ash"),
        ([0], "0"),
        ([None], "None"),
        ([""], ""),
        ([[]], "[]"),
        ([0, False], "0 and False"),
        (("ash", "elm"), "ash and elm"),
        (["ash", "elm", "oak"], "ash, elm and oak"),
        ([0, 1, 2, 3], "0, 1, 2 and 3"),
    ],
)
def test_guard_lists_with_items_are_unchanged(items, expected) -> None:
    assert humanize.natural_list(items) == expected
