"""The dates and times that cameras write into the names of their files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

NO_DATE = datetime(1900, 1, 1)  # for names that have only a time of day

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_BREAK = r"[-_./ ]?"
# Frigate puts the camera's folder between the hour and the minute: 2024-03-09/21/porch/14.00.mp4.
_TIME = (
    r"(?P<hour>[0-2]?\d(?=[-.:])|[0-2]\d)(?:[-_.:h/]?|/(?P<camera>[^/]+)/)(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)"
    r"(?:\s?(?P<half>[ap]m)\b)?"
)
_THEN = r"(?:[^\d/]{0,4}|/(?:[^/]+/)??[^\d/]*)"  # from the date to the time
_PATTERNS = {
    "year first": rf"(?<!\d){_YEAR}{_BREAK}(?P<month>\d\d){_BREAK}(?P<day>\d\d){_THEN}{_TIME}",
    "day first": rf"(?<!\d)(?P<day>\d\d?)[-_.](?P<month>\d\d?)[-_.]{_YEAR}(?:{_THEN}{_TIME})?",
    "month first": rf"(?<!\d)(?P<month>\d\d?)[-_.](?P<day>\d\d?)[-_.]{_YEAR}(?:{_THEN}{_TIME})?",
    "Unix time": r"(?<!\d)(?P<unix>1[3-9]\d{8})(?:\.?(?P<millisecond>\d{3}))?(?!\d)",
    "time alone": r"(?<![\d.:-])(?P<hour>[0-2]\d)[-.:](?P<minute>[0-5]\d)[-.:](?P<second>[0-5]\d)(?![-.:]?\d)",
}


class NamedTimes(NamedTuple):
    """What some paths say about when their files began."""

    times: list[datetime]
    rests: list[str]
    """Each path without its time, which tells one camera's files from another's."""
    is_ambiguous: bool
    """Whether the day and the month could be the other way round. The reading with the shorter span is given."""


def times_in(paths: Sequence[str]) -> NamedTimes | None:
    """The time in each path, if all of them have one that is written in the same way, and not all the same."""
    readings = {}
    for name, pattern in _PATTERNS.items():
        compiled = re.compile(pattern, re.IGNORECASE)
        with suppress(ValueError):
            parsed = [_parse(path, compiled) for path in paths]
            if len({time for time, _ in parsed}) > 1 or len(paths) == 1:
                readings[name] = [time for time, _ in parsed], [rest for _, rest in parsed]
    if not readings:
        return None
    if "year first" not in readings and {"day first", "month first"} <= readings.keys():
        both = [readings["day first"], readings["month first"]]
        return NamedTimes(*min(both, key=lambda each: max(each[0]) - min(each[0])), is_ambiguous=both[0] != both[1])
    return NamedTimes(*next(iter(readings.values())), is_ambiguous=False)


def _parse(path: str, pattern: re.Pattern[str]) -> tuple[datetime, str]:
    """Split a path into its time and the rest. The file's name wins, since a folder may bear an export's date."""
    match = pattern.search(path, path.rfind("/") + 1) or pattern.search(path)
    if match is None:
        raise ValueError(path)
    found = {key: value for key, value in match.groupdict().items() if value}
    numbers = {key: int(value) for key, value in found.items() if value.isdigit() and key != "camera"}
    if "unix" in numbers:
        seconds = numbers["unix"] + numbers.get("millisecond", 0) / 1000
        time = datetime.fromtimestamp(seconds, UTC)
    else:
        if "half" in found:
            numbers["hour"] = numbers["hour"] % 12 + 12 * (found["half"].lower() == "pm")
        time = NO_DATE.replace(**numbers)  # type: ignore[arg-type]
    return time, f"{path[: match.start()]}{re.sub(r'(?<![A-Za-z])[0-9]+', '', match[0])}{path[match.end() :]}"


def time_of_day(began: str, seconds: float) -> str:
    """The date and time so many seconds after `began`, both in ISO 8601."""
    time = datetime.fromisoformat(began) + timedelta(seconds=round(seconds, 3))
    return time.isoformat(" ", "milliseconds").removeprefix(f"{NO_DATE.date()} ")
