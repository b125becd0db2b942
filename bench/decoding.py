"""The time of a decoded token that no draft foresaw, beside that of reading the language model's weights once."""

import tempfile
from statistics import median
from unittest.mock import patch

import torch

import s3t
from bench.timing import timed
from s3t.backbones.base import Role
from s3t.engine import decoding
from s3t.settings import DEMO_MODEL
from s3t.video import load_pool, uniform_view

QUESTION = "Describe the video in detail."
TOKENS = 48
REPEATS = 7


def main():
    with tempfile.TemporaryDirectory() as scratch:
        clips = s3t.generate(f"{scratch}/made", [0], preset="lamp") / "clips"
        run = s3t.train(
            DEMO_MODEL,
            clips,
            f"{scratch}/run",
            steps=1,
            settings={"examples": 0, "student_frames": 2, "teacher_frames": 4},
        )
        model = s3t.load(DEMO_MODEL, run)
        view = uniform_view(load_pool(clips)[0], 8)
        readings = {"Base": model.prefill(view, Role.REFERENCE), "Adapter": model.prefill(view, Role.TEACHER)}

    named = model.model.named_parameters()
    size = sum(weight.nbytes for name, weight in named if "text_model.layers" in name or "lm_head" in name)
    stand_in = torch.ones(size // 4)
    floor = min(timed(stand_in.sum) for _ in range(REPEATS))
    print(f"Reading {size / 1e6:.0f} MB once: {1e3 * floor:.1f} ms")

    speculate = decoding.speculate
    with patch.object(decoding, "speculate", lambda *arguments: 0 * speculate(*arguments)):
        for name, reading in readings.items():
            tokens = len(model.decode(reading, QUESTION, TOKENS))
            first, whole = (
                median(timed(model.decode, reading, QUESTION, limit) for _ in range(REPEATS)) for limit in (1, TOKENS)
            )
            seconds = (whole - first) / (tokens - 1)
            print(f"{name}: {1e3 * seconds:.1f} ms for each of {tokens} tokens, or {seconds / floor:.1f} times as long")


if __name__ == "__main__":
    main()
