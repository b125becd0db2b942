"""Finding an answer that is given in words: yes or no, a short phrase, or one of the question's options."""

import re
from collections.abc import Sequence
from functools import cached_property
from string import ascii_uppercase

from s3t.questions.replies.rules import CLAUSE_END, DENIES, GIVES_UP, AnswerReader, affirmed, clauses
from s3t.questions.text import ENDING, FILLERS, NUMBER, number, numbers, stems, words

ABBREVIATIONS = {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}
FORMS = {"yes": r"yes|yeah|yep|true|是的?|对|有", "no": r"no|nope|false|not true|不是?|否|没有"}
LEAD_IN = r"(?:(?:that|this|it) (?:is|s) |i (?:think|d say|would say) )?"
SUBJECT = r"(?: (?:it|he|she|they|there|the|that|this|i|we)\b.*)?"  # "No it stays" is a no, and "No cup falls" isn't
AUXILIARIES = ("this", "that", "there", "has", "hav", "had", "can", "will")
HEDGE = r"(?i)\b(?:whether|if|may|might|could|would|to (?:determine|tell|see))\b"
NEGATION = r"(?i)\b(?:not|no|never|cannot)\b|n't\b"


class YesOrNoReader(AnswerReader):
    """Reads yes or no, and true or false."""

    def opening_value(self, text: str) -> str | None:
        said = [_said_in(clause) for clause in re.split(rf"{CLAUSE_END}|:", text[:200]) if clause.strip()]
        is_contradicted = len({*said[:2]} - {None}) > 1
        return said[0] if said and not is_contradicted else None

    def value_in(self, passage: str) -> str | None:
        alone = words(passage)
        if answer := ABBREVIATIONS.get(number(alone) or alone):
            return answer
        found = {_said_in(clause) for clause in re.split(rf"{CLAUSE_END}|:", passage)} - {None}
        if not found and not passage.endswith("?"):
            found = {self._restated_in(clause) for clause in clauses(passage)} - {None}
        return found.pop() if len(found) == 1 else None

    def _restated_in(self, clause: str) -> str | None:
        """To "Is the door open?", "The door is not open" says no."""
        asked = [word for word in stems(self.question) if word not in AUXILIARIES]
        if not asked or re.search(NEGATION, self.question):
            return None
        positive, negations = re.subn(NEGATION, " ", clause)
        said = iter(stems(positive))  # each `in` below goes on from where the last one stopped
        repeats_it_in_order = all(word in said for word in asked)
        if not repeats_it_in_order or re.search(HEDGE, clause) or re.search(GIVES_UP, clause):
            return None
        return "no" if negations else "yes"


def _said_in(clause: str) -> str | None:
    said = words(clause)
    for answer, form in FORMS.items():
        if re.fullmatch(f"{LEAD_IN}(?:{form}){SUBJECT}", said):
            return answer
    return None


ARTICLE = r"(?:(?:a|an|the) )?"
SUBJECT_AND_VERB = rf"^(?:it s|(?:\w+ ){{1,6}}?(?:is|are|was|were)) {ARTICLE}"
PREPOSITION = rf"^(?:in|on|at|to) {ARTICLE}"
LONGEST_PHRASE = 4


class PhraseReader(AnswerReader):
    """Reads a few words. The `expected` ones only settle how much of a sentence is its frame."""

    def __init__(self, expected: str) -> None:
        super().__init__()
        self.expected = expected

    def read(self, reply: str) -> str | None:
        return self.expected if self.expected and words(reply) == self.expected else super().read(reply)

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
        """There are none, since any short sentence would pass for an answer."""
        return []


MARK = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands before the lower-case letter of an option whose text was found
LABEL_WORD = r"(?i:option|choice|caption|sentence|statement|description|answer)"
# A bare capital is a label only after words like these. "Jug A" and "vitamin C" are names.
BEFORE_A_LABEL = rf"(?:\A|[,:(\[\"']|[选是为]|\b(?:{LABEL_WORD}s?|(?i:is|be|s|choose|pick|select|with|say|so)))\s*\(?"
IS_ENGLISH = rf"A (?!is\b|or\b|and\b|fits\b)[a-z{MARK}]|I[ ']"  # "A cup" and "I think" are no labels
BETWEEN_WORDS = rf"\W+(?:(?:{'|'.join(FILLERS)})\W+)*"
LONGEST_REWORDING = 30  # words
ORDINALS = ("first", "second", "third", "fourth", "fifth")
STOP_WORDS = {"in", "on", "at", "of", "to", "and", "then", "with", "from", "it", "video", "as", "for", "by", "that"}


class OptionReader(AnswerReader):
    """Finds one of the `choices` by its label, else by its text, else by the words that only it has.

    If the question `numbered` its options, a bare 2 is the second.
    """

    def __init__(self, question: str, choices: Sequence[str], *, numbered: bool = False) -> None:
        super().__init__(question)
        self.choices = dict(zip(ascii_uppercase, choices, strict=False))
        self.letter = f"[{''.join(self.choices)}]"
        self.is_numbered = numbered
        backwards = reversed(self.choices.items())  # so that an option that is listed twice goes by its first letter
        self._letters_by_text = {number(choice) or words(choice): letter for letter, choice in backwards}

    def read(self, reply: str) -> str | None:
        return self._quoted_option(reply) or super().read(reply)

    def _quoted_option(self, text: str) -> str | None:
        """The option that the text is, word for word. It may itself read as a doubt or a denial."""
        if re.fullmatch(rf"\W*{self.letter}\W*", text):
            return None
        said = words(text)
        return self._letters_by_text.get(number(said) or said)

    def opening_value(self, text: str) -> str | None:
        letter = self.letter
        text = re.sub(rf"\A\W*(?i:the )?{LABEL_WORD} (?=\(?{letter}\b)", "", self._with_letters(text))
        if alone := re.fullmatch(rf"\W*({letter})\W*", text):
            return alone[1]
        if quoted := self._quoted_option(text):
            return quoted
        alone_in_any_case = rf"(?i:\W*({letter})\W*\Z)"  # b
        before_a_mark = rf"""["'(\[]?({letter}|(?i:{letter})(?=[.)\]]))(?:[.):\],\n]|\s-)"""  # (B) or B: or b.
        opening = re.match(f"{alone_in_any_case}|{before_a_mark}", text)
        if opening is None:
            return None

        rest = text[opening.end() :]
        has_alternative = re.match(rf"\W*(?:or|and)\W+{letter}\b", rest)  # (A) or (B)
        opens_a_series = re.match(rf"\W*{letter}\)?, ?\(?{letter}\b(?! [a-z])", text)  # A, B
        is_rejected = re.match(r"\W*is (?:wrong|not|incorrect)", rest)
        if has_alternative or opens_a_series or is_rejected or self._is_a_list(text):
            return None
        return (opening[1] or opening[2]).upper()

    def value_in(self, passage: str) -> str | None:
        if self._is_a_list(passage):
            return None
        if letter := self.opening_value(passage):
            return letter
        text = affirmed(self._with_marks(self._with_letters(passage)))
        picked = self._labels_in(text) or self._marks_in(text)
        picked = picked or self._as_yes_or_no(passage) or self._by_their_own_words(text)
        return picked.pop() if len(picked) == 1 else None

    def gives_up(self, text: str) -> bool:
        """An option such as "Cannot be determined" is an answer."""
        return bool(re.search(GIVES_UP, text) and re.search(GIVES_UP, self._with_marks(text)))

    def _is_a_list(self, text: str) -> bool:
        """Whether it goes through the options, a line for each."""
        labels = re.findall(rf"(?m)^[^\w\n]*(?:{LABEL_WORD} )?([A-Z])[.):]", text)
        return len(labels) > 1 and "".join(labels[:2]) in ascii_uppercase

    def _with_letters(self, text: str) -> str:
        """Turn "option 2" and "second option" into "option B"."""
        for ordinal, letter in zip(ORDINALS, self.choices, strict=False):
            text = re.sub(rf"\b{ordinal} (option|choice|caption)\b", rf"\1 {letter}", text)
        before = "(?i:option|choice) "
        if self.is_numbered:  # then "caption 2" is a label too, and so is an opening "2."
            before = rf"{LABEL_WORD} |\A\W*(?=\d(?:[.):]|\W*\Z))"
        numbered = rf"({before})([1-9])\b(?!\.\d)"
        return re.sub(numbered, lambda found: found[1] + ascii_uppercase[int(found[2]) - 1], text)

    def _with_marks(self, text: str) -> str:
        """Each option's text is replaced by a mark, since it may hold a "not" or a comma."""
        text = re.sub(r"(?i)\b(?:that's|that is|you're|you are|all) right\b", "", text)
        if all(map(number, self.choices.values())):
            text = re.sub(f"(?i){NUMBER}", lambda found: number(found[0]) or found[0], text)
        for spelling, letter in self._spellings:
            text = spelling.sub(MARK + letter.lower(), text)
        return text

    @cached_property
    def _spellings(self) -> list[tuple[re.Pattern[str], str]]:
        """A pattern for each option's text, with any endings and articles. Longer ones come first."""
        found = []
        for text in sorted(self._letters_by_text, key=len, reverse=True):
            parts = [re.escape(stem) + (f"{ENDING}?" if stem.isalpha() else "") for stem in stems(text)]
            if parts and text not in ("yes", "no"):
                pattern = rf"(?i)(?<![a-z\d{MARK}])(?<!\d\.){BETWEEN_WORDS.join(parts)}(?![a-z\d]|\.\d)"
                found.append((re.compile(pattern), self._letters_by_text[text]))
        return found

    def _labels_in(self, text: str) -> set[str]:
        label = rf"(?!{IS_ENGLISH}){self.letter}(?![A-Za-z\d'])"
        runs = re.findall(rf"{BEFORE_A_LABEL}({label}(?:\W+(?:(?:or|and)\W+)?{label})*)", text)
        return {letter for run in runs for letter in re.findall("[A-Z]", run)}

    def _marks_in(self, text: str) -> set[str]:
        """Where the options are numbers, one that a later number follows was only a step on the way."""
        are_numbers = all(choice[:1].isdigit() for choice in self.choices.values())
        _, _, after_last_mark = text.rpartition(MARK)
        if are_numbers and set(numbers(after_last_mark)) - set(numbers(self.question)):
            return set()
        return {mark.upper() for mark in re.findall(f"{MARK}([a-z])", text)}

    def _as_yes_or_no(self, passage: str) -> set[str]:
        if not {"yes", "no"} <= self._letters_by_text.keys():
            return set()
        answer = YesOrNoReader(self.question).value_in(passage)
        return {self._letters_by_text[answer]} if answer else set()

    def _by_their_own_words(self, text: str) -> set[str]:
        """The options that a short passage rewords. It must have most of the words that set one apart."""
        said = set(stems(text))
        if len(said) > LONGEST_REWORDING or any(choice[:1].isdigit() for choice in self.choices.values()):
            return set()
        option_words = {letter: set(stems(option)) for option, letter in self._letters_by_text.items()}
        shares = {}
        for letter, own in option_words.items():
            shared = {word for other, theirs in option_words.items() if other != letter for word in theirs}
            distinctive = own - shared - set(stems(self.question))
            if (distinctive & said) - STOP_WORDS:
                shares[letter] = len(distinctive & said) / len(distinctive)
        return set(shares) if max(shares.values(), default=0) > 0.5 else set()
