"""Finding a count in a passage, among the wholes and the question's own numbers, or a moment or a duration."""

import re
from collections.abc import Sequence

from s3t.questions.replies.rules import AnswerReader, affirmed, sentences
from s3t.questions.text import NUMBER, TIME, number, numbers, plain, seconds, stems

ASKS_FOR_A_COUNT = r"\b(?:how many|number of) (?!(?:[a-z]+ )?(?:\w*seconds|minutes|hours)\b)|\bin frames\b"
PLACE = r"(?:frames?|s|sec|seconds?|minutes?)\b"  # the unit of a place in the video
# Numbers that are struck out before the count is looked for
NOT_COUNTS = (
    r"(?m)^\d+[.)] ",  # an item of a list
    r"(?<!\d)\d+:\d\d(?::\d\d)?(?:\.\d+)?",  # 0:12
    r"(?<![\d.])\d+ to \d+\b",  # 3 to 5
    r"(?<!\d)\d+(?:st|nd|rd|th)\b",  # 2nd
    r"\b(?:each|this|that|the|no|which|every|another|any|other)(?: (?!is\b|are\b|only\b)\w+)? ones?\b",  # the red one
    rf"\b(?:step|frame|second|t ?=|#) ?{NUMBER}",  # frame 7
    rf"\b(?:(?:out of|among|(?<=\d )of)|(?:of|among) (?:the|all)|these|those) {NUMBER}",  # out of five
    rf"\b(?:at|after|in|within|over|across|during)(?: the| these| all| about)? {NUMBER}[ -]?{PLACE}",  # after 3 s
    r"\b(?:in|since|from|to|after|before) (?:the )?(?:19|20)\d\ds?\b",  # in 2019
    r"\bat once\b|\bonce (?:the|a|it|he|she|they)\b",  # once the door opens
    r"第[\d一二三四五六七八九十百]+|(?<!\d)\d+ ?[秒帧]",  # an ordinal or a time in Chinese
)
# A bound or an unfinished sum, which gives no count: "more than 3", "3 or fewer", "is x + 2"
BOUND = (
    rf"\b(?:\w+ than|at least|at most|(?:are|were) (?:over|under)|up to) {NUMBER}"
    rf"|{NUMBER}\S* or (?:more|fewer|less)|\bis [a-z (/)\d]{{1,30}}[a-z)] [-+] \d+\W*\Z|half of|至少|超过"
)
# "3." or "3, since…", but not "3, maybe 4"
OPENS_WITH_A_NUMBER = rf"({NUMBER})(?:[.!:]?\s*\Z|[.!:]\s|\s*[\n(]|, (?!(?:or |and |maybe )?{NUMBER}))"
# What a sentence with several numbers comes to: "a total of 5", "the number of cups is 5", "5 cups are left"
RESULTS = (
    rf"(?:total(?: of| is)?:? |= ?|一共有?|总共有?|\b(?:left with|leaves|leaving|resulting in) )({NUMBER})",
    rf"\b(?:number|count|total|remaining)\b[^,]* (?:is|are):? ({NUMBER})",
    rf"(?:\A|,)[^\d,]*?({NUMBER}) (?:of (?:them|these)|(?:[a-z]+ ){{0,3}}(?:left|remain\w*|in total|in all))\b",
)
NOTHING = (  # Ways to say 0, as in "there are no cups"
    r"\b(?:there (?:are|is|were|was)|leaves|has|have) no\b(?! more| other)(?= (?:\w+ ){0,2}(?:\w+s|people|one)\b)"
    r"|\Ano \w+ (?:are )?left|\Anever\W*\Z"
)
QUESTION_WORDS = {"how", "many", "often", "what", "there", "number", "of", "in", "video", "image", "unit"}
LONGEST_PLAIN_REPLY = 250  # characters. In a longer one, a lone number is seldom the answer.
LEAST_ECHO = 0.6  # the share of the question's words that a sentence must repeat to be its answer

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


class CountReader(AnswerReader):
    def opening_value(self, text: str) -> str | None:
        is_list = len(re.findall(r"(?m)^\d+[.)] ", text)) > 1
        opening = re.match(OPENS_WITH_A_NUMBER, text.lower())
        return number(opening[1]) if opening and not is_list else None

    def value_in(self, passage: str) -> str | None:
        if value := self.opening_value(passage):
            return value
        if len(passage) > LONGEST_PLAIN_REPLY and len(sentences(passage)) > 2:
            return None
        text = self._without_the_questions_numbers(passage.lower())
        if re.search(BOUND, text):
            return None
        if re.search(ASKS_FOR_A_COUNT, self.question.lower()):
            text = re.sub(TIME, " ", text)
        for pattern in NOT_COUNTS:
            text = re.sub(pattern, " ", text)
        text = re.sub(NOTHING, "0", text)

        # What follows in brackets or after a colon only breaks the count down: "9 balls (7 red, 2 blue)".
        headline = re.split(r"[(:]|, (?:namely|which|including)\b", text)[0]
        in_headline = set(numbers(affirmed(headline)))
        if len(in_headline) == 1 and "\n" not in text:
            return in_headline.pop()

        text = affirmed(re.sub(r"\([^()]*\)", " ", text))
        found = set(numbers(text))
        if len(found) > 1:
            found -= set(numbers(self.question))
        if len(found) == 1:
            return found.pop()
        return _result(text)

    def direct_answers(self, all_sentences: Sequence[str]) -> Sequence[str]:
        """The sentences that repeat the question's words, from the last. A first sentence often only sets the scene."""
        asked = re.split(r"(?i)(?=how many)", self.question)[-1]
        wanted = set(stems(asked)) - QUESTION_WORDS
        if not wanted or self.gives_up(all_sentences[-1]):
            return []
        echoes = [each for each in all_sentences if len(wanted.intersection(stems(each))) >= LEAST_ECHO * len(wanted)]
        return echoes[::-1]

    def _without_the_questions_numbers(self, text: str) -> str:
        """Drop "gate 2" where the question has those very words, and any bound on one of the question's numbers."""
        question = plain(self.question).lower()
        for before, written in re.findall(rf"\b([a-z]+[ -])({NUMBER})", question):
            if before.strip() not in ("is", "are", "was", "were", "the", "of"):
                text = re.sub(rf"\b{before}{re.escape(written)}(?!\d|\.\d)", before, text)
        asked = set(numbers(question))
        return re.sub(BOUND, lambda bound: " " if asked.intersection(numbers(bound[0])) else bound[0], text)


def _result(text: str) -> str | None:
    """The last of several numbers, if the words around it make it their outcome."""
    for pattern in RESULTS:
        matches = list(re.finditer(pattern, text))
        if matches and not numbers(text[matches[-1].end() :]):
            return number(matches[-1][1])
    return None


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
