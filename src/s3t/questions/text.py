"""Bringing text, numbers and times into one form, so that they can be compared."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

UNITS = (
    "zero one two three four five six seven eight nine ten"
    " eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
VALUES = {word: value for value, word in enumerate(UNITS.split())} | {"a": 1, "两": 2, "〇": 0}
VALUES |= {word: 10 * value for value, word in enumerate(TENS.split(), 2)}
VALUES |= {character: value for value, character in enumerate("零一二三四五六七八九")}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "十": 10, "百": 100, "千": 1000, "万": 10**4}
PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}
ALONE = {"none": 0, "once": 1, "twice": 2, "thrice": 3}

# Patterns, each built from those above it. Repeats are bounded, so that a long reply takes linear time.
_DIGIT_WORD = "|".join(UNITS.split()[:10])
_UNDER_TWENTY = "|".join(reversed(UNITS.split()))  # "sixteen" is tried before "six"
_UNDER_HUNDRED = rf"(?:(?:{TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT_WORD}))?|{_UNDER_TWENTY})\b"  # forty-two
_SCALE = r"(?:dozen|hundred|thousand|million)\b"
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30}(?!\d))(?:\.\d{1,30})?|\.\d{1,30}"  # 1,200 or 3.5 or .5
_SCALED = rf"(?: {_SCALE}(?:(?: and)? {_UNDER_HUNDRED})?){{0,4}}"  # … hundred and six
_WHOLE = rf"(?:{_DIGITS}|{_UNDER_HUNDRED}|a(?= {_SCALE})){_SCALED}"
_FRACTION_IN_DIGITS = r"\d{1,9} ?[/⁄] ?[1-9]\d{0,8}(?![/\d])"  # 3/4, but not the date 3/4/2020
_FRACTION_IN_WORDS = rf"(?:(?:{_UNDER_HUNDRED}|a)[- ](?:{'|'.join(PARTS)})s?|half)\b"  # two thirds
_FRACTION = rf"(?:{_FRACTION_IN_DIGITS}|{_FRACTION_IN_WORDS})"
_AFTER_WHOLE = rf"(?: point(?: (?:{_DIGIT_WORD})\b)+|(?: and)? {_FRACTION})"  # … point five, … and a half
_UNSIGNED = rf"(?:{_FRACTION}|{_WHOLE}{_AFTER_WHOLE}?|(?:{'|'.join(ALONE)})\b)"
_ENGLISH = rf"(?<![a-z\d.])(?:-|minus |negative )?{_UNSIGNED}"
_NUMERALS = "(?![百千万])(?:[一二两三四五六七八九]?[十百千万]零?){1,6}[一二三四五六七八九]?|[零〇一二两三四五六七八九]"
_CHINESE = rf"(?<![第每这那哪])负?(?!一[共起些样直定下般开])(?:{_NUMERALS})"  # not an ordinal, nor a word like 一共
NUMBER = rf"(?:{_ENGLISH}|{_CHINESE})"

SECONDS_IN = {
    "h|hrs?|hours?|小时": Fraction(3600),
    r"mins?|minutes?|m(?= ?\d)|分钟?": Fraction(60),  # a lone "5 m" is a length
    "s|secs?|seconds?|秒钟?": Fraction(1),
    "ms|milliseconds?|毫秒": Fraction(1, 1000),
}
_AMOUNT = rf"(?<!\d,)(?:{NUMBER}|(?<=[hmn])\d\d?|\ban?(?= minute| hour))"  # also the 5 of 1m5s
_BEFORE_UNIT = r"(?:st|nd|rd|th|(?<=half) an?)?[ -]?"  # the 10th second, half a minute
_HOURS, _MINUTES, _SECONDS, _MILLISECONDS = (rf"{_AMOUNT}{_BEFORE_UNIT}(?:{unit})(?![a-z])" for unit in SECONDS_IN)
_AND = r",? ?(?:and )?"
_CLOCK = r"(?<![\d:])\d{1,4}(?::\d\d){1,2}(?:\.\d{1,9})?(?!\d)"
TIME = (
    rf"(?:{_CLOCK}(?: ?(?:s|seconds|minutes)\b)?|(?<=at )(?:second|minute) \d{{1,9}}(?:\.\d{{1,9}})?"
    rf"|(?:(?:{_HOURS}(?:{_AND}{_MINUTES})?|{_MINUTES})(?:{_AND}{_SECONDS}| and a half)?|{_SECONDS}|{_MILLISECONDS}))"
)


@lru_cache(maxsize=4096)  # the keys of a file repeat
def number(text: str) -> str | None:
    """The number that `text` is: "three", "3.0", "03" and "三" are all "3"."""
    text = text.strip().lower().removeprefix("+")
    if not re.fullmatch(NUMBER, text):
        return None
    unsigned = re.sub(r"^(-|minus |negative |负)", "", text)
    value = _value(unsigned)
    digits = f"{Decimal(value.numerator) / value.denominator:f}"
    is_negative = unsigned != text and value != 0
    return f"-{digits}" if is_negative else digits


def seconds(time: str) -> Fraction:
    """The length of a match of `TIME`: "1:05", "65 s" and "a minute and five seconds" are all 65."""
    if clock := re.match(_CLOCK, time):
        parts = reversed(clock[0].split(":"))
        return Fraction(sum(Fraction(part) * 60**power for power, part in enumerate(parts)))
    time = re.sub(r"\A(second|minute) (.+)", r"\2 \1", time)
    total = Fraction(0)
    for unit, length in SECONDS_IN.items():
        if part := re.search(rf"({_AMOUNT}){_BEFORE_UNIT}(?:{unit})(?![a-z])( and a half)?", time):
            total += length * (Fraction(number(part[1]) or 1) + Fraction(bool(part[2]), 2))
    return total


def _value(text: str) -> Fraction:
    if fraction := re.search(rf"(?:\A| and | )({_FRACTION})\Z", text):
        return _value(text[: fraction.start()]) + _fraction_value(fraction[1])
    whole, _, decimal_words = text.partition(" point ")
    decimals = "".join(str(VALUES[word]) for word in decimal_words.split())
    return _whole_value(whole) + Fraction(f"0.{decimals}0")


def _fraction_value(text: str) -> Fraction:
    with_slash = re.sub(r" ?[/⁄] ?|[- ](?=[a-z]+\Z)", "/", text)  # "two thirds" becomes "two/thirds"
    above, _, below = with_slash.rpartition("/")
    denominator = int(below) if below.isdecimal() else PARTS[below.removesuffix("s")]
    return _value(above or "1") / denominator


def _whole_value(text: str) -> Fraction:
    """At the end of "two thousand three hundred and four", the three sums are 2000, 300 and 4."""
    thousands = hundreds = units = Fraction(0)
    for token in re.findall(r"[\d.]+|[a-z]+|[^\s-]", text.replace(",", "").replace(" and ", " ")):
        if token in ("thousand", "million", "万"):
            thousands += (hundreds + units) * SCALES[token]
            hundreds = units = Fraction(0)
        elif token in SCALES:
            hundreds += (units or 1) * SCALES[token]
            units = Fraction(0)
        elif token in ALONE:
            units += ALONE[token]
        elif token in VALUES:
            units += VALUES[token]
        else:
            units += Fraction(token)
    return thousands + hundreds + units


WORD = re.compile(r"(?<!\w)-?\d+(?:\.\d+)?(?!\w)|\w+|[^\w\s.,;:!?'\"()\[\]-]")
MAY_BE_MARKUP = re.compile(r"[\\*_`${}]")
ARTICLES = ("a", "an", "the")
FILLERS = (*ARTICLES, "is", "are", "was", "were", "being", "do", "does", "did", "his", "her", "its", "their")
ENDING = r"(?:ing|ed|es|e|s|ly)"


def plain(text: str) -> str:
    """The text without Markdown, LaTeX or typographic forms."""
    if text.isascii() and not MAY_BE_MARKUP.search(text):
        return text.strip()
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # or 2½ would become 21/2
    text = text.replace("。", ". ").replace("，", ", ")
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"(?<=[A-Z])\\\(", " ", text)
    return re.sub(r"\\(?:boxed|text[a-z]*|math[a-z]*|[()\[\],])|[*_`${}]", "", text).strip()


def words(text: str) -> str:
    """The text in lower case, without punctuation or a leading article."""
    found = WORD.findall(plain(text.replace("_", " ")).casefold())
    has_article = len(found) > 1 and found[0] in ARTICLES
    return " ".join(found[1:] if has_article else found)


def stems(text: str) -> list[str]:
    """The words that carry the text's meaning, without their endings: "He peels an onion" has he, peel and onion."""
    return [re.sub(rf"(?<=[a-z]{{3}}){ENDING}$", "", word) for word in words(text).split() if word not in FILLERS]


def numbers(text: str) -> list[str]:
    """All the numbers in the text, whether in digits or in words, in one spelling."""
    return [value for found in re.findall(NUMBER, plain(text).lower()) if (value := number(found))]
