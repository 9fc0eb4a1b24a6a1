from __future__ import annotations

import pytest

from humanize import metric


@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize(
    "value, expected",
    [
        (999.9, "1.00 kV"),
        (999_999, "1.00 MV"),
        (999.51, "1.00 kV"),
        (999_600_000, "1.00 GV"),
        (9.997e14, "1.00 PV"),
        (9.999e29, "1.00 QV"),
        (0.9999, "1.00 V"),
        (9.996e-4, "1.00 mV"),
        (9.999e-7, "1.00 μV"),
        (9.999e-28, "1.00 rV"),
    ],
)
def test_rounding_to_1000_moves_to_next_prefix(sign, value, expected) -> None:
    assert metric(-value if sign else value, "V") == sign + expected


@pytest.mark.parametrize(
    "value, unit, precision, expected",
    [
        (999.9, "W", 1, "1 kW"),
        (999.9, "W", 2, "1.0 kW"),
        (999.96, "W", 4, "1.000 kW"),
        (999_999, "Hz", 5, "1.0000 MHz"),
        (999.9, "", 3, "1.00 k"),
        (0.9999, "", 3, "1.00"),
        (999.9, "°", 3, "1.00k°"),
    ],
)
def test_result_is_that_of_the_round_value(value, unit, precision, expected) -> None:
    assert metric(value, unit, precision) == expected


@pytest.mark.parametrize(
    "value, precision, expected",
    [
        (999.49, 3, "999 V"),
        (-999.49, 3, "-999 V"),
        (999_499, 3, "999 kV"),
        (0.9994, 3, "999 mV"),
        (999.9, 4, "999.9 V"),
        (999_999, 6, "999.999 kV"),
        (1000, 3, "1.00 kV"),
        (12_345, 3, "12.3 kV"),
        (0, 3, "0.00 V"),
        (1e40, 3, "1.00 x 10⁴⁰V"),
    ],
)
def test_guard_values_not_rounded_to_1000(value, precision, expected) -> None:
    assert metric(value, "V", precision) == expected


@pytest.mark.parametrize("value", [9.999e32, -9.999e32])
def test_guard_no_prefix_after_the_largest(value) -> None:
    allowed = (metric(1e33, "V"), "1000 QV")
    assert metric(value, "V") in [("-" if value < 0 else "") + s for s in allowed]
