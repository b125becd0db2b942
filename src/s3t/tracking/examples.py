"""Finding the frame that each of a state's examples is in."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from s3t.messages import S3TError, suggestion
from s3t.storage.hashes import digest
from s3t.tracking.sampling import frame_at
from s3t.tracking.states import Example, State
from s3t.video import Clip
from s3t.video.joining import Joined

ExamplesByFrame = dict[int, Example]


def assign_examples(
    state: State, clips: Sequence[Clip], failed: Collection[str] = (), earlier: Collection[str] = ()
) -> dict[str, ExamplesByFrame]:
    """Group a state's examples by their recording's hash, leaving out those of `failed` or `earlier` videos.

    An example's time is on the clock of the whole recording, also where a clip is only a window of it.
    """
    assigned: dict[str, ExamplesByFrame] = {clip.recording.digest: {} for clip in clips}
    for example in state.examples:
        if example.video is None and len(assigned) + (0 if isinstance(clips[0], Joined) else len(failed)) > 1:
            raise S3TError(
                "With several videos, examples go in a states file and name their video, as in"
                " 'examples: [{video: a.mp4, time: 12, value: yes}]'."
            )
        meant = {
            clip.recording.digest: (clip.recording, start) for clip in clips for start in _starts(clip, example.video)
        }
        if not meant and any(Path(name).name == Path(example.video or name).name for name in (*failed, *earlier)):
            continue
        if len(meant) != 1:
            how_many = "more than one" if meant else "none"
            hint = suggestion(str(example.video), [clip.name for clip in clips])
            raise S3TError(f"The video '{example.video}' of an example is {how_many} of those given. {hint}")
        ((recording, start),) = meant.values()
        example = replace(example, time=start + example.time)
        if example.time > recording.duration:
            raise S3TError(
                f"{recording.name} lasts {recording.duration:g} s, so it has no example at {example.time:g} s."
            )
        other = assigned[recording.digest].setdefault(frame_at(recording, example.time), example)
        if other.value != example.value:
            raise S3TError(
                f"The examples {other.time:g}={other.value} and {example.time:g}={example.value} contradict each"
                f" other: they are the same frame of {recording.name}. Remove one."
            )
    return assigned


def states_digest(states: Sequence[State], clips: Sequence[Clip]) -> str:
    """Hash all that the states say about these clips. The paths of the states file and the videos don't count."""
    parts = []
    for state in states:
        by_recording = assign_examples(state, clips).items()
        examples = sorted((video, frame, each.value) for video, own in by_recording for frame, each in own.items())
        parts.append((state.name, state.prompts, state.values, state.zone.crop, state.zone.ignore, examples))
    return digest(parts)[:16]


def _starts(clip: Clip, name: str | None) -> list[float]:
    """When the video of this name starts in the clip's recording. The list is empty if it is no part of that."""
    if name is None or _is_called(name, clip.path, clip.name, clip.recording.name):
        return [0]
    pieces = clip.pieces if isinstance(clip, Joined) else []
    starts = [piece.start for piece in pieces if _is_called(name, Path(piece.path), piece.name)]
    if len(starts) > 1:
        raise S3TError(f"The video '{name}' of an example is more than one of those given. Write its path.")
    return starts


def _is_called(name: str, path: Path, *names: str) -> bool:
    name = unicodedata.normalize("NFC", name.replace("\\", "/"))
    return any(name in (own, Path(own).name) for own in names) or Path(name).resolve() == path.resolve()
