"""Finding the clip that each of a state's examples is in."""

import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from s3t.errors import S3TError, suggestion
from s3t.timeline.states import Example, State
from s3t.timeline.teacher import Examples
from s3t.video import Clip


def assign_examples(state: State, clips: Sequence[Clip], failed: Collection[str] = ()) -> dict[str, list[Example]]:
    """A state's examples by the name of their clip. Those of the `failed` videos are left out."""
    by_clip: dict[str, list[Example]] = {clip.name: [] for clip in clips}
    for example in state.examples:
        if example.video is None and len(clips) + len(failed) > 1:
            raise S3TError(
                "With several videos, examples go in a states file and name their video, as in"
                " 'examples: [{video: a.mp4, time: 12, value: yes}]'."
            )
        meant = [clip for clip in clips if example.video is None or _is_called(clip, example.video)]
        if not meant and any(Path(name).name == Path(example.video or name).name for name in failed):
            continue
        if len(meant) != 1:
            how_many = "more than one" if meant else "none"
            hint = suggestion(str(example.video), by_clip)
            raise S3TError(f"The video '{example.video}' of an example is {how_many} of those given. {hint}")
        (clip,) = meant
        if example.time > clip.duration:
            raise S3TError(f"{clip.name} lasts {clip.duration:g} s, so it has no example at {example.time:g} s.")
        by_clip[clip.name].append(example)
    return by_clip


def examples_by_clip(states: Sequence[State], clips: Sequence[Clip]) -> Examples:
    """An example names a recording and a time in it. It is read with the first of `clips` from that recording."""
    first_clips: dict[str, Clip] = {}
    for clip in clips:
        first_clips.setdefault(clip.recording.name, clip)
    recordings = [clip.recording for clip in first_clips.values()]
    return {
        state: {first_clips[name].name: own for name, own in assign_examples(state, recordings).items() if own}
        for state in states
    }


def _is_called(clip: Clip, name: str) -> bool:
    name = unicodedata.normalize("NFC", name.replace("\\", "/"))
    return name in (clip.name, Path(clip.name).name) or Path(name).resolve() == clip.path.resolve()
