"""What is checked before any model is downloaded."""

from s3t import log
from s3t.errors import S3TError, listing
from s3t.method.answers import scene_of
from s3t.processes import world_size
from s3t.stategen.scene import COMMENT
from s3t.training.settings import TrainSettings
from s3t.training.tracking import check_installed
from s3t.video import Clip, load_pool
from s3t.video.checking import duplicates, too_short


def check_launch(settings: TrainSettings) -> None:
    if settings.clips_per_step % (processes := world_size()):
        raise S3TError(
            f"clips_per_step is {settings.clips_per_step}, which {processes} processes can't share equally."
            f" Pass --set clips_per_step={processes} (or a multiple), or start fewer processes."
        )
    check_installed(settings)


def checked_clips(settings: TrainSettings) -> list[Clip]:
    check_launch(settings)
    clips = load_pool(settings.clips, settings)
    if short := too_short(clips, settings.student_frames):
        log.warning("These clips are too short for the teacher to see more than the student:%s", listing(short))
    if groups := duplicates(clips):
        log.warning("These clips are duplicates:%s", listing([" = ".join(group) for group in groups]))
    is_reworded = settings.probe or settings.subject or settings.method == "ledger"
    asks_about_balls = settings.probe_schedule in ("full-state", "alternating") and not is_reworded
    if asks_about_balls and any(clip.comment != COMMENT for clip in clips):
        log.warning(
            "This footage isn't StateGen's, but the probe still asks about colored balls."
            ' Reword it with --subject "cups", or write your own with --set probe="...".'
        )
    if settings.supervised:
        log.warning("This run is supervised: it reads the true state from StateGen's logs.")
        for clip in clips:
            scene_of(clip)
    return clips
