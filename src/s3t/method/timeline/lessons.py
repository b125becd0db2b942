"""A step's lesson: one view of one state, questions on it whose answers are balanced, and drills."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from s3t.method.timeline.scenes import Scene, Shots, random_walk, real_window, splice, with_position_gaps
from s3t.method.timeline.settings import TimelineSettings
from s3t.timeline.questions import KINDS
from s3t.timeline.questions.drawing import TimelineQuestion, draw_question
from s3t.timeline.questions.kind import Series
from s3t.timeline.questions.phrases import Phrases

SHORTEST = 2
REACH = 2.75  # position ids go as far as in a view of so many times the frames
STILL_SCENE_SHARE = 0.3  # of its turns that a scene with one value takes. It has less to teach than the others.
WORTH_IF_THE_ENDS_TELL = 0.2  # of a question, beside one that needs the frames between
LONGEST_DRILL = 12
DRAFTS_PER_KIND = 2
TRIAL_LESSONS = 300
RARE_ANSWER = 0.08  # of a kind's answers. A rarer one isn't raised all the way to the others' share.


@dataclass(frozen=True)
class Lesson:
    """Every answer follows from the values of the frames that are shown."""

    shots: Shots
    series: Series
    questions: Sequence[TimelineQuestion]
    drills: Sequence[tuple[TimelineQuestion, Series]]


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
        """The number of changes that the teacher found in the footage."""
        return sum({id(scene): scene.changes for scene in self.scenes.values()}.values())

    def lesson(self, clip_name: str, step: int, rng: Random) -> Lesson:
        """On this clip's scene, or on another if it has too little to teach."""
        shots = self._draw_shots(clip_name, step, rng)
        series = Series(shots.values, self.values)
        drafts = self._drafts(series, rng)
        (in_full,) = rng.choices(drafts, [self._weight(each, series) * _need_for_rows(each) for each in drafts])
        weights = [self._weight(each, series) for each in drafts]
        restated = rng.choices(drafts, weights, k=self.settings.timeline.questions - 1)
        drills = [self._drill(rng) for _ in range(self.settings.timeline.drills)]
        return Lesson(shots, series, [in_full, *restated], drills)

    def _drill(self, rng: Random) -> tuple[TimelineQuestion, Series]:
        length = min(self.settings.student_frames, LONGEST_DRILL)
        series = Series(random_walk(self.values, length, rng), self.values)
        drafts = [each for each in self._drafts(series, rng) if not each.kind.needs_rows]
        (question,) = rng.choices(drafts, [self._weight(each, series) * _need_for_drill(each) for each in drafts])
        return question, series

    def _weight(self, question: TimelineQuestion, series: Series) -> float:
        return _worth(question, series) * self._weights.get((question.kind.name, question.found), question.kind.weight)

    def _draw_shots(self, clip_name: str, step: int, rng: Random) -> Shots:
        is_still = clip_name in self.scenes and len(self.scenes[clip_name].frames) == 1
        if clip_name not in self.scenes or (is_still and rng.random() > STILL_SCENE_SHARE):
            clip_name = rng.choice(self.changing_clips)
        scene = self.scenes[clip_name]

        # Short views are quicker to learn from, and long ones are what the adapter is used on.
        grown = min(1, step / max(1, self.settings.timeline.growth_steps))
        longest = round(self.settings.student_frames * (0.4 + 0.6 * grown))
        length = max(SHORTEST, *(rng.randint(1, max(1, longest)) for _ in range(2)))
        least_apart = scene.least_seconds_apart(self.settings.student_frames)
        if rng.random() < self.settings.timeline.real_share:
            shots = real_window(scene, clip_name, length, least_apart, rng)
        else:
            shots = splice(scene, length, least_apart, rng)
        return with_position_gaps(shots, round(REACH * longest), rng)

    def _drafts(self, series: Series, rng: Random) -> list[TimelineQuestion]:
        drafts = (draw_question(kind, series, self.phrases, rng) for kind in KINDS * DRAFTS_PER_KIND)
        return [draft for draft in drafts if draft]

    @cached_property
    def _weights(self) -> dict[tuple[str, str], float]:
        """For each kind and answer, a weight that undoes how often it comes up, so that no guess scores well."""
        rng = Random(0)
        frequencies: dict[str, dict[str, float]] = {kind.name: defaultdict(float) for kind in KINDS}
        for _ in range(TRIAL_LESSONS):
            shots = self._draw_shots(rng.choice(list(self.scenes)), self.settings.timeline.growth_steps + 1, rng)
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


def _need_for_rows(question: TimelineQuestion) -> float:
    """No drill can teach a question that needs the rows, so it is answered in full more often."""
    return 4 if question.kind.needs_rows else 1


def _need_for_drill(question: TimelineQuestion) -> float:
    """An answer that is only copied is soon learned."""
    return 1 if question.kind.working or question.claim else 0.3
