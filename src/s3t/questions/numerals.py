"""Numbers in digits, fractions, English words and Chinese characters, all brought to one spelling."""

import re
from decimal import Decimal
from fractions import Fraction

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

_DIGIT = "|".join(UNITS.split()[:10])
_SMALL = rf"(?:(?:{TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT}))?|{'|'.join(reversed(UNITS.split()))})\b"
_SCALE = r"(?:dozen|hundred|thousand|million)\b"
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30}(?!\d))(?:\.\d{1,30})?|\.\d{1,30}"
_WHOLE = rf"(?:{_DIGITS}|{_SMALL}|a(?= {_SCALE}))(?: {_SCALE}(?:(?: and)? {_SMALL})?){{0,4}}"
_PART = rf"(?:\d{{1,9}} ?[/⁄] ?[1-9]\d{{0,8}}(?![/\d])|(?:(?:{_SMALL}|a)[- ](?:{'|'.join(PARTS)})s?|half)\b)"
_CHINESE = "(?![百千万])(?:[一二两三四五六七八九]?[十百千万]零?){1,6}[一二三四五六七八九]?|[零〇一二两三四五六七八九]"
NUMBER = (
    rf"(?:(?<![a-z\d.])(?:-|minus |negative )?"
    rf"(?:{_PART}|{_WHOLE}(?: point(?: (?:{_DIGIT})\b)+|(?: and)? {_PART})?|(?:{'|'.join(ALONE)})\b)"
    rf"|(?<![第每这那哪])负?(?!一[共起些样直定下般开])(?:{_CHINESE}))"
)


def number(text: str) -> str | None:
    """The number that `text` is: "three", "3.0", "03" and "三" are all "3"."""
    text = text.strip().lower().removeprefix("+")
    if not re.fullmatch(NUMBER, text):
        return None
    size = re.sub(r"^(-|minus |negative |负)", "", text)
    value = _value(size)
    digits = f"{Decimal(value.numerator) / value.denominator:f}"
    return "-" * (size != text and value != 0) + digits


def _value(text: str) -> Fraction:
    if part := re.search(rf"(?:\A| and | )({_PART})\Z", text):
        above, _, below = re.sub(r" ?[/⁄] ?|[- ](?=[a-z]+\Z)", "/", part[1]).rpartition("/")
        share = _value(above or "1") / (int(below) if below.isdecimal() else PARTS[below.removesuffix("s")])
        return share + _value(text[: part.start()])
    whole, _, decimals = text.partition(" point ")
    total = group = digit = Fraction(0)
    for token in re.findall(r"[\d.]+|[a-z]+|[^\s-]", whole.replace(",", "").replace(" and ", " ")):
        if token not in SCALES:
            digit += ALONE[token] if token in ALONE else VALUES[token] if token in VALUES else Fraction(token)
        elif token in ("thousand", "million", "万"):
            total, group, digit = total + (group + digit) * SCALES[token], Fraction(0), Fraction(0)
        else:
            group, digit = group + (digit or 1) * SCALES[token], Fraction(0)
    return total + group + digit + Fraction("0." + "".join(str(VALUES[word]) for word in decimals.split()) + "0")
