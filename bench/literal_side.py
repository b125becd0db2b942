"""The baseline's times. Its steps share nothing, so a few stand for them all."""

from contextlib import nullcontext
from functools import partial
from statistics import fmean

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from bench.flops import VISITS
from bench.job import FRAMES, MAX_NEW_TOKENS, QUESTIONS
from bench.literal import LiteralTrainer, generate, stock_inputs
from bench.shapes import random_model
from bench.timing import matrix_gflops, peak_memory, save, timed
from s3t.video import load_pool

STEPS = 4  # the first warms the kernels up, and isn't in the mean


def measure(job):
    settings, device, dtype = job.open()
    clips = load_pool(settings.clips)
    keep = partial(save, job.out, "literal")
    if job.is_random:
        model = random_model(settings.model, device, dtype)
    else:
        model = AutoModelForImageTextToText.from_pretrained(settings.model, dtype=dtype, use_kernels=False).to(device)
    make_inputs = partial(stock_inputs, AutoProcessor.from_pretrained(settings.model))
    torch.manual_seed(0)
    trainer = LiteralTrainer(model, make_inputs, banned=[model.config.image_token_id])

    seconds = []
    lines = []
    rates = []
    for number in range(STEPS):
        seconds.append(timed(lambda clip: lines.append(trainer.step(clip)), clips[number % len(clips)]))
        rates.append(matrix_gflops(device, dtype))
        warm = fmean(seconds[1:] or seconds)
        keep(step_seconds=seconds, warm_step=warm, run=seconds[0] + warm * (VISITS * len(clips) - 1))
    lengths = [len(line["answer"]) for line in lines[1:]]
    keep(run_is_extrapolated=True, answer_tokens=fmean(lengths), matrix_gflops=fmean(rates), **peak_memory(device))

    def evaluate(clip, questions):
        for context in (trainer.model.disable_adapter, nullcontext):
            with context():
                for question in questions:
                    inputs = make_inputs(clip, FRAMES, question.prompt)
                    generate(trainer.model.eval(), inputs, MAX_NEW_TOKENS, trainer.banned)

    clip, questions = job.videos(QUESTIONS)[1]
    keep(eval=timed(evaluate, clip, questions), questions=len(questions))
