"""The many ways in which people dress a question: lead-ins, lettered options, and requests for a form of answer.

Questions about the states and other questions are dressed alike, so that only their content can bring a trace.
"""

from collections.abc import Sequence
from random import Random

from s3t.method.timeline.questions.kind import Result
from s3t.questions.vstat import LETTERS, prompt_for, with_options

LEAD_INS = [
    *("In this video, ", "In the clip, ", "During the video, ", "Throughout the footage, ", "Based on these frames, "),
    *("Please tell me: ", "Question: ", "Watch the video. ", "Look carefully at every frame. ", "I have a question. "),
]
ENDINGS = [" in the video", " in this video", " in this clip", " during the video", " in these frames", " here"]
OPTION_STYLES = ["({letter}) {text}", "({letter}) {text}", "{letter}. {text}", "{letter}) {text}", "{letter}: {text}"]
OPTION_HEADINGS = ["", "", "\n", "Options:\n", "Choices:\n"]
FOR_A_LETTER = [
    "Answer with the option's letter only.",
    "Answer with the option's letter from the given choices directly.",
    "Only give the best option.",
    "Reply with one letter.",
]
FOR_WORDS = ["Answer with a word or a short phrase only.", "Answer in one word.", "Keep it brief.", "Answer briefly."]
REQUESTS = {
    Result.NUMBER: [
        *("Answer with a single number only.", "Answer with a single number.", "Answer with a number."),
        *("Reply with just the number.", "Give one integer and nothing else.", "Answer briefly."),
    ],
    Result.YES_OR_NO: ["Answer with yes or no only.", "Answer yes or no.", "Yes or no?", "Answer in one word."],
    Result.VALUE: FOR_WORDS,
    Result.LIST_OF_VALUES: FOR_WORDS,
}


def dress(question: str, result: Result | None, options: Sequence[str], rng: Random) -> str:
    """A whole prompt. `result` is None for a question that wants a sentence or more."""
    if rng.random() < 0.25:
        question = question[:-1] + rng.choice(ENDINGS) + question[-1]
    elif rng.random() < 0.3:
        lead_in = rng.choice(LEAD_INS)
        question = lead_in + (question[0].lower() + question[1:] if lead_in.endswith(", ") else question)
    if rng.random() < 0.05:
        question = question.lower().rstrip("?.")
    if result is None:
        return question

    if rng.random() < 0.5:
        options = [option.capitalize() if result is Result.YES_OR_NO else option for option in options]
    is_number = result is Result.NUMBER
    if (options or is_number) and rng.random() < 0.25:
        return prompt_for(with_options(question, options), len(options))
    if options:
        style = rng.choice(OPTION_STYLES)
        lines = [style.format(letter=letter, text=text) for letter, text in zip(LETTERS, options, strict=False)]
        question += "\n" + rng.choice(OPTION_HEADINGS) + "\n".join(lines)
    if rng.random() < 0.35:
        return question
    return question + rng.choice(["\n", "\n", " "]) + rng.choice(FOR_A_LETTER if options else REQUESTS[result])
