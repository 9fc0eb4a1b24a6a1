from __future__ import annotations

from decimal import Decimal
from fractions import Fraction

import pytest

from humanize import fractional


@pytest.mark.parametrize(
    "value, expected",
    [
        (-1.3, "-1 3/10"),
        (-1.001, "-1 1/1000"),
        (-1.999, "-1 999/1000"),
        (-2.5, "-2 1/2"),
        (-4 / 3, "-1 1/3"),
        (-1234.75, "-1234 3/4"),
        ("-8.9", "-8 9/10"),
        (Decimal("-3.125"), "-3 1/8"),
        (Fraction(-22, 7), "-3 1/7"),
    ],
)
def test_negative_mixed_number_has_one_sign_in_front(value, expected) -> None:
    assert fractional(value) == expected


@pytest.mark.parametrize(
    "value, expected",
    [(-0.5, "-1/2"), (-0.999, "-999/1000"), (-1 / 3, "-1/3"), ("-0.25", "-1/4")],
)
def test_guard_negative_proper_fraction_keeps_its_sign(value, expected) -> None:
    assert fractional(value) == expected


@pytest.mark.parametrize(
    "value, expected",
    [
        (-1, "-1"),
        (-7.0, "-7"),
        (-2.00001, "-2"),
        (3, "3"),
        (0.25, "1/4"),
        (1.3, "1 3/10"),
        (float("-inf"), "-Inf"),
        (float("nan"), "NaN"),
        ("-ten", "-ten"),
        (None, "None"),
    ],
)
def test_guard_other_values_are_unchanged(value, expected) -> None:
    assert fractional(value) == expected
