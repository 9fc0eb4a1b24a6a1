from __future__ import annotations

import pytest

from humanize import naturalsize

signs = pytest.mark.parametrize("sign", [1, -1])


def signed(sign: int, text: str) -> str:
    return text if sign > 0 else "-" + text


@signs
@pytest.mark.parametrize(
    "value, expected",
    [
        (999_999, "1.0 MB"),
        (999_951, "1.0 MB"),
        (999_999.5, "1.0 MB"),
        (999_960_000, "1.0 GB"),
        (10**12 - 1, "1.0 TB"),
        (99_999 * 10**25, "1.0 QB"),
    ],
)
def test_decimal_size_moves_to_larger_unit(sign, value, expected) -> None:
    assert naturalsize(sign * value) == signed(sign, expected)


NEAR_1024 = [(2**20 - 1, "M"), (2**20 - 51, "M"), (2**30 - 999, "G"), (2**40 - 1, "T")]


@signs
@pytest.mark.parametrize("value, unit", NEAR_1024)
def test_binary_size_moves_to_larger_unit(sign, value, unit) -> None:
    assert naturalsize(sign * value, binary=True) == signed(sign, f"1.0 {unit}iB")


@signs
@pytest.mark.parametrize("value, unit", NEAR_1024)
def test_gnu_size_moves_to_larger_unit(sign, value, unit) -> None:
    assert naturalsize(sign * value, gnu=True) == signed(sign, f"1.0{unit}")


@pytest.mark.parametrize(
    "value, options, expected",
    [
        (999_501, {"format": "%.0f"}, "1 MB"),
        ("999996", {"format": "%.2f"}, "1.00 MB"),
        (2**20 - 500, {"format": "%.0f", "binary": True}, "1 MiB"),
        (2**30 - 1, {"format": "%.3f", "gnu": True}, "1.000G"),
    ],
)
def test_rounding_of_the_given_format_decides(value, options, expected) -> None:
    assert naturalsize(value, **options) == expected


@pytest.mark.parametrize(
    "value, options, expected",
    [
        (999, {}, "999 Bytes"),
        (1023, {"gnu": True}, "1023B"),
        (999_949, {}, "999.9 kB"),
        (-999_949, {}, "-999.9 kB"),
        (10**6, {}, "1.0 MB"),
        (999_499, {"format": "%.0f"}, "999 kB"),
        (999_999, {"format": "%.3f"}, "999.999 kB"),
        (999_999, {"format": "%d"}, "999 kB"),
        (2**20 - 52, {"binary": True}, "1023.9 KiB"),
        (2**20 - 52, {"gnu": True}, "1023.9K"),
        (1000 * 1024, {"binary": True}, "1000.0 KiB"),
        (1000 * 1024, {"gnu": True}, "1000.0K"),
    ],
)
def test_guard_size_not_rounded_to_boundary(value, options, expected) -> None:
    assert naturalsize(value, **options) == expected


@pytest.mark.parametrize("value", [99_999 * 10**28, 10**33])
def test_guard_largest_unit_stays(value) -> None:
    assert naturalsize(value) == "1000.0 QB"


@pytest.mark.parametrize("format, expected", [("~%.1f", "~2.5 kB"), ("<b>%.2f</b>", "<b>2.50</b> kB")])
def test_guard_format_may_hold_text(format, expected) -> None:
    assert naturalsize(2500, format=format) == expected
