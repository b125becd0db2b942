"""A step's lesson: one view of one state, and some questions on it whose answers are balanced."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from s3t.method.timeline.scenes import Scene, Shots, real_window, splice
from s3t.method.timeline.settings import TimelineSettings
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.timeline.questions.kind import Series
from s3t.timeline.questions.phrases import Phrases

SHORTEST = 2
STILL_SCENE_SHARE = 0.3  # of its turns that a scene with one value takes. It has less to teach than the others.
WORTH_IF_THE_ENDS_TELL = 0.2  # of a question, beside one that needs the frames between
DRAFTS_PER_KIND = 2
TRIAL_LESSONS = 300
RARE_ANSWER = 0.08  # of a kind's answers. A rarer one isn't raised all the way to the others' share.


@dataclass(frozen=True)
class Lesson:
    """Every answer follows from the values of the frames that are shown."""

    clip_name: str
    shots: Shots
    series: Series
    questions: Sequence[TimelineQuestion]


class Course:
    """All that can be taught about one state."""

    def __init__(self, phrases: Phrases, scenes: dict[str, Scene], settings: TimelineSettings) -> None:
        """`scenes` go by the names of their clips."""
        self.phrases = phrases
        self.state = phrases.state
        self.scenes = scenes
        self.settings = settings
        found = {value for scene in scenes.values() for value in scene.frames}
        self.values = tuple(value for value in self.state.values if value in found)
        self.changing_clips = [name for name, scene in scenes.items() if len(scene.frames) > 1]

    @property
    def changes(self) -> int:
        """How many the teacher found in the footage."""
        return sum({id(scene): scene.changes for scene in self.scenes.values()}.values())

    def lesson(self, clip_name: str, step: int, rng: Random) -> Lesson:
        """On this clip's scene, or on another if it has too little to teach."""
        clip_name, shots = self._draw_shots(clip_name, step, rng)
        series = Series(shots.values, self.values)
        drafts = self._drafts(series, rng)
        weights = [
            _worth(draft, series) * self._weights.get((draft.kind.name, draft.found), draft.kind.weight)
            for draft in drafts
        ]

        # Weighted sampling without replacement (Efraimidis and Spirakis)
        keys = [rng.random() ** (1 / weight) for weight in weights]
        ranked = sorted(range(len(drafts)), key=keys.__getitem__, reverse=True)
        return Lesson(clip_name, shots, series, [drafts[index] for index in ranked[: self.settings.timeline.questions]])

    def _draw_shots(self, clip_name: str, step: int, rng: Random) -> tuple[str, Shots]:
        is_still = clip_name in self.scenes and len(self.scenes[clip_name].frames) == 1
        if clip_name not in self.scenes or (is_still and rng.random() > STILL_SCENE_SHARE):
            clip_name = rng.choice(self.changing_clips)
        scene = self.scenes[clip_name]

        # Short views are quicker to learn from, and long ones are what the adapter is used on.
        grown = min(1, step / max(1, self.settings.timeline.growth_steps))
        longest = round(self.settings.student_frames * (0.4 + 0.6 * grown))
        length = max(SHORTEST, *(rng.randint(1, max(1, longest)) for _ in range(2)))
        if rng.random() < self.settings.timeline.real_share:
            return clip_name, real_window(scene, clip_name, length, rng)
        return clip_name, splice(scene, length, rng)

    def _drafts(self, series: Series, rng: Random) -> list[TimelineQuestion]:
        drafts = (draw_question(kind, series, self.phrases, rng) for kind in KINDS * DRAFTS_PER_KIND)
        return [draft for draft in drafts if draft]

    @cached_property
    def _weights(self) -> dict[tuple[str, str], float]:
        """For each kind and answer, a weight that undoes how often it comes up, so that no guess scores well."""
        rng = Random(0)
        frequencies: dict[str, dict[str, float]] = {kind.name: defaultdict(float) for kind in KINDS}
        for _ in range(TRIAL_LESSONS):
            _, shots = self._draw_shots(rng.choice(list(self.scenes)), self.settings.timeline.growth_steps + 1, rng)
            series = Series(shots.values, self.values)
            for draft in self._drafts(series, rng):
                frequencies[draft.kind.name][draft.found] += _worth(draft, series) / TRIAL_LESSONS

        weights: dict[tuple[str, str], float] = {}
        for kind in KINDS:
            own = frequencies[kind.name]
            rare = RARE_ANSWER * sum(own.values())
            evened = {answer: 1 / max(frequency, rare) for answer, frequency in own.items()}
            expected_total = sum(evened[answer] * frequency for answer, frequency in own.items())
            weights |= {(kind.name, answer): kind.weight * each / expected_total for answer, each in evened.items()}
        return weights


def _worth(question: TimelineQuestion, series: Series) -> float:
    ends_settle_it = question.found in question.kind.answers(series.ends(), *question.targets)
    return WORTH_IF_THE_ENDS_TELL if ends_settle_it else 1
