"""Asking the model for its answer to a closed question, when its reply was cut off or can't be read.

The model goes on from its own reply and "Answer:". Nothing here looks at the right answer.
"""

import re
from collections.abc import Sequence

from s3t.backbones.base import Backbone, Choice, Request
from s3t.benchmarks import Question
from s3t.questions.numerals import NUMBER, number
from s3t.questions.question import LETTERS
from s3t.questions.replies.rules import THOUGHT
from s3t.questions.text import plain

CUE = "Answer:"
NUMBER_TOKENS = 8
LARGEST_NUMBER_TOKEN = 999  # some tokenizers have a token for each group of up to three digits
SPARE_TOKENS = 64  # of the context, for the cue, the answer, and the chat template around the question
YES_OR_NO = {"yes": ["Yes", "yes"], "no": ["No", "no"]}


def is_closed(question: Question) -> bool:
    """Whether the answer must be an option, a number, or yes or no."""
    return bool(question.choices) or question.wants_number or question.wants_yes_or_no


def complete_answers(model: Backbone, asked: Sequence[tuple[Question, Request]]) -> list[str]:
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
    question_tokens = len(model.tokenizer.encode(request.question, add_special_tokens=False))
    token_budget = max(0, model.context - request.reading.tokens - question_tokens - SPARE_TOKENS)
    text = model.text(request.answer[:token_budget])
    while (
        len(model.tokenizer.encode(text, add_special_tokens=False)) > token_budget
    ):  # broken characters take more tokens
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
        value = number(match[0]) if match else None
        if value:
            found[index] = value
    if rest := [index for index in range(len(requests)) if index not in found]:
        forced = _forced_numbers(model, [requests[index] for index in rest])
        found.update(zip(rest, forced, strict=True))
    return [found[index] for index in range(len(requests))]


def _forced_numbers(model: Backbone, requests: Sequence[Request]) -> list[str]:
    """The likeliest token that is a number, and any digits with which the model then goes on."""
    token_ids = []
    token_texts = []
    for text in map(str, range(LARGEST_NUMBER_TOKEN + 1)):
        token_id = model.tokenizer.convert_tokens_to_ids(text)
        if token_id not in (None, model.tokenizer.unk_token_id):
            token_ids.append(token_id)
            token_texts.append(text)

    # Scoring any one token gives the logits that follow the start.
    probes = [request._replace(start=f"{request.start} ", answer=token_ids[:1]) for request in requests]
    openings = []
    for logits in model.score_many(probes):  # [1, vocabulary]
        likeliest = int(logits[0, token_ids].argmax())
        openings.append(token_texts[likeliest])

    begun = [
        request._replace(start=f"{request.start} {opening}")
        for request, opening in zip(requests, openings, strict=True)
    ]
    numbers = []
    for opening, tokens in zip(openings, model.decode_many(begun, NUMBER_TOKENS, stop=[" ", "\n"]), strict=True):
        more_digits = re.split("[^0-9]", model.tokenizer.decode(tokens))[0]
        numbers.append(opening + more_digits)
    return numbers
