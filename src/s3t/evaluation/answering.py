"""Putting questions to a model, all of a video's at once."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from random import Random

from s3t import log
from s3t.backbones.base import Backbone, Request
from s3t.benchmarks import Benchmark, Question
from s3t.evaluation.completing import complete_answers, is_closed
from s3t.evaluation.replying import decode_replies
from s3t.evaluation.responses import Response, stored_span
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
    completes_answers: bool | None = None,
    done: Container[int] = (),
    share: slice = EVERYTHING,
    skip_missing: bool = False,
) -> Iterator[Json]:
    """A record for each question that isn't `done`, in this process's `share` of the batches.

    A batch is one or a few videos with all of their questions. It is the same whatever is done, since its rounding
    could tip an answer. With `skip_missing`, a video that has gone bad since it was opened gets no records.
    Unless `completes_answers` is given, the benchmark says whether the model is asked to complete "Answer:".
    """
    completes = benchmark.completes_answers if completes_answers is None else completes_answers
    show = CONTROLS[control] if control else uniform_view
    shown = [(show(clip, frames) if clip else None, questions) for clip, questions in videos]
    size = model.views_at_once(max((len(view.indices) for view, _ in shown if view), default=1))
    batches = [shown[start : start + size] for start in range(0, len(shown), size)][share]
    batches = [batch for batch in batches if any(each.index not in done for _, asked in batch for each in asked)]
    model.prefetch([view for batch in batches for view, _ in batch if view])
    for batch in batches:
        while batch:
            try:
                records = _answer_batch(model, benchmark, batch, max_new_tokens, completes)
                batch = []
            except UnusableClip as error:
                rest = [(view, asked) for view, asked in batch if not view or view.clip.path != error.path]
                if not skip_missing or len(rest) == len(batch):
                    raise
                log.warning("Leaving out the questions on %s", error)
                records, batch = [], rest
            yield from (each for each in records if each["index"] not in done)


def _answer_batch(
    model: Backbone,
    benchmark: Benchmark,
    batch: Sequence[tuple[View | None, Sequence[Question]]],
    max_new_tokens: int,
    completes_answers: bool,
) -> list[Json]:
    questions: list[Question] = []
    requests: list[Request] = []
    for reading, (_, asked) in zip(model.prefill_many([view for view, _ in batch]), batch, strict=True):
        questions += asked
        requests += [Request(reading, question.prompt) for question in asked]
    replies = decode_replies(model, requests, max_new_tokens)
    texts = [model.text(tokens) for tokens in replies]
    cut_off = [not tokens or tokens[-1] not in model.end_tokens for tokens in replies]

    unsettled = [
        place
        for place, question in enumerate(questions)
        if completes_answers
        and is_closed(question)
        and (cut_off[place] or benchmark.extract(question, Response(texts[place]).answer_to(question)) is None)
    ]
    answers = complete_answers(model, [(questions[place], requests[place], replies[place]) for place in unsettled])
    completions = dict(zip(unsettled, answers, strict=True))

    records = []
    for place, (question, request) in enumerate(zip(questions, requests, strict=True)):
        view = request.reading.view
        response = Response(texts[place], completions.get(place))
        shown = {"frames": len(view.indices) if view else 0, "pixels": request.reading.frame_size}
        video_hash = view.clip.source_digest if view else None
        records.append(record(benchmark, question, response, video_hash) | shown | {"cut_off": cut_off[place]})
    return records


def scored(benchmark: Benchmark, question: Question, response: Response) -> Json:
    """The answer that the benchmark finds in a reply, its credit, and how it was read."""
    completed = None if response.completion is None else benchmark.extract(question, response.completion)
    prediction = completed or benchmark.extract(question, response.answer_to(question))
    if prediction is None:
        return {"score": 0.0, "prediction": None, "read_by": None}
    read_by = "model" if completed else "rules"
    return {"score": benchmark.credit(question, prediction), "prediction": prediction, "read_by": read_by}


def record(benchmark: Benchmark, question: Question, response: Response, video_hash: str | None = None) -> Json:
    """All that is stored about one reply. Every table is made from these."""
    return {
        "index": question.index,
        "prompt": question.prompt,
        "response": response.text,
        **({"trace": response.trace} if response.trace else {}),
        "completion": response.completion,
        **scored(benchmark, question, response),
        "answer": question.answer,
        "numeric": question.numeric,
        "question": question.text,
        "task": question.task,
        "groups": dict(question.groups),
        "video": question.video,
        **({"block": question.block} if question.block else {}),
        "clip": {"path": str(question.path.absolute()), "span": stored_span(question), "fps": question.fps}
        | ({"digest": video_hash[:16]} if video_hash else {}),
    }
