"""The questions that the model is asked in training (App. I), and the event detector that uses them (App. G)."""

from collections.abc import Callable, Sequence
from statistics import median

from s3t.backbones.base import Backbone, Role
from s3t.method.distillation.settings import DistillationSettings, Turn
from s3t.method.divergences import jsd
from s3t.storage.hashes import digest
from s3t.video import Clip, View, uniform_grid

OPENING = (
    "This is a short video of colored balls moving on a background."
    " Some balls may be briefly hidden behind moving bars, and the camera may pan or zoom."
)
OPENING_FOR_SUBJECT = "This is a short video of {0}. Some {0} may be briefly hidden, and the camera may pan or zoom."
FULL_STATE = "List the colors of the {0} you can see and how many there are. Be concise (one short line)."
CHANGES = (
    "Do any of the {0} change color during the video? Answer with one word.",
    "How many different colors of {0} appear in the whole video? Answer with one number.",
    "Are any {0} added during the video? Answer with one word.",
    "Are any {0} removed during the video? Answer with one word.",
    "Do any of the {0} move to a different region during the video? Answer with one word.",
    "Which color is the most common among the {0}? Answer with one word.",
)


def _worded(request: str, subject: str | None) -> str:
    return f"{OPENING_FOR_SUBJECT.format(subject) if subject else OPENING} {request.format(subject or 'balls')}"


def state_probe(settings: DistillationSettings) -> str:
    """The user's own probe, or the paper's in the words of `subject`."""
    return settings.probe or _worded(FULL_STATE, settings.subject)


def full_state(turn: Turn) -> str:
    return state_probe(turn.settings)


def alternating(turn: Turn) -> str:
    """The full-state probe on odd steps; on even ones, the change question that the clip's name picks."""
    if turn.step % 2:
        return full_state(turn)
    questions = turn.settings.change_probes or [_worded(change, turn.settings.subject) for change in CHANGES]
    return questions[int(digest(turn.clip.name), 16) % len(questions)]


PROBE_SCHEDULES: dict[str, Callable[[Turn], str]] = {
    "full-state": full_state,
    "alternating": alternating,
    "frame-order": lambda _: (
        "This video was cut into four equal parts, which were shuffled. For each part as shown, give its true"
        " position in time. Answer with four digits from 1 to 4, separated by spaces."
    ),
    "arrow-of-time": lambda _: "Is this video played forward or backward? Answer with one word.",
    "pace": lambda _: "At what speed is this video played: normal, 2x or 4x? Answer with one word.",
}


def change_scores(model: Backbone, clip: Clip, settings: DistillationSettings) -> list[tuple[int, float]]:
    """Each candidate frame with the JSD between the windows on its two sides."""
    grid = uniform_grid(clip.num_frames, settings.detector.frames)
    size = settings.detector.window
    probe = state_probe(settings)
    readings = []
    scores = []
    answer: list[int] = []
    for start in range(len(grid) - size + 1):
        # Every window is told the same times, so that only its pictures differ.
        window = View.of(clip, grid[start : start + size]).evenly_timed()
        readings.append(model.prefill(window, Role.REFERENCE))
        if start >= size:
            before = readings.pop(0)
            after = readings[-1]
            answer = model.decode(before, probe, settings.max_answer_tokens, draft=answer)
            gap = jsd(model.score(before, probe, answer), model.score(after, probe, answer))
            scores.append(((grid[start - 1] + grid[start]) // 2, gap.item()))
    return scores


def boundaries(scores: Sequence[Sequence[float]]) -> list[int]:
    """The frames of the local peaks that reach the clip's median score."""
    values = [score for _, score in scores]
    padded = [-1.0, *values, -1.0]
    peaks = (index for index, value in enumerate(values) if padded[index] < value >= padded[index + 2])
    return [int(scores[index][0]) for index in peaks if values[index] >= median(values)]
