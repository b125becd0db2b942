"""Timelines as WebVTT, which a player shows over the footage."""

import html
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from s3t.storage.files import remove, staged
from s3t.storage.hashes import digest
from s3t.tracking.states import UNKNOWN

MAX_NAME_BYTES = 200


class Cue(NamedTuple):
    start: float
    end: float
    text: str


class Subtitled(NamedTuple):
    """One file to play, with the cues of each of its states on the recording's clock."""

    states: Sequence[Sequence[Cue]]
    start: float = 0
    end: float = float("inf")


def cue_of(state: str, row: Mapping[str, str]) -> Cue:
    """The cue for a row of `segments.csv`."""
    value, guess = (row[key].removeprefix("'") for key in ("value", "guess"))
    is_a_guess = value == UNKNOWN and guess and float(row["confidence"]) > 0
    return Cue(float(row["start"]), float(row["end"]), f"{state}: {value}{f' (guess: {guess})' if is_a_guess else ''}")


def write_subtitles(folder: Path, videos: Mapping[str, Subtitled]) -> None:
    """Write a file for each video, named as it is. Files that are up to date stay, and those of no video go."""
    stems = {video: _stem(video) for video in videos}
    counts = Counter(stem.casefold() for stem in stems.values())
    written = set()
    for video, subtitled in videos.items():
        stem = stems[video] if counts[stems[video].casefold()] == 1 else f"{stems[video]}.{digest(video)[:6]}"
        path = folder / f"{stem}.vtt"
        data = "\n\n".join(["WEBVTT", *_blocks(subtitled)]).encode(errors="backslashreplace") + b"\n"
        if not path.exists() or path.read_bytes() != data:
            with staged(path, durable=False) as draft:
                draft.write_bytes(data)
        written.add(path)
    for path in set(folder.glob("*.vtt")) - written:
        remove(path)


def _stem(video: str) -> str:
    plain = re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", re.sub(r"\.[A-Za-z]\w{1,3}$", "", video)).lstrip("._")
    return plain.encode(errors="replace")[-MAX_NAME_BYTES:].decode(errors="ignore") or "video"


def _blocks(subtitled: Subtitled) -> Iterator[str]:
    states, start, end = subtitled
    cues: list[Cue] = []
    for own in states:
        cues += own[
            bisect_right(own, start, key=lambda cue: cue.end) : bisect_left(own, end, key=lambda cue: cue.start)
        ]
    for cue in sorted(cues, key=lambda cue: max(cue.start, start)):
        times = _timestamp(max(cue.start, start) - start), _timestamp(min(cue.end, end) - start)
        yield f"{' --> '.join(times)}\n{html.escape(' '.join(cue.text.split()), quote=False)}"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
