"""Times as people write them."""

import math
import re
from contextlib import suppress

TIME = r"\d+(?::[0-5]?\d){0,2}(?:[.,]\d+)?"


def seconds(written: object) -> float:
    """Parse seconds or [H:]MM:SS, with a decimal point or comma."""
    text = str(written).strip()
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    if not (match := re.fullmatch(rf"({TIME})\s*(?:s|sec|seconds?)?", text)):
        raise ValueError(f"'{text}' is not a time. Write seconds, as in 12.5, or a clock time, as in 1:05 or 0:01:05")
    parts = reversed(match[1].replace(",", ".").split(":"))
    return round(sum(float(part) * 60.0**place for place, part in enumerate(parts)), 9)


def clock_time(time: float, decimals: int = 1) -> str:
    """Format a time as [H:]MM:SS, which `seconds` reads back."""
    minutes, rest = divmod(round(time, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    width = 2 + (decimals + 1 if decimals else 0)
    return (f"{hours}:{minutes:02d}" if hours else str(minutes)) + f":{rest:0{width}.{decimals}f}"


def window(start: object | None, end: object | None) -> tuple[float, float] | None:
    """In seconds. A missing end is infinity, and with neither there is no window."""
    if start is None and end is None:
        return None
    span = 0.0 if start is None else seconds(start), math.inf if end is None else seconds(end)
    if span[0] >= span[1]:
        raise ValueError(f"the start ({span[0]:g}) must come before the end ({span[1]:g})")
    return span
