"""Putting questions to a model, all of a video's at once, and making a record of each reply.

If the reply to a closed question was cut off or can't be read, the model goes on from its own reply and "Answer:".
Such a completion never looks at the right answer.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import chain

from s3t.backbones.base import Backbone, Choice, Request
from s3t.benchmarks import Benchmark, Question
from s3t.evaluation.arguments import MakeView
from s3t.evaluation.replying import Asked, Replier
from s3t.evaluation.responses import Response, stored_span
from s3t.messages import log
from s3t.method.registry import split_reply
from s3t.questions.question import LETTERS
from s3t.questions.replies.rules import THOUGHT
from s3t.questions.text import NUMBER, number, plain
from s3t.storage.files import Json
from s3t.video import Clip, UnusableClip

ALL_BATCHES = slice(None)
CUE = "Answer:"
NUMBER_TOKENS = 8
LARGEST_NUMBER_TOKEN = 999  # some tokenizers have a token for each group of up to three digits
SPARE_TOKENS = 64  # of the context, for the cue, the answer, and the chat template around the question
YES_OR_NO = {"yes": ["Yes", "yes"], "no": ["No", "no"]}

Batch = Sequence[tuple[Question, Asked]]
"""All the questions on one or a few videos, each as it is put to the model."""


def answer(
    replier: Replier,
    benchmark: Benchmark,
    videos: Sequence[tuple[Clip | None, Sequence[Question]]],
    frames: int | None,
    max_new_tokens: int,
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
                usable = [(own, asked) for own, asked in batch if not asked.view or asked.view.clip.path != error.path]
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

    completions = {}
    if completes_answers:
        unsettled = {
            place: (question, reply.request)
            for place, (question, reply) in enumerate(zip(questions, replies, strict=True))
            if _is_closed(question) and (reply.is_cut_off or _extract(benchmark, question, reply.text) is None)
        }
        completions = dict(zip(unsettled, _complete_answers(replier.model, list(unsettled.values())), strict=True))

    records = []
    for place, ((question, asked), reply) in enumerate(zip(batch, replies, strict=True)):
        video_hash = asked.view.clip.source_digest if asked.view else None
        record = make_record(benchmark, question, Response(reply.text, completions.get(place)), video_hash)
        record["frames"] = len(asked.view.indices) if asked.view else 0
        record["pixels"] = reply.frame_size
        record["cut_off"] = reply.is_cut_off
        if reply.replied_by:
            record["replied_by"] = reply.replied_by
        records.append(record)
    return records


def _extract(benchmark: Benchmark, question: Question, reply: str) -> str | None:
    """The answer that the benchmark's rules find in a reply, after any working."""
    _, final_answer = split_reply(reply, question.choices)
    return benchmark.extract(question, final_answer)


def score(benchmark: Benchmark, question: Question, response: Response) -> Json:
    """A record's `score`, `prediction` and `read_by`. The model's completion wins over what the rules extract."""
    completed = None if response.completion is None else benchmark.extract(question, response.completion)
    prediction = completed or _extract(benchmark, question, response.text)
    if prediction is None:
        return {"score": 0.0, "prediction": None, "read_by": None}
    read_by = "model" if completed else "rules"
    return {"score": benchmark.credit(question, prediction), "prediction": prediction, "read_by": read_by}


def make_record(benchmark: Benchmark, question: Question, response: Response, video_hash: str | None) -> Json:
    """All that is stored about one reply. Every table is made from these records."""
    record: Json = {"index": question.index, "prompt": question.prompt, "response": response.text}
    trace, _ = split_reply(response.text)
    if trace:
        record["trace"] = trace
    record |= {
        "completion": response.completion,
        **score(benchmark, question, response),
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


def _is_closed(question: Question) -> bool:
    """Whether the answer must be an option, a number, or yes or no."""
    return bool(question.choices) or question.wants_number or question.wants_yes_or_no


def _complete_answers(model: Backbone, asked: Sequence[tuple[Question, Request]]) -> list[str]:
    """Return a valid answer to each closed question. Its request has the tokens of its reply as the `answer`."""
    questions = [question for question, _ in asked]
    requests = [request._replace(answer=(), start=_forced_start(model, request)) for _, request in asked]
    counted = [index for index, question in enumerate(questions) if question.wants_number]
    listed = [index for index, question in enumerate(questions) if not question.wants_number]
    answers: dict[int, str] = {}
    if counted:
        answers.update(zip(counted, _numbers(model, [requests[index] for index in counted]), strict=True))
    if listed:
        choices = [_choice(questions[index], requests[index]) for index in listed]
        for index, probabilities in zip(listed, model.probabilities_many(choices), strict=True):
            answers[index] = max(probabilities, key=probabilities.__getitem__)
    return [answers[index] for index in range(len(asked))]


def _forced_start(model: Backbone, request: Request) -> str:
    """As much of the reply as the context has room for, with any reasoning closed, and then the cue."""

    def length(text: str) -> int:
        return len(model.tokenizer.encode(text, add_special_tokens=False))

    token_budget = max(0, model.context - request.reading.tokens - length(request.question) - SPARE_TOKENS)
    text = model.text(request.answer[:token_budget])
    while length(text) > token_budget:  # broken characters take more tokens
        text = text[: len(text) * 3 // 4]
    if tags := re.findall(rf"(?i)<(/?)({THOUGHT})>", text):
        closing_slash, name = tags[-1]
        if not closing_slash:
            text += f"\n</{name}>"
    return f"{text}\n{CUE}".lstrip()


def _choice(question: Question, request: Request) -> Choice:
    letters = {letter: [letter, f"({letter}"] for letter in LETTERS[: len(question.choices)]}
    return Choice(request.reading, request.question, letters or YES_OR_NO, request.start)


def _numbers(model: Backbone, requests: Sequence[Request]) -> list[str]:
    """Numbers can't all be listed, so the model writes one. Where it writes something else, it must begin a digit."""
    found = {}
    for index, tokens in enumerate(model.decode_many(requests, NUMBER_TOKENS, stop=["\n"])):
        text = plain(model.text(tokens)).lower().lstrip("( ")
        match = re.match(NUMBER, text)
        if match and (value := number(match[0])):
            found[index] = value
    if rest := [index for index in range(len(requests)) if index not in found]:
        forced = _forced_numbers(model, [requests[index] for index in rest])
        found.update(zip(rest, forced, strict=True))
    return [found[index] for index in range(len(requests))]


def _forced_numbers(model: Backbone, requests: Sequence[Request]) -> list[str]:
    """The likeliest token that is a number, and any digits with which the model then goes on."""
    texts = [str(value) for value in range(LARGEST_NUMBER_TOKEN + 1)]
    text_of_token = dict(zip(model.tokenizer.convert_tokens_to_ids(texts), texts, strict=True))
    token_ids = [token for token in text_of_token if token not in (None, model.tokenizer.unk_token_id)]

    # Scoring any one token gives the logits that follow the start.
    probes = [request._replace(start=f"{request.start} ", answer=token_ids[:1]) for request in requests]
    openings = []
    for logits in model.score_many(probes):  # [1, vocabulary]
        likeliest = token_ids[int(logits[0, token_ids].argmax())]
        openings.append(text_of_token[likeliest])

    begun = [probe._replace(start=probe.start + text, answer=()) for probe, text in zip(probes, openings, strict=True)]
    numbers = []
    for opening, tokens in zip(openings, model.decode_many(begun, NUMBER_TOKENS, stop=[" ", "\n"]), strict=True):
        more_digits = re.split("[^0-9]", model.tokenizer.decode(tokens))[0]
        numbers.append(opening + more_digits)
    return numbers
