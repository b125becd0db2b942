"""Finding yes or no in a passage."""

import re

from s3t.questions.numerals import number
from s3t.questions.replies.clauses import CLAUSE_END, GIVES_UP, clauses
from s3t.questions.replies.rules import Reader
from s3t.questions.text import stems, words

ABBREVIATIONS = {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}
FORMS = {"yes": r"yes|yeah|yep|true|是的?|对|有", "no": r"no|nope|false|not true|不是?|否|没有"}
LEAD_IN = r"(?:(?:that|this|it) (?:is|s) |i (?:think|d say|would say) )?"
SUBJECT = r"(?: (?:it|he|she|they|there|the|that|this|i|we)\b.*)?"  # "No it stays" is a no, and "No cup falls" isn't
AUXILIARIES = ("this", "that", "there", "has", "hav", "had", "can", "will")
HEDGE = r"(?i)\b(?:whether|if|may|might|could|would|to (?:determine|tell|see))\b"
NEGATION = r"(?i)\b(?:not|no|never|cannot)\b|n't\b"


class YesOrNoReader(Reader):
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
