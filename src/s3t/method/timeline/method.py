"""The base reads each frame by itself, and the student learns to read them all in one pass."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor

from s3t import log
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, Request, Role
from s3t.engine.memory import FP32_BYTES, QUESTION_TOKENS, Footprint
from s3t.errors import NothingToTeach, listing
from s3t.method.anchor import AnchoredMethod
from s3t.method.base import Outcome, Plan
from s3t.method.divergences import cross_entropy
from s3t.method.timeline.calibration import Calibration, calibrate
from s3t.method.timeline.drift import hidden_drift, layer_drift, reply_drift, tie_drift
from s3t.method.timeline.lessons import Course, Lesson
from s3t.method.timeline.other_prompts import base_replies, collage_view
from s3t.method.timeline.other_questions import closed_question, other_question
from s3t.method.timeline.prompts import dress
from s3t.method.timeline.scenes import find_scenes
from s3t.method.timeline.settings import TimelineSettings
from s3t.method.timeline.whitening import DIRECTIONS, whiten_new_factors, whitened_update
from s3t.method.turn import Turn
from s3t.progress import track
from s3t.storage.files import Json
from s3t.timeline.questions.phrases import phrases_of
from s3t.timeline.teacher import Examples, examples_by_clip, label_clips, read_clip, sample_interval
from s3t.timeline.traces import write_conclusion, write_head, write_summary, write_trace
from s3t.tracking.reader import BaseReader
from s3t.tracking.states import State, read_states, states_digest
from s3t.video import Clip, View, uniform_view

OPENING_TOKENS = 4  # of a reply to another question. They hold a closed question's answer, as in "Answer: B".
WHOLE_REPLIES_EVERY = 10  # steps
COLLAGE_SHARE = 0.7  # of the anchor's views before the settling. The rest are the lesson's own.
CALIBRATION_VIEWS = 12
TOKENS_PER_FRAME = 24  # of a trace, for estimates


@dataclass(frozen=True, kw_only=True)
class LessonPlan(Plan):
    """`question` is the first of the `prompts`."""

    state: State
    lesson: Lesson
    prompts: Sequence[str]
    anchor_view: View | None
    """What the other questions are about. Before the settling, every second step has none, to save time."""


class TimelineMethod(AnchoredMethod[TimelineSettings]):
    """Cross-entropy on traces and their answers, plus four measures of the drift from the base: see `drift.py`."""

    Settings = TimelineSettings
    title = "self-distillation from its own frame-by-frame timelines"
    refuses = ("student_view", "teacher_view", "probe_schedule", "answer", "objective", "probe", "change_probes")
    movable = ("states",)
    allows_int16 = True

    examples: Examples
    first_clip: Clip
    """Collages have its size, so that each is encoded once."""
    courses: list[Course]
    model: Backbone
    adapter: Adapter
    calibration: Calibration

    @cached_property
    def states(self) -> list[State]:
        return read_states(Path(self.settings.states))

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        """A state's examples are labels, however few."""
        return "states" in settings and any(state.examples for state in read_states(Path(settings["states"])))

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """Take the whole pool, and find the states' examples in it."""
        clips = super().choose_clips(pool)
        self.examples = examples_by_clip(self.states, clips)
        return clips

    def pinned(self) -> Json:
        """A hash of the states, so that their file may move."""
        return {"states_hash": states_digest(self.states)}

    def attach(self, model: Backbone, adapter: Adapter) -> None:
        self.model = model
        self.adapter = adapter

    def requirements(self) -> Json:
        """Its adapters are used at the length that they know best, and their cards name the states."""
        return {"usual_frames": self.settings.student_frames, "traced_states": [state.name for state in self.states]}

    def prepare(self, turn: Turn[TimelineSettings]) -> Json:
        """The base reads the clip's frames."""
        every = self.settings.timeline.every or sample_interval(turn.clip, self.settings.student_frames)
        return read_clip(BaseReader(turn.model), turn.clip, self.states, every, self.examples)

    def begin(self, clips: Sequence[Clip], notes: Mapping[str, Any], *, is_new: bool) -> None:
        self._find_courses(clips, notes)
        self.first_clip = clips[0]
        self.calibration = self._calibrate(clips)
        if is_new:
            whiten_new_factors(self.adapter, self.calibration.whiteners)

    def _find_courses(self, clips: Sequence[Clip], notes: Mapping[str, Any]) -> None:
        """Label the readings, say what was found, and refuse a state that never changes."""
        labels = label_clips(clips, notes, self.states)
        self.courses = [
            Course(phrases, find_scenes(clips, labels, phrases.state), self.settings)
            for phrases in phrases_of(self.states)
        ]
        findings = {}
        for course in self.courses:
            samples = [sample for own in labels[course.state].values() for sample in own]
            doubtful = sum(not sample.is_sure for sample in samples)
            findings[course] = (
                f"{course.state.name}: {course.changes} changes and {len(course.values)} values"
                f" ({', '.join(course.values) or 'none'}) in {len(clips)} clips."
                f" {doubtful} of {len(samples)} frames are doubtful, and teach nothing."
            )
        if idle := [finding for course, finding in findings.items() if not course.changing_clips]:
            raise NothingToTeach(
                "The model finds no change of state within any recording, so there is nothing to teach. Use footage in"
                f" which it changes, or look at the readings with `s3t track` and reword the question.{listing(idle)}"
            )
        for finding in findings.values():
            log.info("Found for %s", finding)

    def _calibrate(self, clips: Sequence[Clip]) -> Calibration:
        """From the base's passes over other questions. They are the same at every start, so nothing is stored."""

        def ask_other_questions() -> None:
            rng = Random(0)
            for index in track(range(CALIBRATION_VIEWS), "Calibrating the anchor", CALIBRATION_VIEWS):
                view = collage_view(self.first_clip, self.settings.student_frames, rng)
                if index % 3 == 0:
                    view = rng.choice(self.courses).lesson(rng.choice(clips).name, 1, rng).shots.view()
                self.model.prefetch([view])  # which finds the features of frames that were read, and decodes none
                base_replies(self.model, view, self._other_prompts(rng), OPENING_TOKENS)

        language_layers = self.model.family.lora_layers(self.model.model, vision=False)
        trained = [
            name for name, each in self.adapter.factors.items() if name in language_layers and each.a.requires_grad
        ]
        return calibrate(self.model, trained, ask_other_questions)

    def plan(self, turn: Turn[TimelineSettings]) -> LessonPlan:
        rng = turn.random("lesson")
        course = rng.choice(self.courses)
        lesson = course.lesson(turn.clip.name, turn.step, rng)
        prompts = [dress(each.text, each.result, each.options, rng) for each in lesson.questions]
        view = lesson.shots.view()

        anchor_view = self._anchor_view(turn, view, rng)
        return LessonPlan(view, prompts[0], state=course.state, lesson=lesson, prompts=prompts, anchor_view=anchor_view)

    def _anchor_view(self, turn: Turn[TimelineSettings], lesson_view: View, rng: Random) -> View | None:
        frames = self.settings.student_frames
        is_odd = turn.step % 2 == 1
        if self._is_settling(turn):
            return collage_view(self.first_clip, frames, rng, is_short=False) if is_odd else lesson_view
        if not is_odd:
            return None
        return collage_view(self.first_clip, frames, rng) if rng.random() < COLLAGE_SHARE else lesson_view

    def _is_settling(self, turn: Turn[TimelineSettings]) -> bool:
        """In the last steps the lessons are learned, so an exact anchor no longer holds them back."""
        steps_left = turn.total_steps - turn.step
        return steps_left < round(self.settings.timeline.settling_share * turn.total_steps)

    def loss(self, turn: Turn[TimelineSettings], plan: Plan) -> Outcome:
        """The questions share one pass over the view."""
        assert isinstance(plan, LessonPlan), "the trainer passes on what `plan` returned"
        model = turn.model
        lesson = plan.lesson
        views = dict.fromkeys([plan.student, None, plan.anchor_view])  # the anchor's may be either of the others
        readings = dict(zip(views, model.prefill_many(list(views), Role.STUDENT, turn.seed), strict=True))
        student = readings[plan.student]
        no_video = readings[None]

        in_full, *restated = lesson.questions
        trace = write_trace(plan.state, in_full, lesson.series, model.family.frame_names(plan.student))
        replies = [model.tokens(trace), *(model.opening_tokens(write_head(plan.state, each)) for each in restated)]
        lessons = [Request(student, prompt, reply) for prompt, reply in zip(plan.prompts, replies, strict=True)]
        lessons += [
            Request(no_video, "", model.tokens(write_conclusion(*drill)), start=write_summary(*drill))
            for drill in lesson.drills
        ]
        others = self._base_replies(turn, plan.anchor_view) if plan.anchor_view else []

        requests = [*lessons, *(each._replace(reading=readings[plan.anchor_view]) for each in others)]
        scored = model.score_with_hidden_states(requests)
        taught_logits = [each.logits for each in scored[: len(lessons)]]  # each is tokens × vocabulary
        taught_tokens = [token for each in lessons for token in each.answer]
        trace_loss = cross_entropy(torch.cat(taught_logits), taught_tokens)

        weights = self.settings.timeline
        d_layers = layer_drift(self.adapter, self.calibration).to(trace_loss.device)
        loss = trace_loss + weights.layer_anchor * d_layers
        d_ref = d_hidden = d_ties = torch.full_like(loss, torch.nan)
        if others:
            of_base = model.score_with_hidden_states(others)
            of_student = scored[len(lessons) :]
            d_ref = reply_drift(of_base, of_student)
            d_hidden = hidden_drift(of_base, of_student)
            loss = loss + self.beta * d_ref + weights.hidden_anchor * d_hidden
            if self._is_settling(turn):
                closed = slice(weights.other_questions, None)
                d_ties = tie_drift(of_base[closed], of_student[closed])
                loss = loss + weights.tie_anchor * d_ties

        is_exact = torch.stack([_is_exact(own, each.answer) for own, each in zip(taught_logits, lessons, strict=True)])
        measures = {
            "trace_loss": trace_loss.detach(),
            "d_ref": d_ref.detach(),
            "d_hidden": d_hidden.detach(),
            "d_ties": d_ties.detach(),
            "d_layers": d_layers.detach(),
            "trace_exact": is_exact[0],
            "drills_exact": is_exact[len(replies) :].mean(),
        }
        facts = {"frames": len(lesson.series.values), "question": plan.question}
        return Outcome(loss, turn.clip, replies[0], measures, facts)

    def _base_replies(self, turn: Turn[TimelineSettings], view: View) -> list[Request]:
        max_tokens = self.settings.max_answer_tokens
        if turn.step % WHOLE_REPLIES_EVERY != 1:
            max_tokens = min(max_tokens, OPENING_TOKENS)
        rng = turn.random("others")
        prompts = self._other_prompts(rng)
        if self._is_settling(turn):
            max_tokens = min(max_tokens, OPENING_TOKENS)
            prompts += [closed_question(self.states, rng) for _ in range(self.settings.timeline.closed_questions)]
        return base_replies(turn.model, view, prompts, max_tokens)

    def _other_prompts(self, rng: Random) -> list[str]:
        return [other_question(self.states, rng) for _ in range(self.settings.timeline.other_questions)]

    def around_update(self) -> AbstractContextManager[None]:
        return whitened_update(self.adapter, self.calibration.whiteners)

    def after_step(self, means: Mapping[str, float], *, was_taken: bool) -> Json:
        """β moves only in steps that have measured the drift."""
        return super().after_step(means, was_taken=was_taken and not math.isnan(means["d_ref"]))

    def example_plan(self, turn: Turn[TimelineSettings]) -> Plan:
        """The whole clip, as the adapter will see it in use. The first lessons are too short to show any tracking."""
        rng = turn.random("example")
        course = rng.choice(self.courses)
        question = course.phrases.fill("How many times does {name} change?", targets=(), rng=rng)
        if question is None:  # the name that was drawn fits another state too
            question = course.state.question
        return Plan(uniform_view(turn.clip, self.settings.student_frames), question)

    def largest_plan(self, turn: Turn[TimelineSettings]) -> Plan:
        """Views are no longer than the uniform one."""
        return Plan(uniform_view(turn.clip, self.settings.student_frames), self.states[0].question)

    def memory(self, footprint: Footprint) -> dict[str, float]:
        """Cross-entropy keeps a quarter as many copies of the logits as a divergence does."""
        text_tokens = self._text_tokens(footprint)
        with_logits = text_tokens // 8 + self.settings.timeline.other_questions * self.settings.max_answer_tokens
        step = footprint.step(with_logits, more_tokens=text_tokens - with_logits + self._settling_tokens(footprint))
        return step | {"whitening": DIRECTIONS * FP32_BYTES * footprint.layer_input_size()}

    def cache_bytes(self, footprint: Footprint) -> float:
        """The teacher reads about twice as many frames as a view has."""
        return 2 * footprint.features()

    def flops(self, footprint: Footprint, steps: int) -> float:
        """The student's pass counts twice, forward and back. The reference reads every second view."""
        view_tokens = footprint.student.tokens
        student = 2 * footprint.pass_flops(view_tokens + self._text_tokens(footprint))
        step = student + footprint.pass_flops(view_tokens) / 2
        settling = 3 * footprint.pass_flops(self._settling_tokens(footprint))  # through the reference too
        step += self.settings.timeline.settling_share * settling
        frames_read = 2 * footprint.clips * footprint.student.frames
        reading = footprint.frame_flops() + footprint.pass_flops(3 * QUESTION_TOKENS * len(self.states))
        return steps * self.settings.clips_per_step * step + frames_read * reading

    def _text_tokens(self, footprint: Footprint) -> int:
        """All of a step's prompts and replies, about half of which are scored."""
        lessons = self.settings.timeline
        trace = TOKENS_PER_FRAME * footprint.student.frames
        texts = lessons.questions + lessons.drills + lessons.other_questions
        return trace + texts * QUESTION_TOKENS

    def _settling_tokens(self, footprint: Footprint) -> int:
        """The most that a settling step adds: a view of collages, and the closed questions."""
        return footprint.student.tokens + self.settings.timeline.closed_questions * QUESTION_TOKENS


def _is_exact(logits: Tensor, answer: Sequence[int]) -> Tensor:
    """1 if greedy decoding would write this very answer, and else 0."""
    expected = torch.tensor(answer).to(logits.device, non_blocking=logits.is_cuda)
    return (logits.argmax(-1) == expected).all().float()
