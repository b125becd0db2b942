"""`track` finds a state's timeline frame by frame, and the student learns to write it in one pass."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from s3t.backbones.base import Backbone, Reading, Request, Role
from s3t.engine.memory import QUESTION_TOKENS, Footprint
from s3t.messages import S3TError
from s3t.method.anchor import AnchoredMethod
from s3t.method.base import Outcome, Plan, Turn
from s3t.method.divergences import cross_entropy, kl
from s3t.method.timeline.answering import Tracer, describe, row_tokens
from s3t.method.timeline.labels import LABELS, RunLabels, make_labels
from s3t.method.timeline.lessons import Course, FrameBank, Lesson, TimelineSettings
from s3t.method.timeline.questions.others import other_question
from s3t.method.timeline.questions.phrases import phrases_of
from s3t.method.timeline.timelines import Timelines
from s3t.method.timeline.traces import OPENING, write_conclusion, write_head, write_rows, write_summary
from s3t.settings import ModelSettings
from s3t.storage.files import Json
from s3t.tracking.inputs import states_digest
from s3t.tracking.run import track_clips
from s3t.tracking.states import State, read_states
from s3t.video import Clip, uniform_view

OWN_TIMELINES = "timelines"  # the folder in a run that is given only states
ANCHOR_EVERY = 10  # steps
ANCHOR_QUESTIONS = 2
TOKENS_PER_FRAME = 24  # of a trace, for estimates


class TimelineMethod(AnchoredMethod[TimelineSettings]):
    """Cross-entropy on traces and on opening none for other questions, plus the paper's anchor."""

    Settings = TimelineSettings
    title = "self-distillation from its own frame-by-frame timelines"
    revision = 2
    refuses = ("student_view", "teacher_view", "probe_schedule", "answer", "objective", "probe", "change_probes")
    movable = ("states", "timelines")
    takes_long_clips = True
    specialist = Tracer

    clips: Sequence[Clip] = ()
    labels: RunLabels
    courses: list[Course]

    @cached_property
    def states(self) -> list[State]:
        return read_states(Path(self.settings.states)) if self.settings.states else self._given_timelines.states

    @cached_property
    def _given_timelines(self) -> Timelines:
        return Timelines(Path(str(self.settings.timelines)))

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        """The user's examples and answers are labels, however few they are."""
        if settings.get("timelines"):
            return Timelines(Path(settings["timelines"])).has_answers()
        return bool(settings.get("states")) and any(state.examples for state in read_states(Path(settings["states"])))

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """The footage of the given timelines, or else the whole pool."""
        if self.settings.timelines:
            self.clips = self._given_timelines.clips(pool, getattr(self.settings, "window", None))
        else:
            self.clips = super().choose_clips(pool)
            self.pinned()  # which finds each example's frame
        return list(self.clips)

    def pinned(self) -> Json:
        """A hash of the states, so that their file may move."""
        return {"states_hash": states_digest(self.states, self.clips)}

    def prepare_pool(self, clips: Sequence[Clip], run: Path, model: ModelSettings, *, is_new: bool) -> None:
        """Find the labels, after tracking the states if no timelines were given."""
        folder = Path(self.settings.timelines or run / OWN_TIMELINES)
        if self.settings.states and (is_new or not folder.exists()):
            track_clips(clips, self.states, folder, model, self.settings.timeline.every)
        timelines = Timelines(folder)
        if is_new or not (run / LABELS).exists():
            make_labels(timelines, clips, self.settings.student_frames).write(run)
        self.labels = RunLabels.read(run)
        self.reads_labels = self.labels.has_answers
        has_every_clip = self.labels.clips == len(clips)  # with skip_bad, one may have gone
        if has_every_clip and self.labels.source != timelines.digest(clips):
            raise S3TError(
                f"The timelines in {folder} have changed since {run} began, and it can't go on with other labels."
                f" Train into a new folder. With --set lora.start_from={run} it starts from what this run has learned."
            )

    def requirements(self) -> Json:
        """What `Tracer` needs in order to route and trace questions."""
        sizes = {(clip.width, clip.height) for clip in self.clips}
        return super().requirements() | {"usual_frames": self.settings.student_frames} | describe(self.states, sizes)

    def begin(self, clips: Sequence[Clip], notes: Mapping[str, Any], *, is_new: bool) -> None:
        by_name = {clip.name: clip for clip in clips}
        self.courses = []
        for phrases in phrases_of(self.states):
            banks = []
            for timeline in (each for each in self.labels.timelines if each.state == phrases.state.name):
                samples = {name: own for name, own in timeline.samples.items() if name in by_name}
                recordings = {name: phrases.state.zone.of(by_name[name].recording) for name in samples}
                banks.append(FrameBank(samples, recordings))
            self.courses.append(Course(phrases, banks, self.settings))

    def plan(self, turn: Turn[TimelineSettings]) -> Lesson:
        rng = turn.random("lesson")
        return rng.choice(self.courses).lesson(turn.clip.name, turn.step, rng)

    def loss(self, turn: Turn[TimelineSettings], plan: Plan) -> Outcome:
        """Only the trace needs the video. Questions are routed and restated without it, so they are taught so."""
        assert isinstance(plan, Lesson), "the trainer passes on what `plan` returned"
        model = turn.model
        student, no_video = model.prefill_many([plan.student, None], Role.STUDENT, turn.seed)
        trace = Request(student, plan.question, _trace_tokens(model, plan))
        heads = self._heads(turn, no_video)
        drills = self._drills(turn, plan.course, no_video)
        others = self._others(turn, no_video)
        anchored = self._base_replies(turn, plan) if turn.step % ANCHOR_EVERY == 0 else []

        lessons = [trace, *heads, *drills]
        logits = model.score_many([*lessons, *others, *(each._replace(reading=student) for each in anchored)])
        taught = logits[: len(lessons)]  # each is tokens × vocabulary
        taught_tokens = [token for each in lessons for token in each.answer]
        trace_loss = cross_entropy(torch.cat(taught), taught_tokens)
        first_logits = torch.cat(logits[len(lessons) : len(lessons) + len(others)])  # questions × vocabulary
        route_loss = _unlikelihood(first_logits, others[0].answer[0])
        loss = trace_loss + route_loss * len(others) / len(taught_tokens)  # each of them counts as one token

        d_ref = torch.full_like(loss, torch.nan)
        if anchored:
            d_ref = kl(torch.cat(model.score_many(anchored)), torch.cat(logits[-len(anchored) :]))
            loss = loss + self.beta * d_ref

        is_exact = torch.stack([_is_exact(own, each.answer) for own, each in zip(taught, lessons, strict=True)])
        measures = {
            "trace_loss": trace_loss.detach(),
            "route_loss": route_loss.detach(),
            "d_ref": d_ref.detach(),
            "trace_exact": is_exact[0],
            "heads_exact": is_exact[1 : 1 + len(heads)].mean(),
            "drills_exact": is_exact[1 + len(heads) :].mean(),
        }
        facts = {"frames": len(plan.series.values), "question": plan.question}
        return Outcome(loss, turn.clip, trace.answer, measures, facts)

    def _heads(self, turn: Turn[TimelineSettings], no_video: Reading) -> list[Request]:
        rng = turn.random("heads")
        requests = []
        for course in rng.choices(self.courses, k=self.settings.timeline.questions):
            question = course.question(rng)
            head = turn.model.opening_tokens(write_head(course.state.name, question.goal))
            requests.append(Request(no_video, question.prompt(rng), head))
        return requests

    def _drills(self, turn: Turn[TimelineSettings], course: Course, no_video: Reading) -> list[Request]:
        rng = turn.random("drills")
        drills = [course.drill(rng) for _ in range(self.settings.timeline.drills)]
        return [
            Request(no_video, "", turn.model.tokens(write_conclusion(*drill)), start=write_summary(*drill))
            for drill in drills
        ]

    def _others(self, turn: Turn[TimelineSettings], no_video: Reading) -> list[Request]:
        """Other questions, each with the token that would open a trace."""
        rng = turn.random("others")
        opening = turn.model.opening_tokens(OPENING)[:1]
        prompts = [other_question(self.states, rng) for _ in range(self.settings.timeline.other_questions)]
        return [Request(no_video, prompt, opening) for prompt in prompts]

    def _base_replies(self, turn: Turn[TimelineSettings], plan: Plan) -> list[Request]:
        """Other questions about the view, each with the base's reply as its `answer`."""
        rng = turn.random("anchor")
        reference = turn.model.prefill(plan.student, Role.REFERENCE)
        questions = [Request(reference, other_question(self.states, rng)) for _ in range(ANCHOR_QUESTIONS)]
        replies = turn.model.decode_many(questions, self.settings.max_answer_tokens)
        return [question._replace(answer=reply) for question, reply in zip(questions, replies, strict=True)]

    def after_step(self, means: Mapping[str, float], *, was_taken: bool) -> Json:
        """β moves only in steps that have measured the drift."""
        return super().after_step(means, was_taken=was_taken and not math.isnan(means["d_ref"]))

    def example_plan(self, turn: Turn[TimelineSettings]) -> Plan:
        """The whole clip, as the adapter will see it in use. The first lessons are too short to show any tracking."""
        rng = turn.random("example")
        phrases = rng.choice(self.courses).phrases
        while (question := phrases.fill("How many times does {name} change?", targets=(), rng=rng)) is None:
            continue  # the name that was drawn fits another state too
        return Plan(uniform_view(turn.clip, self.settings.student_frames), question)

    def largest_plan(self, turn: Turn[TimelineSettings]) -> Plan:
        """Views are no longer than the uniform one."""
        return Plan(uniform_view(turn.clip, self.settings.student_frames), self.states[0].question)

    def memory(self, footprint: Footprint) -> dict[str, float]:
        """Cross-entropy keeps a quarter as many copies of the logits as a divergence does."""
        text_tokens = self._text_tokens(footprint)
        with_logits = text_tokens // 8 + ANCHOR_QUESTIONS * self.settings.max_answer_tokens
        return footprint.step(with_logits, more_tokens=text_tokens - with_logits)

    def cache_bytes(self, footprint: Footprint) -> float:
        """About three times as many frames of a clip are read as a view has."""
        return 3 * footprint.features()

    def flops(self, footprint: Footprint, steps: int) -> float:
        """The student's pass counts twice, forward and back."""
        view_tokens = footprint.student.tokens
        step = 2 * footprint.pass_flops(view_tokens + self._text_tokens(footprint))
        step += footprint.pass_flops(view_tokens) / ANCHOR_EVERY
        frames_read = 3 * footprint.clips * footprint.student.frames
        reading = footprint.frame_flops() + footprint.pass_flops(3 * QUESTION_TOKENS * len(self.states))
        return steps * self.settings.clips_per_step * step + frames_read * reading

    def _text_tokens(self, footprint: Footprint) -> int:
        """All of a step's prompts and replies, about half of which are scored."""
        lessons = self.settings.timeline
        texts = 1 + lessons.questions + lessons.drills + lessons.other_questions
        return TOKENS_PER_FRAME * footprint.student.frames + texts * QUESTION_TOKENS


def _trace_tokens(model: Backbone, plan: Lesson) -> list[int]:
    goal, series = plan.goal, plan.series
    tokens = model.opening_tokens(write_head(plan.course.state.name, goal))
    for name, row in zip(model.family.frame_names(plan.student), write_rows(series.values), strict=True):
        tokens += row_tokens(model, name, row)
    return [*tokens, *model.encode(write_summary(goal, series) + write_conclusion(goal, series)), model.end_tokens[0]]


def _unlikelihood(logits: Tensor, token: int) -> Tensor:
    """The mean of -log(1 - p) over the rows of `logits`, where p is the probability of `token`."""
    logits = logits.float()
    without_token = torch.cat([logits[:, :token], logits[:, token + 1 :]], dim=1)
    return (logits.logsumexp(1) - without_token.logsumexp(1)).mean()


def _is_exact(logits: Tensor, answer: Sequence[int]) -> Tensor:
    """1 if greedy decoding would write this very answer, and else 0."""
    expected = torch.tensor(answer).to(logits.device, non_blocking=logits.is_cuda)
    return (logits.argmax(-1) == expected).all().float()
