"""Commands about clips and the cache."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import s3t
from s3t.cli.common import (
    AsJson,
    Clips,
    Column,
    Fps,
    Set,
    Window,
    columns_from,
    say,
    say_json,
    say_table,
    settings_from,
)
from s3t.messages import choose


def generate(
    out: Annotated[Path, Argument(metavar="OUT", help="The folder for clips/, logs/ and questions.json.")],
    seeds: Annotated[str, Option(help="Such as 0-299 or 1,5,10-12.")] = "0-299",
    preset: Annotated[str, Option(help="default, easy, sizes, texture; or a clear scene: lamp, balls.")] = "default",
    workers: Annotated[int | None, Option(min=1, help="By default, one for each core.")] = None,
    assignments: Set = None,
) -> None:
    """Write StateGen clips, their logs and questions."""
    folder = s3t.generate(out, seeds, preset=preset, settings=settings_from(assignments), workers=workers)
    say(f"Clips: {folder / 'clips'}", f"Questions: {folder / 'questions.json'}")


def check(
    clips: Clips,
    as_json: AsJson = False,
    sheet: Annotated[Path | None, Option(help="Draw both views of the first clips into this PNG.")] = None,
    fps: Fps = None,
    window: Window = None,
    column: Column = None,
    student_frames: int = 12,
    teacher_frames: int = 24,
) -> None:
    """Describe clips, and find unusable ones.

    Exits with 2 if any is unusable.
    """
    found = s3t.check(
        clips,
        fps=fps,
        window=window,
        sheet=sheet,
        student_frames=student_frames,
        teacher_frames=teacher_frames,
        columns=columns_from(column),
    )
    if as_json:
        say_json(asdict(found))
    else:
        say_table(["Clip", "Frames", "Seconds", "Width", "Height"], map(astuple, found.clips))
        say(*(f"Duplicates: {' = '.join(group)}" for group in found.duplicates))
        say(*(f"Too short for the teacher to see more than the student: {name}" for name in found.too_short))
        say(*(f"Unusable: {name}: {cause}" for name, cause in found.unusable.items()))
        say(f"{len(found.clips)} usable, {len(found.unusable)} unusable.")
        if sheet and found.clips:
            say(f"Contact sheet: {sheet}")
    if found.unusable:
        raise Exit(2)


def cache(
    action: Annotated[str, Argument(metavar="[show|clear]", show_default=False)] = "show",
    clear: Annotated[bool, Option("--clear", help="The same as `s3t cache clear`.")] = False,
) -> None:
    """Show the feature cache, or empty it.

    S3T_CACHE_DIR moves it, and S3T_CACHE_GB caps it.
    """
    from s3t.storage.cache import cache_usage

    action_clears = choose("action", action, {"show": False, "clear": True})
    usage = cache_usage(clear=clear or action_clears)
    say(f"{usage.folder}: {usage.entries} entries, {usage.bytes / 1e9:.3f} GB of at most {usage.cap_bytes / 1e9:g} GB")
