"""Finding the frame that each of a state's examples is in."""

import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from s3t.errors import S3TError, suggestion
from s3t.tracking.sampling import frame_at
from s3t.tracking.states import Example, State
from s3t.video import Clip

Examples = dict[int, Example]
"""One recording's examples, by their frames."""


def assign_examples(state: State, clips: Sequence[Clip], failed: Collection[str] = ()) -> dict[str, Examples]:
    """A state's examples by the hash of their recording. Those of the `failed` videos are left out.

    An example's time is on the clock of the whole recording, also where a clip is only a window of it.
    """
    assigned: dict[str, Examples] = {clip.recording.digest: {} for clip in clips}
    for example in state.examples:
        if example.video is None and len(assigned) + len(failed) > 1:
            raise S3TError(
                "With several videos, examples go in a states file and name their video, as in"
                " 'examples: [{video: a.mp4, time: 12, value: yes}]'."
            )
        named = [clip for clip in clips if example.video is None or _is_called(clip, example.video)]
        meant = {clip.recording.digest: clip.recording for clip in named}
        if not meant and any(Path(name).name == Path(example.video or name).name for name in failed):
            continue
        if len(meant) != 1:
            how_many = "more than one" if meant else "none"
            hint = suggestion(str(example.video), [clip.name for clip in clips])
            raise S3TError(f"The video '{example.video}' of an example is {how_many} of those given. {hint}")
        (recording,) = meant.values()
        if example.time > recording.duration:
            raise S3TError(
                f"{recording.name} lasts {recording.duration:g} s, so it has no example at {example.time:g} s."
            )
        earlier = assigned[recording.digest].setdefault(frame_at(recording, example.time), example)
        if earlier.value != example.value:
            raise S3TError(
                f"The examples {earlier.time:g}={earlier.value} and {example.time:g}={example.value} contradict each"
                f" other: they are the same frame of {recording.name}. Remove one."
            )
    return assigned


def _is_called(clip: Clip, name: str) -> bool:
    name = unicodedata.normalize("NFC", name.replace("\\", "/"))
    names = [each for own in (clip.name, clip.recording.name) for each in (own, Path(own).name)]
    return name in names or Path(name).resolve() == clip.path.resolve()
