"""Finding a moment or a duration in a passage, as a number in the unit that the question names."""

import re
from collections.abc import Sequence

from s3t.questions.numerals import TIME, seconds
from s3t.questions.replies.clauses import affirmed
from s3t.questions.replies.counts import ASKS_FOR_A_COUNT, BOUND, QUESTION_WORDS, CountReader
from s3t.questions.text import plain, stems

UNIT = r"(?:millisecond|second|minute|hour)"
NAMES_A_UNIT = rf"(?:\b(?:how many(?: \w+)?|number of|in) |\()({UNIT}s|ms)\b(?! \d)|\b(?:what|which) ({UNIT})\b"
ASKS_WHEN = (
    r"\b(?:when (?:do|does|did|is|are|was|were|will|has)|(?:what|which) (?:time(?:stamp)?|point|moment|second))\b"
    r"|第几秒|什么时候"
)
ASKS_HOW_LONG = (
    r"\bhow (?:long|soon|much time)\b|(?:\A|(?:\bis|'s|\bwas|\bgive) the (?:\w+ )?)(?:time|timestamp|duration)\b"
    r"|几秒|多少秒|多久|多长时间"
)
ASKS_FOR_A_TIME = f"{NAMES_A_UNIT}|{ASKS_WHEN}|{ASKS_HOW_LONG}"
LEAD_IN = r"(?:(?:at|after|for|in|about|around|approximately) ){0,2}"
# These apply once each time is written as "65s".
REWRITTEN = r"(?<![\d.])(-?\d[\d.]*)s(?![a-z])"
RANGE_OR_LIMIT = rf"(?:(?<![\d.])[\d.]+s? ?(?:[-–]|to|or|and|until) ?|\b(?:before|under|over|within) ){REWRITTEN}"
VIDEO_LENGTH = rf"{REWRITTEN} (?:video|clip)"


def asks_for_a_time(question: str) -> bool:
    """Whether the question asks when or how long, and not for a count such as "How many cups fall in 5 seconds?"."""
    asked = plain(question).lower()
    return bool(re.search(ASKS_FOR_A_TIME, asked)) and not re.search(ASKS_FOR_A_COUNT, asked)


def is_time(text: str) -> bool:
    """Whether the text is one time and nothing else, as "00:20" and "About 10 seconds." are."""
    return bool(re.fullmatch(rf"{LEAD_IN}{TIME}\.?", plain(text).lower()))


class TimeReader(CountReader):
    """Reads "1:05" and "65 seconds" alike. The unit is the second, unless the question names another."""

    def __init__(self, question: str) -> None:
        super().__init__(plain(question).lower())
        named = re.search(NAMES_A_UNIT, self.question)
        self.unit = seconds(f"1 {named[1] or named[2]}") if named else 1

    def opening_value(self, text: str) -> str | None:
        is_timeline = len(re.findall(rf"(?mi)^[-•( ]*{TIME}", text)) > 1
        # "At 10." stands by itself, but "At 10, it is still red" doesn't.
        opening = re.sub(rf"\A{LEAD_IN}(?=[\d.]+(?:\Z|\.\s))", "", self._rewritten(text, suffix=""))
        return None if is_timeline else super().opening_value(opening)

    def value_in(self, passage: str) -> str | None:
        if value := self.opening_value(passage):
            return value
        text = re.sub(f"{RANGE_OR_LIMIT}|{BOUND}", " ", self._rewritten(passage))
        found = set(re.findall(REWRITTEN, affirmed(text)))
        if len(found) > 1:
            # "It opens at 5 s and stays open for 10 s" has both a moment and a duration.
            aside = "for|until" if re.search(ASKS_WHEN, self.question) else "at|from|until"
            found -= set(re.findall(rf"\b(?:{aside}) (?:about )?{REWRITTEN}", text))
            found -= set(re.findall(VIDEO_LENGTH, text))
            found -= set(re.findall(REWRITTEN, self._rewritten(self.question)))
        return found.pop() if len(found) == 1 else None

    def direct_answers(self, all_sentences: Sequence[str]) -> Sequence[str]:
        """The sentences that name the whole event, since a reply may give the times of similar ones too."""
        event = re.sub(ASKS_FOR_A_TIME, "", self.question)
        wanted = set(stems(event)) - QUESTION_WORDS - {"at", "for"}
        return [each for each in all_sentences if wanted <= set(stems(each))]

    def _rewritten(self, text: str, suffix: str = "s") -> str:
        def in_unit(time: re.Match[str]) -> str:
            return f"{float(seconds(time[0]) / self.unit):f}".rstrip("0").removesuffix(".") + suffix

        return re.sub(TIME, in_unit, text.lower())
