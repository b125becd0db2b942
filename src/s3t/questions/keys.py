"""A sheet's right answers, brought into the form in which replies are read."""

import re
from functools import lru_cache

from s3t.questions.numerals import NUMBER, number
from s3t.questions.replies import stated_number, yes_or_no
from s3t.questions.replies.rules import CLOSES_THOUGHT, MARKED_ANSWERS
from s3t.questions.text import numbers, words

YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
# Where the answer doesn't settle it, a question's wording tells what to ask for.
OPENINGS = {
    "number": re.compile(r"(.* )?(how many|how often|what is the (total )?number)\b"),
    "yes or no": re.compile(r"(is|are|was|were|do|does|did|has|have|had|can|could|will|would)\b(?!.* or )"),
    "text": re.compile(""),
}
NAMES_THE_TWO = re.compile(r"\b(true (or|/) false|yes (or|/) no|t / f|y / n)\b")
MAY_ASK_FOR_A_LETTER = r"\b(what|which|who|where|letter|character|key|name|read|spell|type|write)\b"
POLITE_REQUEST = r"(can|could|will|would) you\b"


@lru_cache(maxsize=4096)
def bare_key(key: str) -> str:
    """The key without what a training set wraps it in: reasoning, `<answer>` tags, a box, or "The answer is"."""
    key = re.split(CLOSES_THOUGHT, key)[-1]
    for mark in MARKED_ANSWERS:
        if marked := re.findall(mark, key):
            key = marked[-1].strip("\"' \n")
    return re.sub(r"(?i)\A(?:the )?(?:correct |final )?answer(?: is:?|:) +", "", key.strip())


def free_answer(key: str, question: str) -> tuple[str, str]:
    """The key of a question without options as extraction would give it, and the name of its form."""
    asked = words(question)
    asked_for = next(form for form, opening in OPENINGS.items() if opening.match(asked))
    if not key:
        return "", asked_for
    said = words(key)
    if truth := _truth(key, said, asked, asked_for):
        return truth, "yes or no"
    if (count := _number(key, said, asked, asked_for)) is not None:
        return count, "number"
    return said, "text"


def _truth(key: str, said: str, asked: str, asked_for: str) -> str | None:
    """Yes or no, for keys such as `TRUE`, `T`, `1` and `No, it stays shut`."""
    if said in YES_NO:
        return YES_NO[said]
    is_yes_or_no = asked_for == "yes or no" and not re.match(POLITE_REQUEST, asked)
    if is_yes_or_no or NAMES_THE_TWO.search(asked):
        return yes_or_no(key)
    if said in ("y", "n", "t", "f") and asked_for != "number" and not re.search(MAY_ASK_FOR_A_LETTER, asked):
        return yes_or_no(key)
    return None


def _number(key: str, said: str, asked: str, asked_for: str) -> str | None:
    """The number in keys such as `4`, `4,5` and `four boxes`."""
    key = re.sub(r"^([-+]?\d+),(\d+)$", r"\1.\2", key.replace("−", "-"))
    if (value := number(key)) is not None:
        # "None" is a number only where one is asked for, and "3/4" may be a date or a score.
        may_be_text = re.fullmatch(r"(?i)none|(a )?half|\d+/\d+", key)
        return None if may_be_text and asked_for != "number" else value
    if asked_for == "number":
        key = re.sub(r"(?i)^no (?=\w+\.?$)", "0 ", key)
        return stated_number(key) if len(numbers(key)) == 1 else None
    # "2 cups" is a count if the question names the cups, and otherwise the noun is a part of the answer.
    counted = re.fullmatch(rf"({NUMBER}) (\w+)", said)
    if not counted:
        return None
    amount, noun = counted.groups()
    asks_for_a_count = re.search(rf"\b(count|number of)\b.* {re.escape(noun)}", asked)
    return number(amount) if asks_for_a_count else None
