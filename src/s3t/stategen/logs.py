"""The labels of a StateGen clip. In training, only what is marked as supervised may open them."""

from collections.abc import Sequence

from s3t.messages import S3TError
from s3t.stategen.scene import Scene, log_path, read_log
from s3t.storage.hashes import digest
from s3t.video import Clip


def scene_of(clip: Clip) -> Scene:
    """The scene that a whole StateGen clip shows, from the log beside it."""
    if not log_path(clip.path).exists():
        raise S3TError(f"{clip.name} has no StateGen log at {log_path(clip.path)}. Use a folder from `s3t generate`.")
    scene = read_log(log_path(clip.path))
    if scene.settings.frames != clip.num_frames:
        raise S3TError(f"{clip.name} is not the whole clip that its log describes. Use whole StateGen clips.")
    return scene


def logs_digest(clips: Sequence[Clip]) -> str:
    """A hash of these clips' scenes. It refuses a clip that has none."""
    return digest([scene_of(clip).model_dump() for clip in clips])[:16]
