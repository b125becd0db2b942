"""Reading a reply as a person would. `rules.py` says where to look, and its subclasses what to look for."""

import re

from s3t.questions.replies.counts import ASKS_FOR_A_COUNT, ASKS_FOR_A_TIME, CountReader, TimeReader
from s3t.questions.text import TIME, plain

VERSION = 5
"""This is stored with scores. Raise it when any reply would be read otherwise."""


def stated_number(reply: str, question: str = "") -> str | None:
    """The number that a reply gives. It may be a time, if the question asks when or how long, and not how many."""
    asked = plain(question).lower()
    asks_for_a_time = re.search(ASKS_FOR_A_TIME, asked) and not re.search(ASKS_FOR_A_COUNT, asked)
    reader = TimeReader if asks_for_a_time and re.search(TIME, plain(reply).lower()) else CountReader
    return reader(question).read(reply)
