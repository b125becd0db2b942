"""s3t's times: a run as it comes, then steps whose drafts hold or miss, a decoded token, and two evaluations."""

import time
from functools import partial
from statistics import fmean, median
from typing import NamedTuple
from unittest.mock import patch

import torch

import s3t
from bench.flops import VISITS, Flops
from bench.job import FRAMES, MAX_NEW_TOKENS, QUESTIONS, STATEGEN
from bench.literal import PROBE, stock_inputs
from bench.shapes import random_model
from bench.timing import bytes_per_second, matrix_gflops, peak_memory, save, timed
from s3t.backbones.base import Role
from s3t.backbones.hardware import dtype_name
from s3t.backbones.loading import open_family
from s3t.engine import decoding
from s3t.engine.loading import assemble, load_engine
from s3t.evaluation.answering import answer
from s3t.evaluation.replying import Replier
from s3t.training.trainer import Trainer
from s3t.video import load_pool, uniform_view

STUDENT_FRAMES = 12
TEACHER_FRAMES = 24
LONG_FRAMES = 64
LONG_QUESTIONS = 2
LONG_NEW_TOKENS = 3


class Step(NamedTuple):
    seconds: float
    gflop: float
    answer: list[int]


class Side:
    def __init__(self, job):
        self.job = job
        self.save = partial(save, job.out, "s3t")
        self.settings, self.device, self.dtype = job.open()
        if job.is_random:
            weights = random_model(self.settings.model, self.device, self.dtype)
            self.model = assemble(weights, open_family(self.settings), {"dtype": dtype_name(self.dtype)})
        else:
            self.model = load_engine(self.settings)
        self.clips = load_pool(self.settings.clips)
        self.trainer = Trainer(self.model, self.clips, self.settings)

        self.flops = Flops(self.model.model.config)
        self.student_tokens = self.prompt_tokens(self.clips[0], STUDENT_FRAMES, PROBE)
        self.teacher_tokens = self.prompt_tokens(self.clips[0], TEACHER_FRAMES, PROBE)

        # The fast path does its compiling in its trials.
        self.compiling_seconds = 0.0
        if after_trial := getattr(self.model.kernels, "_after_trial", None):
            self.model.kernels._after_trial = partial(self.count_compiling, after_trial)

    def prompt_tokens(self, clip, frames, question):
        return stock_inputs(self.model.family.processor, clip, frames, question)["input_ids"].shape[1]

    def count_compiling(self, after_trial, *arguments):
        started = time.perf_counter()
        kernels = after_trial(*arguments)
        self.compiling_seconds += time.perf_counter() - started
        return kernels

    def next_turn(self):
        return self.trainer.turn(self.trainer.state.step + 1)

    def step(self, draft=None):
        """Time the next training step, with this draft in place of the clip's last answer."""
        drafts = self.trainer.state.drafts.setdefault(self.next_turn().clip.name, {})
        last_answer = drafts.get(PROBE)
        if draft:
            drafts[PROBE] = draft
        seconds = timed(self.trainer.step)
        new_answer = drafts[PROBE]

        question_tokens = len(self.model.tokenizer.encode(PROBE))
        parts = self.flops.step(self.student_tokens, self.teacher_tokens, question_tokens, len(new_answer))
        flops = parts["student_and_teacher"]
        if new_answer != last_answer:  # otherwise the reference's result was reused
            flops += parts["reference_text"]
            if self.model.kernels.joins_passes:  # otherwise its KV cache was stored
                flops += parts["reference_video"]
        return Step(seconds, flops / 1e9, new_answer)

    def run(self):
        """Ten visits to each clip, from a cold cache."""
        clip_count = len(self.clips)
        steps = []
        matrix_rates = []
        for _ in range(VISITS * clip_count):
            steps.append(self.step())
            matrix_rates.append(matrix_gflops(self.device, self.dtype))
            self.save(step_seconds=[step.seconds for step in steps], last_step=steps[-1].seconds)

        first_visits = steps[1:clip_count] or steps[:1]  # the very first also compiles
        warm = steps[clip_count:]
        estimate = s3t.dry_run(None, None, settings=self.job.values)
        self.save(
            facts=self.model.facts | {"gpu": torch.cuda.get_device_name() if self.device.type == "cuda" else None},
            run=sum(step.seconds for step in steps),
            first_step=steps[0].seconds,
            compilation=self.compiling_seconds,
            first_visit=fmean(step.seconds for step in first_visits),
            warm_step=fmean(step.seconds for step in warm),
            warm_step_gflop=fmean(step.gflop for step in warm),
            answer_tokens=fmean(len(step.answer) for step in warm),
            matrix_gflops=fmean(matrix_rates),
            estimated_gb=sum(estimate.memory_gb.values()),
            **peak_memory(self.device),
        )

    def held_drafts(self):
        """A random model's answers change with every update, so each step's is found first, outside the clock."""
        steps = [self.step(self.next_answer()) for _ in range(2 * len(self.clips))]
        seconds = sum(step.seconds for step in steps)
        gflop = sum(step.gflop for step in steps)
        self.save(held_draft_step=seconds / len(steps), held_draft_step_gflops=gflop / seconds)

    def next_answer(self):
        turn = self.next_turn()
        draft = []
        while True:  # decoding and verifying round differently, so a near tie can take another try
            reading = self.model.prefill(uniform_view(turn.clip, STUDENT_FRAMES), Role.STUDENT, turn.seed)
            decoded = self.model.decode(reading, PROBE, self.settings.max_answer_tokens, draft)
            del reading  # its activations
            if decoded == draft:
                return draft
            draft = decoded

    def missed_drafts(self):
        """The draft is wrong from its first token, and so is all speculation, so each token takes a step of its own."""
        speculate = decoding.speculate
        self.model.kernels._graph_decoders = None  # their graphs hold the real speculation
        with patch.object(decoding, "speculate", lambda *arguments: 0 * speculate(*arguments)):
            wrong_draft = [0] * self.settings.max_answer_tokens
            self.step(wrong_draft)  # captures the graph
            steps = [self.step(wrong_draft) for _ in self.clips]
            self.save(
                missed_draft_step=fmean(step.seconds for step in steps),
                missed_answer_tokens=fmean(len(step.answer) for step in steps),
            )
            token_seconds = self.seconds_per_token()
        self.model.kernels._graph_decoders = None
        weight_reading_seconds = self.flops.weights * self.dtype.itemsize / bytes_per_second(self.device)
        self.save(token_ms=1e3 * token_seconds, token_floor_ms=1e3 * weight_reading_seconds)

    def seconds_per_token(self):
        """From the difference between a whole answer and its first token."""
        reading = self.model.prefill(uniform_view(self.clips[0], STUDENT_FRAMES), Role.STUDENT)
        answers = []

        def decode(max_tokens):
            answers.append(self.model.decode(reading, PROBE, max_tokens))

        first_token = median(timed(decode, 1) for _ in range(5))
        whole_answer = median(timed(decode, self.settings.max_answer_tokens) for _ in range(5))
        return (whole_answer - first_token) / max(1, len(answers[-1]) - 1)

    def short_evaluation(self):
        """Base and adapter, on ten questions about one clip."""

        def evaluate(video):
            for adapter in (None, self.trainer.adapter):
                self.model.use(adapter)
                list(answer(Replier(self.model), STATEGEN, [video], FRAMES, MAX_NEW_TOKENS))

        warm_up, video = self.job.videos(QUESTIONS)[:2]
        evaluate(warm_up)
        _, questions = video
        self.save(eval=timed(evaluate, video), questions=len(questions))

    def long_evaluation(self):
        """The adapter at 64 frames, from files that nothing has read, until the cache is written."""

        def evaluate(videos):
            list(answer(Replier(self.model), STATEGEN, videos, LONG_FRAMES, LONG_NEW_TOKENS))
            if hasattr(self.model.cache, "flush"):
                self.model.cache.flush()

        warm_up, _, *videos = self.job.videos(LONG_QUESTIONS)
        if self.model.kernels.joins_passes:
            evaluate([warm_up])
        seconds = timed(evaluate, videos) / len(videos)

        clip, questions = warm_up
        tokens = self.prompt_tokens(clip, LONG_FRAMES, " ".join(question.prompt for question in questions))
        gflops = self.flops.video(LONG_FRAMES, tokens) / seconds / 1e9
        self.save(long_eval_video=seconds, long_eval_gflops=gflops, long_eval_tokens=tokens)


def measure(job):
    side = Side(job)
    side.run()
    side.held_drafts()
    side.missed_drafts()
    side.short_evaluation()
    side.long_evaluation()
    side.save(all_compilation=side.compiling_seconds, fast_path_failed=getattr(side.model.kernels, "has_failed", False))
