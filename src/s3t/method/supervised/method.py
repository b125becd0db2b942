"""Cross-entropy on the right answers, with a video's questions packed on one prefix."""

from pathlib import Path

import torch
from pydantic import Field

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, Request, Role
from s3t.benchmarks import Question, benchmark_of_file
from s3t.benchmarks.videos import open_videos
from s3t.engine.memory import QUESTION_TOKENS, Footprint
from s3t.messages import S3TError, log
from s3t.method.base import Method, Outcome, Parts, Plan, Turn
from s3t.method.divergences import cross_entropy
from s3t.method.settings import MethodSettings
from s3t.questions.file import QuestionFileOptions
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.video import Clip, uniform_view


class SupervisedSettings(MethodSettings):
    questions: str = Field(min_length=1)
    """A question file, or StateGen's `questions.json`."""
    questions_per_clip: int = Field(default=16, ge=1, le=1000)
    """The most questions in a step. A video with more gets a random share of them each time."""


class Supervised(Method[SupervisedSettings]):
    """Prompts are those of `s3t eval` on the same file, and free answers are trained on as they are written."""

    Settings = SupervisedSettings
    title = "supervised fine-tuning on labelled questions"
    refuses = ("student_view", "teacher_view", "probe_schedule", "answer", "objective", "probe", "change_probes")
    movable = ("questions",)

    def __init__(self, settings: SupervisedSettings, parts: Parts | None = None) -> None:
        super().__init__(settings, parts)
        self.questions: dict[str, list[Question]] = {}  # by the name of their clip

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        return True

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """The videos of the question file. With `--clips`, only those of them that are there."""
        file = Path(self.settings.questions)
        if not file.exists():
            raise S3TError(f"The question file {file} doesn't exist. Check the setting 'questions'.")
        skip_bad = getattr(self.settings, "skip_bad", False)
        options = QuestionFileOptions(getattr(self.settings, "columns", None), skips_broken_rows=skip_bad)
        questions = benchmark_of_file(file).with_options(options).questions(file)
        if pool is not None:  # the other videos need not be at hand
            questions = [each for each in questions if each.path.exists()] or questions
        videos = open_videos(questions, skip_missing=skip_bad)
        if pool is not None:
            wanted = {clip.source_digest for clip in pool}
            videos = [(clip, asked) for clip, asked in videos if clip.source_digest in wanted]
            if not videos:
                raise S3TError(f"No question in {file} is about any of these clips. Check both, or leave out --clips.")
            if unasked := len(wanted - {clip.source_digest for clip, _ in videos}):
                log.warning("Leaving out %d clips that have no question in %s.", unasked, file)
        self.questions = {clip.name: asked for clip, asked in videos}
        log.info("Training on %d questions about %d videos.", sum(map(len, self.questions.values())), len(videos))
        return [clip for clip, _ in videos]

    def pinned(self) -> Json:
        """A hash of the prompts and answers, so that their file may move."""
        rows = [(name, each.prompt, each.target) for name, asked in self.questions.items() for each in asked]
        return {"questions_and_answers": digest(rows)[:16]}

    def attach(self, model: Backbone, adapter: Adapter) -> None:
        longest = max(len(model.tokens(target)) for target in self._targets())
        if longest > self.settings.max_answer_tokens:
            log.warning(
                "Only the first %d tokens of each answer are trained on. To train on all, set max_answer_tokens=%d.",
                self.settings.max_answer_tokens,
                longest,
            )

    def plan(self, turn: Turn[SupervisedSettings]) -> Plan:
        """The uniform view. The first of the turn's questions stands for them all."""
        return Plan(uniform_view(turn.clip, self.settings.student_frames), self._asked(turn)[0].prompt)

    def loss(self, turn: Turn[SupervisedSettings], plan: Plan) -> Outcome:
        """The cross-entropy in nats, averaged over the answers' tokens, end tokens included."""
        model = turn.model
        limit = self.settings.max_answer_tokens
        reading = model.prefill(plan.student, Role.STUDENT, dropout_seed=turn.seed)
        requests = [Request(reading, each.prompt, model.tokens(each.target)[:limit]) for each in self._asked(turn)]
        answers = [token for request in requests for token in request.answer]
        loss = cross_entropy(torch.cat(model.score_many(requests)), answers)
        return Outcome(loss, turn.clip, requests[0].answer, facts={"questions": len(requests)})

    def memory(self, footprint: Footprint) -> dict[str, float]:
        """The student's pass is longer by each further question."""
        count = min(self.settings.questions_per_clip, max(map(len, self.questions.values())))
        longest = max(map(len, self._targets())) + 1  # at worst a token for each character, and the end token
        answer_tokens = min(longest, self.settings.max_answer_tokens)
        return footprint.step(count * answer_tokens, more_tokens=(count - 1) * QUESTION_TOKENS)

    def _targets(self) -> set[str]:
        return {each.target for asked in self.questions.values() for each in asked}

    def _asked(self, turn: Turn[SupervisedSettings]) -> list[Question]:
        questions = self.questions[turn.clip.name]
        return turn.random("questions").sample(questions, min(len(questions), self.settings.questions_per_clip))
