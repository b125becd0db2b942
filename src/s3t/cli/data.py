"""Commands about clips and the cache."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import s3t
from s3t.cli import common
from s3t.cli.common import columns_from, say, say_json, say_table, settings_from
from s3t.messages import choose


def generate(
    out: Annotated[Path, Argument(metavar="OUT", help="Write clips/, logs/ and questions.json into this folder.")],
    seeds: Annotated[str, Option(help="Generate one clip for each of these seeds, such as 1,5,10-12.")] = "0-299",
    preset: Annotated[str, Option(help="Choose the scene: default, easy, sizes, texture, lamp or balls.")] = "default",
    workers: Annotated[int | None, Option(min=1, help="Use this many workers, not one for each core.")] = None,
    assignments: common.Set = None,
) -> None:
    """Generate the paper's synthetic StateGen clips, with questions."""
    folder = s3t.generate(out, seeds, preset=preset, settings=settings_from(assignments), workers=workers)
    clips = folder / "clips"
    say(f"Clips: {clips} ({len(list(clips.glob('*.mp4')))} in all)", f"Questions: {folder / 'questions.json'}")


def check(
    clips: Annotated[str, Argument(metavar="CLIPS", help=common.CLIPS_HELP)],
    as_json: common.AsJson = False,
    sheet: Annotated[Path | None, Option(metavar="PNG", help="Draw the student's and teacher's frames here.")] = None,
    fps: common.Fps = None,
    window: common.Window = None,
    column: common.Column = None,
    student_frames: Annotated[int, Option(help="Assume that the student sees this many frames.")] = 12,
    teacher_frames: Annotated[int, Option(help="Assume that the teacher sees this many frames.")] = 24,
) -> None:
    """Describe your clips, and exit with 2 if any is unusable."""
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
    clear: Annotated[bool, Option("--clear", help="Empty the cache, as `s3t cache clear` does.")] = False,
) -> None:
    """Show the size of the feature cache, or empty it.

    The environment variable S3T_CACHE_DIR sets the cache's folder, and S3T_CACHE_GB limits its size.
    """
    from s3t.storage.cache import Cache

    action_clears = choose("action", action, {"show": False, "clear": True})
    stored = Cache()
    if clear or action_clears:
        stored.clear()
    entries, size = stored.usage()
    say(f"{stored.folder}: {entries} entries, {size / 1e9:.3f} GB of at most {stored.cap / 1e9:g} GB")
