"""Putting questions to a model, all of a video's at once, and making a record of each reply."""

from collections.abc import Container, Iterator, Sequence
from itertools import chain

from s3t.benchmarks import Benchmark, Question
from s3t.evaluation.arguments import CONTROLS
from s3t.evaluation.completing import complete_answers, is_closed
from s3t.evaluation.inputs import MakeView
from s3t.evaluation.replying import Asked, Replier
from s3t.evaluation.responses import Response, stored_span
from s3t.messages import log
from s3t.method.registry import split_reply
from s3t.storage.files import Json
from s3t.video import Clip, UnusableClip

ALL_BATCHES = slice(None)

Batch = Sequence[tuple[Question, Asked]]
"""All the questions on one or a few videos, each as it is put to the model."""


def answer(
    replier: Replier,
    benchmark: Benchmark,
    videos: Sequence[tuple[Clip | None, Sequence[Question]]],
    frames: int | None,
    max_new_tokens: int,
    control: str | None = None,
    *,
    make_view: MakeView | None = None,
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
    if control:
        make_view = CONTROLS[control]
    routes = replier.route([(clip, question.prompt) for clip, questions in videos for question in questions])

    def put(clip: Clip | None, question: Question) -> tuple[Question, Asked]:
        route = routes[clip, question.prompt]
        view = replier.view(clip, frames, route, make_view) if clip else None
        return question, Asked(view, question.prompt, route)

    by_video = [[put(clip, question) for question in questions] for clip, questions in videos]

    # The batches are the same whatever is done already, since a batch's rounding could tip an answer.
    most_frames = max((len(asked.view.indices) for own in by_video for _, asked in own if asked.view), default=1)
    size = replier.model.views_at_once(most_frames)
    batches: list[Batch] = [list(chain(*by_video[start : start + size])) for start in range(0, len(by_video), size)]
    batches = [batch for batch in batches[shard] if not all(question.index in done for question, _ in batch)]
    replier.prefetch([[asked for _, asked in batch] for batch in batches])

    for batch in batches:
        while batch:  # it is tried again without each video that turns out to be bad
            try:
                records = _answer_batch(replier, benchmark, batch, max_new_tokens, completes_answers)
            except UnusableClip as error:
                usable = [
                    (each, asked) for each, asked in batch if not asked.view or asked.view.clip.path != error.path
                ]
                if not skip_missing or len(usable) == len(batch):
                    raise
                log.warning("Leaving out the questions on %s", error)
                batch = usable
            else:
                yield from (record for record in records if record["index"] not in done)
                break


def _answer_batch(
    replier: Replier, benchmark: Benchmark, batch: Batch, max_new_tokens: int, completes_answers: bool
) -> list[Json]:
    questions = [question for question, _ in batch]
    replies = replier.reply([asked for _, asked in batch], max_new_tokens)
    extracted = [extract(benchmark, question, reply.text) for question, reply in zip(questions, replies, strict=True)]

    completions = {}
    if completes_answers:
        unsettled = [
            index
            for index, question in enumerate(questions)
            if is_closed(question) and (replies[index].is_cut_off or extracted[index] is None)
        ]
        answers = complete_answers(replier.model, [(questions[index], replies[index].request) for index in unsettled])
        completions = dict(zip(unsettled, answers, strict=True))

    records = []
    for index, ((question, asked), reply) in enumerate(zip(batch, replies, strict=True)):
        video_hash = asked.view.clip.source_digest if asked.view else None
        response = Response(reply.text, completions.get(index))
        record = make_record(benchmark, question, response, extracted[index], video_hash)
        record["frames"] = len(asked.view.indices) if asked.view else 0
        record["pixels"] = reply.frame_size
        record["cut_off"] = reply.is_cut_off
        if reply.replied_by:
            record["replied_by"] = reply.replied_by
        records.append(record)
    return records


def extract(benchmark: Benchmark, question: Question, reply: str) -> str | None:
    """The answer that the benchmark's rules find in a reply, after any trace."""
    _, final_answer = split_reply(reply, question.choices)
    return benchmark.extract(question, final_answer)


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
    trace, _ = split_reply(response.text)
    if trace:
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
