"""Reading a reply as a person would, where no official rule says otherwise.

Each reader looks at the part of the reply that states its answer, sets aside what is denied or beside the point, and
takes what is left if that is one value. Otherwise the reply counts as unparsed: a guess could be another value.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from string import ascii_uppercase

from s3t.benchmarks.numerals import NUMBER, number

VERSION = 3
"""Stored with scores. Raise it when any reply would be read otherwise."""

THOUGHT = r"(?:think|thinking|thought|reasoning|analysis)"
# In order of precedence. The last one of a kind counts.
MARKS = (
    r"(?is)<(?:final_)?answer>((?:(?!<(?:final_)?answer>).)*?)(?:</(?:final_)?answer>|\Z)",
    r"(?s)<\|begin_of_box\|>(.{0,500}?)<\|end_of_box\|>",
    r"\\boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}",
    r"""(?i)["'](?:final_)?answer["']\s*:\s*("[^"]*"|'[^']*'|[^,}\n]+)""",
)
SAYS_ANSWER = (
    r"(?i)(?:\b(?:answer|(?:correct|best) (?:option|choice))(?:(?: is| would be| should be| must be)\b[ :]*| ?[:=])"
    r"|(?:答案|正确选项)(?:是|为|应该是|:):?)\s*"
)
TAKES_BACK = (
    r"(?i)\b(?:wait(?=[,.!:]| no\b| -)|correction:|scratch that|on second thoughts?|my mistake|i was wrong)|等等|更正"
)
REPHRASES = r"(?i)\b(?:actually|i mean|sorry)\b|(?<=[.,] )no, (?=(?:it is |it's )?(?:\d|(?-i:[A-E])\b))|其实"
GIVES_UP = (
    r"(?i)\b(?:(?:can ?not|can't|unable to|impossible to|no way to|hard to|difficult to|don't|do not)"
    r" (?:be )?(?:tell|say|know|determine|answer|count|sure)|no idea|not sure|not certain|unclear|unsure)"
    r"|无法|不确定|不知道|看不清"
)
DENIES = r"(?i)\b(?:not|never|neither|nor|rather than|instead of)\b|n't\b|不是|不在|而非"
REJECTS = r"(?i)\b(?:wrong|incorrect|false|impossible|unlikely|(?:is|are|does|do|can)(?:n't| ?not)\b.*\Z)|错|不对"
CLAUSE_END = r"[.,;!?](?:\s|\Z)|\n|\s-\s|\b(?:but|because|since|so|therefore)\b|[。，；但]"
UNIT = r"(?:frames?|s|sec|seconds?|minutes?)\b"
NOT_COUNTS = (
    r"(?<!\d)\d+:\d\d(?::\d\d)?(?:\.\d+)?",
    r"(?<!\d)\d+(?:st|nd|rd|th)\b",
    r"\b(?:each|this|that|the|no|which|every|another|any|other)(?: \w+)? ones?\b",
    rf"\b(?:step|frame|second|t ?=|#) ?{NUMBER}",
    rf"\b(?:(?:out of|among|(?<=\d )of)|(?:of|among) (?:the|all|these|those)) {NUMBER}",
    rf"\b(?:at|after|in|within|over|across|during)(?: the| these| all| about)? {NUMBER}[ -]?{UNIT}",
    r"\bat once\b|\bonce (?:the|a|it|he|she|they)\b",
    r"第[\d一二三四五六七八九十百]+|(?<!\d)\d+ ?[秒帧]",
)
BOUNDS = (
    rf"\b(?:(?:more|less|fewer) than|at least|at most|(?:are|were) (?:over|under)|up to) {NUMBER}"
    r"|or more|or fewer|half of|至少|超过"
)
ABBREVIATIONS = {"y": "yes", "t": "yes", "1": "yes", "n": "no", "f": "no", "0": "no"}


def plain(text: str) -> str:
    """Without Markdown, LaTeX or typographic forms."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text).replace("。", ". ").replace("，", ", ")
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    return re.sub(r"\\(?:boxed|text[a-z]*|math[a-z]*|[()\[\],])|[*_`${}]", "", text).strip()


def words(text: str) -> str:
    """For comparing text: lower case, without punctuation or a leading article."""
    found = re.findall(
        r"(?<!\w)-?\d+(?:\.\d+)?(?!\w)|\w+|[^\w\s.,;:!?'\"()\[\]-]", plain(text.replace("_", " ")).casefold()
    )
    return " ".join(found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found)


def numbers(reply: str) -> list[str]:
    """All that a reply holds, in digits or in words, in one spelling."""
    return [value for found in re.findall(NUMBER, plain(reply).lower()) if (value := number(found))]


def _read(reply: str, reader: Callable[[str], str | None]) -> str | None:
    """Give `reader` the part of the reply that states its last answer."""
    text = re.split(rf"(?i)</{THOUGHT}>", reply)[-1]
    text = re.split(rf"(?i)<{THOUGHT}>", text if text.strip() else reply)[0]
    for mark in MARKS:
        if marked := re.findall(mark, text):
            return reader(re.split(SAYS_ANSWER, plain(marked[-1]).strip("\"'"))[-1])
    text = re.split(TAKES_BACK, plain(text))[-1]
    if len(parts := re.split(SAYS_ANSWER, text)) > 1:
        *_, text = parts
        is_doubted = re.search(GIVES_UP, re.split(CLAUSE_END, parts[-2])[-1])
        text = text if re.search(REPHRASES, text) else re.split(r"(?<!\b[A-Z])\.\s|\n", text)[0]
        return None if is_doubted else _last_version(text, reader)
    return None if re.search(GIVES_UP, text) else _last_version(text, reader)


def _last_version(text: str, reader: Callable[[str], str | None]) -> str | None:
    *earlier, last = (part.lstrip(" ,.:;!") for part in re.split(REPHRASES, text))
    if not earlier:
        return reader(text.lstrip(" ,:;!").removeprefix(". "))
    return reader(last) or (None if re.search(DENIES, last) else reader(earlier[-1]))


def _affirmed(text: str) -> str:
    """Without the clauses that reject something, or what follows a denial in its clause."""
    clauses = (clause for clause in re.split(CLAUSE_END, text) if not re.search(REJECTS, clause))
    return " , ".join(re.split(DENIES, clause)[0] for clause in clauses)


def _only(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def stated_number(reply: str) -> str | None:
    """The number that a reply gives as its answer."""
    return _read(reply, _number)


def _number(text: str) -> str | None:
    text = text.lower()
    if len(re.findall(r"(?m)^\d+[.)] ", text)) > 1:
        text = re.sub(r"(?m)^\d+[.)] ", "", text)
    if opening := re.match(rf"({NUMBER})(?:[.!:]?\s*\Z|[.!:]\s|\s*[\n(]|, (?!(?:or |and |maybe )?{NUMBER}))", text):
        return number(opening[1])
    if totals := re.findall(rf"(?:total(?: of| is)?:? |= ?|一共有?|总共有?)({NUMBER})\D{{0,20}}\Z", text):
        return number(totals[-1])
    if re.search(BOUNDS, text):
        return None
    for pattern in NOT_COUNTS:
        text = re.sub(pattern, " ", text)
    return _only(numbers(re.sub(r"\bthere (?:are|is|were|was) no\b(?! (?:more|other|way))", "0", _affirmed(text))))


def yes_or_no(reply: str) -> str | None:
    """From a clause that is yes or no, or that opens with it before its subject. "No cup falls" is neither."""
    return _read(reply, _yes_or_no)


def _yes_or_no(text: str) -> str | None:
    if alone := ABBREVIATIONS.get(number(words(text)) or words(text)):
        return alone
    forms = {"yes": r"yes|yeah|yep|true|是的?|对|有", "no": r"no|nope|false|not true|不是?|否|没有"}
    subject = r"(?: (?:it|he|she|they|there|the|that|this|i|we)\b.*)?"
    clauses = [words(clause) for clause in re.split(rf"{CLAUSE_END}|:", text)]
    opening = r"(?:(?:that|this|it) (?:is|s) |i (?:think|d say|would say) )?"
    return _only(
        answer
        for clause in clauses
        for answer, form in forms.items()
        if re.fullmatch(f"{opening}(?:{form}){subject}", clause)
    )


def chosen_letter(reply: str, choices: Sequence[str]) -> str | None:
    """The option that a reply picks, by its letter or its text. None if it picks none, or several."""
    options = {number(choice) or words(choice): key for key, choice in zip(ascii_uppercase, choices, strict=False)}
    letters = ascii_uppercase[: len(choices)]
    if words(reply) in options and len(reply.strip()) > 3:  # an option may itself read as a doubt, or a denial
        return options[words(reply)]
    return _read(reply, lambda text: _letter(text, options, letters))


def _letter(text: str, options: dict[str, str], letters: str) -> str | None:
    letter = f"[{letters}]"
    if alone := re.fullmatch(rf"\W*({letter})\W*", text):
        return alone[1]
    if (whole := number(words(text)) or words(text)) in options:
        return options[whole]
    opening = re.match(rf"(?i:\W*({letter})\W*\Z)|[(\[]?({letter}|(?i:{letter})(?=[.)\]]))(?:[.):\],\n]|\s-)(.*)", text)
    is_list = len(re.findall(rf"(?m)^[^\w\n]*{letter}[.):]", text)) > 1
    goes_on = rf"\W*(?:(?:or|and)\W+)?{letter}\b(?! [a-z])|\W*is (?:wrong|not|incorrect)"
    if opening and not is_list and not re.match(goes_on, opening[3] or ""):
        return (opening[1] or opening[2]).upper()
    # Options' texts are replaced by codes first, since they may hold a "not" or a comma.
    text = re.sub(r"(?i)\b(?:that's|that is|you're|you are|all) right\b", "", text)
    for option in sorted(filter(None, options), key=len, reverse=True):
        spelled = r"\W+".join(map(re.escape, option.split()))
        text = re.sub(rf"(?i)(?<![a-z\d<]){spelled}(?![a-z\d>])", f"<{ord(options[option])}>", text)
    text = _affirmed(text)
    # "A" and "I" before a word are English, not options.
    named = re.findall(rf"(?<![A-Za-z\d'])(?!A (?!is\b|or\b|and\b|fits\b)[a-z<]|I[ '])({letter})(?![A-Za-z\d'])", text)
    return _only(named or (chr(int(code)) for code in re.findall(r"<([6-9]\d)>", text)))


def short_phrase(reply: str, expected: str) -> str | None:
    """The words that a reply gives as its answer. A sentence around `expected` is unparsed, rather than wrong."""
    return expected if expected and words(reply) == expected else _read(reply, lambda text: _phrase(text, expected))


def _phrase(text: str, expected: str) -> str | None:
    said = words(text)
    stated = re.sub(r"^(?:it s|(?:\w+ ){1,6}?(?:is|are|was|were)) (?:(?:a|an|the) )?", "", said)
    if expected and expected in (said, stated, re.sub(r"^(?:in|on|at|to) (?:(?:a|an|the) )?", "", stated)):
        return expected
    holds_expected = bool(expected) and (
        f" {expected} " in f" {said} " or (not expected.isascii() and expected in said)
    )
    is_short = 0 < len(stated.split()) <= max(4, len(expected.split()) + 1)
    return stated if is_short and not holds_expected and not re.search(DENIES, text) else None
