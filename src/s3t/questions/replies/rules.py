"""Where in a reply its answer stands. The first rule that finds exactly one value gives the answer.

A reply that no rule settles is unread, since a guess could be another value.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from s3t.questions.text import numbers, plain

# A full stop after an option's letter, as in "B. red", doesn't end a sentence.
SENTENCE_END = r"(?:(?<=[.!?])|(?<=[.!?][\"')]))(?<!\b[A-Z]\.) +|\n"
CLAUSE_END = r"[.,;!?](?:\s|\Z)|\n|\s-\s|\b(?:but|because|since|so|therefore|though|although|whereas)\b|[；但]"
DENIES = r"(?i)\b(?:not|never|neither|nor|rather than|instead of|as opposed to|unlike)\b|n't\b|不是|不在|而非"
REJECTS = (
    r"(?i)\b(?:wrong|incorrect|false|impossible|unlikely|rule[ds]? out|eliminat\w+|no (?:indication|evidence|sign)s?"
    r"|(?:is|are|does|do|can)(?:n't| ?not)\b)|错|不对"
)
GIVES_UP = (
    r"(?i)\b(?:(?:can ?not|can't|unable to|impossible to|not possible to|no way to|hard to|difficult to|don't|do not)"
    r" (?:be )?(?:\w+ly )?(?:tell|say|know|determine|answer|count|sure|identify|calculate|help|assist|provide)"
    r"|no idea|not sure|not certain|unclear|unsure|(?:more|enough|additional) (?:\w+ )?(?:information|context|data))"
    r"|\b(?:not provided?|please provide|insufficient)\b|无法|不确定|不知道|看不清"
)
PLANS = (
    r"(?i)\A\W*(?:to (?:determine|decide|find|solve|answer|identify|calculate)"
    r"|let's (?!choose)|let us|we need|for example)"
)
SUPPOSES = r"(?i)\A\W*(?:suppose|if|whether|given that|(?:so )?(?:initially|originally|at first))\b"


def sentences(text: str) -> list[str]:
    """A line that ends in a colon is joined to the next one, which completes it."""
    joined = re.sub(r":[ \n]+", ": ", text)
    return [sentence for each in re.split(SENTENCE_END, joined) if (sentence := each.strip())]


def clauses(text: str) -> list[str]:
    """The parts between commas and conjunctions."""
    return re.split(CLAUSE_END, text)


def affirmed(text: str) -> str:
    """The text without the clauses that reject, doubt or suppose something, and without what follows a denial."""
    kept = []
    for clause in clauses(text):
        if not any(re.search(pattern, clause) for pattern in (REJECTS, GIVES_UP, PLANS, SUPPOSES)):
            kept.append(re.split(DENIES, clause)[0])
    return " , ".join(kept)


THOUGHT = r"(?:think|thinking|thought|reasoning|analysis)"
OPENS_THOUGHT = rf"(?i)<{THOUGHT}>|\[{THOUGHT}\]|◁think▷|<\|channel\|?>{THOUGHT}"
CLOSES_THOUGHT = rf"(?i)</{THOUGHT}>|\[/{THOUGHT}\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>"
SPECIAL_TOKEN = r"</?s>|<\|\w+\|>|<end_of_\w+>|</(?:final_)?answer>"

# Tags and boxes are rewritten as "Answer: …", so that one rule finds every stated answer.
MARKED_ANSWERS = (
    r"(?is)<(?:final_)?answer>((?:(?!<(?:final_)?answer>).){0,1000}?)(?:</(?:final_)?answer>|\Z)",  # <answer>4</answer>
    r"(?s)<\|begin_of_box\|>(.{0,500}?)<\|end_of_box\|>",  # GLM's box
    r"\\boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}",  # \boxed{4}, with braces up to three deep
    r"""(?i)["'](?:final_)?answer["']\s*:\s*("[^"]*"|'[^']*'|[^,}\n]+)""",  # "answer": 4, in JSON
)
IS = r"(?: (?:is|would be|should be|must be)\b[ :]*| ?[:=])"
SAYS_ANSWER = (
    rf"(?i)\banswer(?: (?:to|for|here)\b[^.:\n]{{0,60}}?)?{IS}"  # the answer to this is
    # the best option is
    rf"|\b(?:correct|best|closest|final|most \w+)(?: \w+)? (?:option|choice|match|caption|description|sentence|value)"
    rf"(?: [^.:\n]{{0,80}}?)??{IS}"
    r"|(?:答案|正确选项)(?:是|为|应该是|:):?"
)
REFUSES = r"(?i)\W*(?:none of|neither|not\b|n/a|unknown)"
CONCLUDES = (
    r"(?i)\A\W*(?:therefore|so|thus|hence|in (?:total|conclusion|summary|all)|overall|altogether|total|final)\b"
    r"|\bis (?:the )?(?:correct|best|right answer)\b|\A(?:因此|所以)"
)
TAKES_BACK = (
    r"(?i)\b(?:wait(?=[,.!:]| no\b| -)|correction:|scratch that|on second thoughts?|my mistake|i was wrong)|等等|更正"
)
REPHRASES = (
    r"(?i)\b(?:actually|i mean|(?<!'m )(?<!am )sorry)\b"
    r"|(?<=[.,] )no, (?=(?:it is |it's )?(?:\d|(?-i:[A-E])\b))|其实"  # 2. No, it is 3
)

# These keep the time linear in a reply that loops.
MOST_PASSAGES = 8
LONGEST_PASSAGE = 2000

SHORT = 200  # characters: about a sentence


class AnswerReader(ABC):
    """A subclass knows one form of answer, such as a count."""

    def __init__(self, question: str = "") -> None:
        self.question = question

    @abstractmethod
    def value_in(self, passage: str) -> str | None:
        """The one value that a passage affirms. None if it affirms none, or several."""

    def opening_value(self, text: str) -> str | None:
        """The value with which the text begins, if it stands by itself there, as in "3. I saw them fall"."""
        return None

    def direct_answers(self, all_sentences: Sequence[str]) -> Sequence[str]:
        """The sentences that answer the question in so many words. People usually begin with that."""
        return all_sentences[:1]

    def gives_up(self, text: str) -> bool:
        """Whether the text says that it can't tell."""
        return bool(re.search(GIVES_UP, text))

    def read(self, reply: str) -> str | None:
        """Return the reply's answer, or None if it gives none that is certain."""
        text = _final_text(reply)
        parts = sentences(text)
        if not parts:
            return None

        # 1. It says "the answer is". The last time counts.
        for statement in _stated_answers(text):
            if value := self.opening_value(statement) or self.value_in(statement):
                return value
            if re.match(REFUSES, statement) or self.gives_up(statement):
                return None

        # 2. It corrects itself, as in "2, actually 3".
        *earlier, corrected = re.split(REPHRASES, text)
        if earlier and len(text) < SHORT and (value := self.value_in(corrected.lstrip(" ,.:;!"))):
            return value

        # 3. It opens with the value, or has it on a last line of its own.
        if value := self.opening_value(text):
            return value
        *above, last_line = [line.strip() for line in text.split("\n") if line.strip()]
        stands_alone = above and len(last_line) < SHORT and not self.opening_value(above[-1])  # and doesn't end a list
        if stands_alone and (value := self.opening_value(last_line)):
            return value

        # 4. It concludes, as in "Therefore…".
        conclusions = [sentence for sentence in parts if re.search(CONCLUDES, sentence)]
        if conclusions and (value := self.value_in(conclusions[-1][:LONGEST_PASSAGE])):
            return value
        ends_with_its_conclusion = bool(conclusions) and conclusions[-1] == parts[-1]
        if ends_with_its_conclusion and numbers(parts[-1][:LONGEST_PASSAGE]):
            return None  # it comes to a number that isn't a possible answer
        if self.gives_up(parts[0]) or (conclusions and self.gives_up(conclusions[-1])):
            return None

        # 5. One sentence answers the question, and the others give reasons.
        for sentence in self.direct_answers(parts)[:MOST_PASSAGES]:
            is_assertion = not re.search(PLANS, sentence) and not sentence.endswith("?")
            if is_assertion and (value := self.value_in(sentence[:LONGEST_PASSAGE])):
                return value

        # 6. It affirms only one value anywhere.
        if len(text) > LONGEST_PASSAGE or self.gives_up(text):
            return None
        return self.value_in(text)


def _final_text(reply: str) -> str:
    """The reply without its reasoning, its markup, and whatever it takes back."""
    text = re.split(CLOSES_THOUGHT, reply)[-1]
    if not text.strip():
        text = reply
    text = re.split(OPENS_THOUGHT, text)[0]  # a thought that never ends has no answer
    for mark in MARKED_ANSWERS:
        text = re.sub(mark, lambda found: " Answer: " + found[1].strip("\"' \n") + "\n", text)
    text = plain(re.sub(SPECIAL_TOKEN, "", text)).replace("\r", "")
    own, *invented = re.split(r"\n(?:Question|Hint):", text)  # some models go on to ask themselves more
    if invented and "answer is" in own:
        text = own
    return re.split(TAKES_BACK, text)[-1].lstrip(" ,:;!").removeprefix(". ")


def _stated_answers(text: str) -> Iterator[str]:
    """The sentence after each "the answer is", from the last to the first."""
    cues = list(re.finditer(SAYS_ANSWER, text))
    for cue in reversed(cues[-MOST_PASSAGES:]):
        lead_in = clauses(text[max(0, cue.start() - SHORT) : cue.start()])[-1]
        rest = text[cue.end() : cue.end() + LONGEST_PASSAGE]
        if re.search(GIVES_UP, lead_in) or not rest.strip():
            continue
        statement, *after = sentences(rest)
        is_corrected_next = after and re.match(REPHRASES, after[0]) and len(after[0]) < 60  # "Actually, 3."
        if is_corrected_next:
            yield re.split(REPHRASES, after[0])[-1].lstrip(" ,")
        yield from reversed([each.lstrip(" ,") for each in re.split(REPHRASES, statement)])
