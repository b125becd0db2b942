"""Bringing text into one form, so that it can be compared."""

import re
import unicodedata

from s3t.questions.numerals import NUMBER, number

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
