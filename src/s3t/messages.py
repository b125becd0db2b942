"""The package's logger, its errors, and helpers for wording messages."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from typing import TypeVar

log = logging.getLogger("s3t")

T = TypeVar("T")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
command_flags: ContextVar[set[str] | None] = ContextVar("command_flags", default=None)
"""The flags of the command that is running, if one is."""


class S3TError(Exception):
    """An error whose message names the cause and the fix. The command prints it and exits with 2."""


class NothingToTeach(S3TError):
    """The model finds no change of state in the footage."""


class Interrupted(BaseException):
    """A signal stopped the work, after it was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def if_offered(*advice: str) -> str:
    """Return the first advice whose flags the running command has, or else an empty string."""
    flags = command_flags.get()
    return next((each for each in advice if flags is None or flags.issuperset(FLAG.findall(each))), "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or with all of them."""
    known = list(known)
    nearest = get_close_matches(name.lower(), known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def choose(kind: str, name: str, options: Mapping[str, T]) -> T:
    """Look up `name`, or raise an error that suggests another."""
    if name not in options:
        raise S3TError(f"Unknown {kind} '{name}'. {suggestion(name, options)}")
    return options[name]


def first_line(error: BaseException) -> str:
    """Shorten another library's error, to quote it in a message."""
    text = str(error).strip().replace(":\n", ": ", 1)  # a first line that ends in a colon says little alone
    line = text.partition("\n")[0].rstrip(".")[:300]
    if isinstance(error, LookupError) or not line:  # a KeyError's message is just the key
        return f"{type(error).__name__} {line}".strip()
    return line


def counted(number: int, noun: str) -> str:
    """A number with its noun, which takes a plain s for its plural."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listing(items: Sequence[object], limit: int = 20) -> str:
    """Format items as indented lines for the end of a message."""
    lines = [*items[:limit], f"... and {len(items) - limit} more"] if len(items) > limit else items
    return "".join(f"\n  {line}" for line in lines)


def printable(text: str) -> str:
    """Escape control characters, which could drive the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def markdown_text(text: str) -> str:
    """Put a text on one line, and escape whatever Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
