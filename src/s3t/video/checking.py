"""`s3t check`: what a folder or a list of clips holds, and which of its files are unusable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from s3t.storage.files import StrPath
from s3t.tables.roles import Columns
from s3t.video.clip import Clip
from s3t.video.filmstrip import contact_sheet
from s3t.video.pool import PoolSettings, scan
from s3t.video.view import check_frame_count, uniform_view

CLIPS_ON_SHEET = 8


@dataclass(frozen=True)
class ClipFacts:
    """A clip as a player shows it. The duration is in seconds."""

    name: str
    frames: int
    duration: float
    width: int
    height: int


@dataclass(frozen=True)
class PoolReport:
    """What `check` found. `unusable` maps each bad clip's name to the cause."""

    clips: list[ClipFacts]
    unusable: dict[str, str]
    duplicates: list[list[str]]
    too_short: list[str]
    """Clips of which the student already sees every frame."""


def check(
    clips: StrPath,
    *,
    fps: float | None = None,
    window: float | None = None,
    student_frames: int = 12,
    teacher_frames: int = 24,
    sheet: StrPath | None = None,
    columns: Columns | None = None,
) -> PoolReport:
    """Describe some clips. `sheet` names a PNG in which to draw the student's and teacher's frames of the first few."""
    budgets = {"student": student_frames, "teacher": teacher_frames}
    for count in budgets.values():
        check_frame_count(count)
    pool = scan(clips, PoolSettings.build({"fps": fps, "window": window, "columns": columns or {}}))
    if sheet and pool.clips:
        rows = [
            (f"{clip.name}: {role}", uniform_view(clip, count))
            for clip in pool.clips[:CLIPS_ON_SHEET]
            for role, count in budgets.items()
        ]
        contact_sheet(rows, Path(sheet))
    return PoolReport(
        clips=[ClipFacts(clip.name, clip.num_frames, clip.duration, clip.width, clip.height) for clip in pool.clips],
        unusable=dict(pool.unusable),
        duplicates=duplicates(pool.clips),
        too_short=too_short(pool.clips, student_frames),
    )


def duplicates(clips: Sequence[Clip]) -> list[list[str]]:
    """The names in each group of clips with the same content."""
    names = defaultdict(list)
    for clip in clips:
        names[clip.digest].append(clip.name)
    return [group for group in names.values() if len(group) > 1]


def too_short(clips: Sequence[Clip], student_frames: int) -> list[str]:
    """The names of the clips that have no frame beyond the student's."""
    return [clip.name for clip in clips if clip.num_frames <= student_frames]
