"""Checks of a run's launch and clips, which are made before any model is downloaded."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from s3t.messages import S3TError, listing, log
from s3t.method.base import Method
from s3t.method.registry import takes_questions
from s3t.processes import world_size
from s3t.training.settings import TrainSettings
from s3t.video import Clip, PoolSettings, load_pool
from s3t.video.checking import duplicates
from s3t.video.remembering import ClipIndex

LONGEST_WHOLE_CLIP = 600  # in seconds. Twelve frames of it are nearly a minute apart.


def check_launch(settings: TrainSettings) -> None:
    """Raise unless the processes can share a step equally, and the trackers are installed."""
    processes = world_size()
    if settings.clips_per_step % processes:
        raise S3TError(
            f"clips_per_step is {settings.clips_per_step}, which {processes} processes can't share equally."
            " To keep the recipe as it is, start one process for each run: `s3t study --workers N` gives each GPU its"
            f" own run or seed. --set clips_per_step={processes} shares one run, but shows it {processes} clips in each"
            " step, which is another experiment."
        )
    for tracker in settings.trackers:
        if find_spec(tracker) is None:
            raise S3TError(
                f"The tracker '{tracker}' isn't installed. Install the extra of that name, or `pip install {tracker}`."
            )


def check_lengths(clips: Sequence[Clip], settings: PoolSettings) -> None:
    """Refuse long recordings without a window, since a few frames can't follow the changes in one."""
    if settings.window is not None:
        return
    too_long = [clip for clip in clips if clip.duration > LONGEST_WHOLE_CLIP and "start" not in clip.whereabouts()]
    if too_long:
        lengths = [f"{clip.name}: {clip.duration / 60:.0f} min" for clip in too_long]
        raise S3TError(
            f"{len(too_long)} clips last over {LONGEST_WHOLE_CLIP // 60} minutes, and a few frames of one teach"
            " nothing. Pass --window 20 to cut them into clips of 20 seconds (in a study: --set window=20). A window"
            f" longer than a clip keeps it whole.{listing(lengths)}"
        )


def checked_clips(
    settings: TrainSettings, method: Method[Any], index: ClipIndex | None = None, *, checks_lengths: bool = True
) -> list[Clip]:
    """The clips that the method will train on, once they and the launch have passed every check."""
    check_launch(settings)
    pool = None if settings.clips is None else load_pool(settings.clips, settings, index)
    clips = method.choose_clips(pool)
    if checks_lengths and not method.takes_long_clips and not takes_questions({"method": settings.method}):
        check_lengths(clips, settings)
    if groups := duplicates(clips):
        log.warning("These clips are duplicates:%s", listing([" = ".join(group) for group in groups]))
    if settings.supervised:
        log.warning("This run is supervised: it reads labels.")
    return clips
