"""Finding the short answer to an open question in a passage."""

import re
from collections.abc import Sequence

from s3t.questions.replies.clauses import DENIES
from s3t.questions.replies.rules import Reader
from s3t.questions.text import words

ARTICLE = r"(?:(?:a|an|the) )?"
SUBJECT_AND_VERB = rf"^(?:it s|(?:\w+ ){{1,6}}?(?:is|are|was|were)) {ARTICLE}"
PREPOSITION = rf"^(?:in|on|at|to) {ARTICLE}"
LONGEST_PHRASE = 4


class PhraseReader(Reader):
    """Reads a few words. The `expected` ones only settle how much of a sentence is its frame."""

    def __init__(self, expected: str) -> None:
        super().__init__("")
        self.expected = expected

    def value_in(self, passage: str) -> str | None:
        expected = self.expected
        said = words(passage)
        stated = re.sub(SUBJECT_AND_VERB, "", said)
        if expected and expected in (said, stated, re.sub(PREPOSITION, "", stated)):
            return expected

        # A longer text that holds the expected words may or may not mean them, so it is left unread.
        spaced = " " if expected.isascii() else ""  # Chinese has no spaces between its words
        holds_expected = expected and f"{spaced}{expected}{spaced}" in f" {said} "
        is_short = 0 < len(stated.split()) <= max(LONGEST_PHRASE, len(expected.split()) + 1)
        is_denial = re.search(DENIES, passage) or self.gives_up(passage)
        return stated if is_short and not holds_expected and not is_denial else None

    def direct_answers(self, all_sentences: Sequence[str]) -> Sequence[str]:
        """None, since any short sentence would pass for an answer."""
        return []
