"""Text from users and agents, made safe to show."""

import re

# Control characters other than tab and newline, bidirectional overrides and lone surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Replace each character that a terminal would interpret with its escape sequence."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 200) -> str:
    line = escape_controls(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def dollars(amount: float) -> str:
    """Format an amount of money. A small positive amount never rounds to zero."""
    return f"${max(amount, 0.001):.3f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length or seconds == length:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.0f}s"
