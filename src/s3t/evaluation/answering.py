"""Putting questions to a model, all of a video's at once, and making a record of each reply."""

from collections.abc import Container, Iterator, Sequence

from s3t import log
from s3t.backbones.base import Backbone, Request
from s3t.benchmarks import Benchmark, Question
from s3t.evaluation.completing import complete_answers, is_closed
from s3t.evaluation.controls import CONTROLS
from s3t.evaluation.replying import decode_replies
from s3t.evaluation.responses import Response, stored_span
from s3t.storage.files import Json
from s3t.video import Clip, UnusableClip, View, uniform_view

ALL_BATCHES = slice(None)

Batch = Sequence[tuple[View | None, Sequence[Question]]]
"""One or a few videos as the model is shown them, each with all of its questions."""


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
    shard: slice = ALL_BATCHES,
    skip_missing: bool = False,
) -> Iterator[Json]:
    """Yield a record for each question that isn't `done`, in this process's `shard` of the batches.

    With `skip_missing`, a video that has gone bad since it was opened gets no records. Unless `completes_answers` is
    given, the benchmark says whether the model is asked to complete "Answer:".
    """
    if completes_answers is None:
        completes_answers = benchmark.completes_answers
    make_view = CONTROLS[control] if control else uniform_view
    shown = [(make_view(clip, frames) if clip else None, questions) for clip, questions in videos]

    # The batches are the same whatever is done already, since a batch's rounding could tip an answer.
    most_frames = max((len(view.indices) for view, _ in shown if view), default=1)
    batch_size = model.views_at_once(most_frames)
    batches = [shown[start : start + batch_size] for start in range(0, len(shown), batch_size)]
    batches = [batch for batch in batches[shard] if not _is_done(batch, done)]
    model.prefetch([view for batch in batches for view, _ in batch if view])

    for batch in batches:
        while batch:  # it is tried again without each video that turns out to be bad
            try:
                records = _answer_batch(model, benchmark, batch, max_new_tokens, completes_answers)
            except UnusableClip as error:
                usable = [(view, asked) for view, asked in batch if not view or view.clip.path != error.path]
                if not skip_missing or len(usable) == len(batch):
                    raise
                log.warning("Leaving out the questions on %s", error)
                batch = usable
            else:
                yield from (record for record in records if record["index"] not in done)
                break


def _is_done(batch: Batch, done: Container[int]) -> bool:
    return all(question.index in done for _, questions in batch for question in questions)


def _answer_batch(
    model: Backbone, benchmark: Benchmark, batch: Batch, max_new_tokens: int, completes_answers: bool
) -> list[Json]:
    # Each video is prefilled once, for all of its questions.
    readings = model.prefill_many([view for view, _ in batch])
    questions: list[Question] = []
    requests: list[Request] = []
    for reading, (_, asked) in zip(readings, batch, strict=True):
        questions += asked
        requests += [Request(reading, question.prompt) for question in asked]

    replies = decode_replies(model, requests, max_new_tokens)
    texts = [model.text(tokens) for tokens in replies]
    cut_off = [not tokens or tokens[-1] not in model.end_tokens for tokens in replies]
    extracted = [extract(benchmark, question, text) for question, text in zip(questions, texts, strict=True)]

    completions = {}
    if completes_answers:
        unsettled = [
            index
            for index, question in enumerate(questions)
            if is_closed(question) and (cut_off[index] or extracted[index] is None)
        ]
        answers = complete_answers(model, [(questions[index], requests[index], replies[index]) for index in unsettled])
        completions = dict(zip(unsettled, answers, strict=True))

    records = []
    for index, question in enumerate(questions):
        reading = requests[index].reading
        video_hash = reading.view.clip.source_digest if reading.view else None
        response = Response(texts[index], completions.get(index))
        record = make_record(benchmark, question, response, extracted[index], video_hash)
        record["frames"] = len(reading.view.indices) if reading.view else 0
        record["pixels"] = reading.frame_size
        record["cut_off"] = cut_off[index]
        records.append(record)
    return records


def extract(benchmark: Benchmark, question: Question, reply: str) -> str | None:
    """The answer that the benchmark's rules find in a reply, after any trace."""
    return benchmark.extract(question, Response(reply).answer_to(question))


def score(benchmark: Benchmark, question: Question, extracted: str | None, completion: str | None) -> Json:
    """A record's `score`, `prediction` and `read_by`. The model's completion wins over what the rules extracted."""
    completed = None if completion is None else benchmark.extract(question, completion)
    prediction = completed or extracted
    if prediction is None:
        return {"score": 0.0, "prediction": None, "read_by": None}
    read_by = "model" if completed else "rules"
    return {"score": benchmark.credit(question, prediction), "prediction": prediction, "read_by": read_by}


def make_record(
    benchmark: Benchmark, question: Question, response: Response, extracted: str | None, video_hash: str | None
) -> Json:
    """All that is stored about one reply. Every table is made from these records."""
    record: Json = {"index": question.index, "prompt": question.prompt, "response": response.text}
    if trace := response.trace:
        record["trace"] = trace
    record |= {
        "completion": response.completion,
        **score(benchmark, question, extracted, response.completion),
        "answer": question.answer,
        "numeric": question.numeric,
        "question": question.text,
        "task": question.task,
        "groups": dict(question.groups),
        "video": question.video,
    }
    if question.block:
        record["block"] = question.block
    record["clip"] = {"path": str(question.path.absolute()), "span": stored_span(question), "fps": question.fps}
    if video_hash:
        record["clip"]["digest"] = video_hash[:16]
    return record
