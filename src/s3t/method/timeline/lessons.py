"""A step's lesson: one view of one state, questions about the states, and drills."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from s3t.method.timeline.questions import KINDS
from s3t.method.timeline.questions.drawing import TimelineQuestion, draw_question, random_walk
from s3t.method.timeline.questions.kind import Goal, Series
from s3t.method.timeline.questions.phrases import Phrases
from s3t.method.timeline.scenes import Scene, Shots
from s3t.method.timeline.settings import TimelineSettings

SHORTEST = 2
STILL_SCENE_SHARE = 0.3  # of its turns that a scene with one value takes. It has less to teach than the others.
LONGEST_DRILL = 12


@dataclass(frozen=True)
class Lesson:
    """A view, and a question whose answer follows from the values of its frames."""

    shots: Shots
    series: Series
    question: TimelineQuestion


class Course:
    """All that can be taught about one state."""

    def __init__(self, phrases: Phrases, scenes: Sequence[Scene], settings: TimelineSettings) -> None:
        self.phrases = phrases
        self.state = phrases.state
        self.scenes = {name: scene for scene in scenes for name in scene.samples}  # by the names of their clips
        self.settings = settings
        found = {value for scene in scenes for value in scene.frames}
        self.values = tuple(value for value in self.state.values if value in found)
        self.changing_clips = [name for name, scene in self.scenes.items() if len(scene.frames) > 1]

    def lesson(self, clip_name: str, step: int, rng: Random) -> Lesson:
        """A lesson on this clip's scene, or on another if it has too little to teach."""
        is_still = clip_name in self.scenes and len(self.scenes[clip_name].frames) == 1
        if clip_name not in self.scenes or (is_still and rng.random() > STILL_SCENE_SHARE):
            clip_name = rng.choice(self.changing_clips)
        scene = self.scenes[clip_name]

        # Short views are quicker to learn from. In use, a window has over half of the frames, and usually all.
        grown = min(1, step / max(1, self.settings.timeline.growth_steps))
        longest = max(SHORTEST, round(self.settings.student_frames * (0.25 + 0.75 * grown)))
        length = rng.choice([longest, longest, rng.randint(max(SHORTEST, longest // 2), longest)])
        is_real = rng.random() < self.settings.timeline.real_share
        shots = scene.real_window(clip_name, length, rng) if is_real else scene.splice(length, rng)
        series = Series(shots.values, self.values)
        return Lesson(shots, series, self._question(series, rng))

    def question(self, rng: Random) -> TimelineQuestion:
        """A question to restate. It may name any of the state's values, whether or not the footage has them."""
        possible = rng.choice([self.values, self.values, self.state.values])
        return self._question(random_walk(possible, rng.randint(SHORTEST, 6), rng), rng)

    def drill(self, rng: Random) -> tuple[Goal, Series]:
        """A conclusion to draw from a summary. One that needs the rows can't be drilled."""
        series = random_walk(self.values, min(self.settings.student_frames, LONGEST_DRILL), rng)
        while (goal := self._question(series, rng).goal).kind.needs_rows:
            continue
        return goal, series

    def _question(self, series: Series, rng: Random) -> TimelineQuestion:
        while True:  # the number of changes can always be asked for
            (kind,) = rng.choices(KINDS, [kind.weight for kind in KINDS])
            if question := draw_question(kind, series, self.phrases, rng):
                return question
