"""Times as people write them."""

import math
import re
from contextlib import suppress

TIME = r"\d+(?::[0-5]?\d){0,2}(?:[.,]\d+)?"
TWO_TIMES = re.compile(rf"[\[(]*'?({TIME})s?'?\s*(?:-+>?|–|to|[,;]|\s)\s*'?({TIME})s?'?[\])]*")


def seconds(written: object) -> float:
    """Parse seconds or [H:]MM:SS, with a decimal point or comma."""
    text = str(written).strip()
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    match = re.fullmatch(rf"({TIME})\s*(?:s|sec|seconds?)?", text)
    if not match:
        raise ValueError(f"'{text}' is not a time. Write seconds, as in 12.5, or a clock time, as in 1:05 or 0:01:05")
    parts = reversed(match[1].replace(",", ".").split(":"))  # seconds, minutes, hours
    return round(sum(float(part) * 60.0**power for power, part in enumerate(parts)), 9)


def clock_time(time: float, decimals: int = 1) -> str:
    """Format a time as [H:]MM:SS, which `seconds` reads back."""
    minutes, rest = divmod(round(time, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    width = 2 + (decimals + 1 if decimals else 0)
    before_seconds = f"{hours}:{minutes:02d}" if hours else str(minutes)
    return f"{before_seconds}:{rest:0{width}.{decimals}f}"


def window(start: float | None, end: float | None) -> tuple[float, float]:
    """A missing start is 0, and a missing end is infinity."""
    start = start or 0.0
    end = math.inf if end is None else end
    if start >= end:
        raise ValueError(f"the start ({start:g}) must come before the end ({end:g})")
    return start, end
