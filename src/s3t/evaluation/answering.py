"""Putting questions to a model, all of a video's at once."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from random import Random

from s3t import log
from s3t.backbones.base import Backbone, Request
from s3t.benchmarks import Benchmark, Question
from s3t.storage.files import Json
from s3t.video import Clip, UnusableClip, View, uniform_grid, uniform_view

EVERYTHING = slice(None)


def _shuffled(clip: Clip, frames: int) -> View:
    indices = uniform_grid(clip.num_frames, frames)
    Random(clip.name).shuffle(indices)
    return View.of(clip, indices, recurs=True).evenly_timed()


def _ends(clip: Clip, frames: int) -> View:
    view = uniform_view(clip, frames)
    count = len(view.indices)
    return replace(view, indices=(0,) * (count // 2) + (clip.num_frames - 1,) * (count - count // 2))


CONTROLS: dict[str, Callable[[Clip, int], View | None]] = {
    "blind": lambda _clip, _frames: None,
    "last-frame": lambda clip, _: View.of(clip, [clip.num_frames - 1], recurs=True),
    "ends": _ends,
    "shuffled": _shuffled,
}


def answer(
    model: Backbone,
    benchmark: Benchmark,
    videos: Sequence[tuple[Clip | None, Sequence[Question]]],
    frames: int,
    max_new_tokens: int,
    control: str | None = None,
    *,
    done: Container[int] = (),
    share: slice = EVERYTHING,
    skip_missing: bool = False,
) -> Iterator[Json]:
    """A record for each question that isn't `done`, in this process's `share` of the batches.

    A batch is one or a few videos with all of their questions. It is the same whatever is done, since its rounding
    could tip an answer. With `skip_missing`, a video that has gone bad since it was opened gets no records.
    """
    show = CONTROLS[control] if control else uniform_view
    shown = [(show(clip, frames) if clip else None, questions) for clip, questions in videos]
    size = model.views_at_once(max((len(view.indices) for view, _ in shown if view), default=1))
    batches = [shown[start : start + size] for start in range(0, len(shown), size)][share]
    batches = [batch for batch in batches if any(each.index not in done for _, asked in batch for each in asked)]
    model.expect([view for batch in batches for view, _ in batch if view])
    for batch in batches:
        while batch:
            try:
                records, batch = _answer_batch(model, benchmark, batch, max_new_tokens), []
            except UnusableClip as error:
                rest = [(view, asked) for view, asked in batch if not view or view.clip.path != error.path]
                if not skip_missing or len(rest) == len(batch):
                    raise
                log.warning("Leaving out the questions on %s", error)
                records, batch = [], rest
            yield from (each for each in records if each["index"] not in done)


def _answer_batch(
    model: Backbone, benchmark: Benchmark, batch: Sequence[tuple[View | None, Sequence[Question]]], max_new_tokens: int
) -> list[Json]:
    readings = zip(model.prefill_many([view for view, _ in batch]), batch, strict=True)
    asked = [(reading, question) for reading, (_, questions) in readings for question in questions]
    replies = model.decode_many([Request(reading, question.prompt) for reading, question in asked], max_new_tokens)
    return [
        record(benchmark, question, model.text(tokens), reading.view.clip.source_digest if reading.view else None)
        | {"frames": len(reading.view.indices) if reading.view else 0, "pixels": reading.frame_size}
        for (reading, question), tokens in zip(asked, replies, strict=True)
    ]


def scored(benchmark: Benchmark, question: Question, response: str) -> Json:
    """The answer that the benchmark finds in a reply, and its credit."""
    prediction = benchmark.extract(question, response)
    return {"score": 0.0 if prediction is None else benchmark.credit(question, prediction), "prediction": prediction}


def record(benchmark: Benchmark, question: Question, response: str, video_hash: str | None = None) -> Json:
    """All that is stored about one reply. Every table is made from these."""
    span = question.span and [time if math.isfinite(time) else None for time in question.span]
    return {
        "index": question.index,
        "prompt": question.prompt,
        "response": response,
        **scored(benchmark, question, response),
        "answer": question.answer,
        "numeric": question.numeric,
        "question": question.text,
        "task": question.task,
        "groups": dict(question.groups),
        "video": question.video,
        "clip": {"path": str(question.path.absolute()), "span": span, "fps": question.fps}
        | ({"digest": video_hash[:16]} if video_hash else {}),
    }
