"""The count in a free reply to the full-state probe."""

import re

from s3t.questions.numerals import NUMBER, number
from s3t.questions.text import numbers, plain
from s3t.stategen.scene import PALETTE

COLOURS = "|".join([*PALETTE, "white", "black", "gr[ae]y", "brown", "teal", "violet", "magenta", "turquoise"])


def reported_count(reply: str) -> float:
    """A stated total; else the sum of the colours' counts; else the first number; else how many colours are listed."""
    text = plain(reply).lower()
    total = re.search(
        rf"total\D{{0,20}}?({NUMBER})|({NUMBER}) (?:colou?red )?(?:balls|objects|squares|circles|in total)", text
    )
    if total:
        return float(number(total[1] or total[2]) or 0)
    stated = [float(each) for each in numbers(text)]
    colours = re.findall(rf"\b(?:{COLOURS})\b", text)
    one_for_each_colour = stated[: max(1, len(set(colours)))]  # a looping reply repeats its numbers
    return sum(one_for_each_colour) or len(colours)
