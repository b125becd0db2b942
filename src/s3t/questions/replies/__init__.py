"""Reading a reply as a person would. `rules.py` says where to look, and the other files what to look for."""

import re
from collections.abc import Sequence

from s3t.questions.numerals import TIME
from s3t.questions.replies.counts import CountReader
from s3t.questions.replies.letters import OptionReader
from s3t.questions.replies.phrases import PhraseReader
from s3t.questions.replies.rules import read
from s3t.questions.replies.times import TimeReader, asks_for_a_time
from s3t.questions.replies.truths import YesOrNoReader
from s3t.questions.text import plain, words

VERSION = 5
"""Stored with scores. Raise it when any reply would be read otherwise."""


def stated_number(reply: str, question: str = "") -> str | None:
    """The number that a reply gives as its answer. It may be a time, if the question asks for one."""
    if asks_for_a_time(question) and re.search(TIME, plain(reply).lower()):
        return stated_time(reply, question)
    return read(reply, CountReader(question))


def stated_time(reply: str, question: str) -> str | None:
    """The time that a reply gives as its answer, in the unit that the question names, or else in seconds."""
    return read(reply, TimeReader(question))


def yes_or_no(reply: str, question: str = "") -> str | None:
    """Whether a reply says "yes" or "no"."""
    return read(reply, YesOrNoReader(question))


def chosen_letter(reply: str, choices: Sequence[str], question: str = "", *, numbered: bool = False) -> str | None:
    """The letter of the option that a reply picks. If the question `numbered` its options, a bare 2 is the second."""
    reader = OptionReader(question, choices, numbered=numbered)
    return reader.quoted_option(reply) or read(reply, reader)


def short_phrase(reply: str, expected: str) -> str | None:
    """The words that a reply gives as its answer. A sentence around `expected` is unread, rather than wrong."""
    if expected and words(reply) == expected:
        return expected
    return read(reply, PhraseReader(expected))
