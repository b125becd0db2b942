"""Whether a sheet's answers are its options' texts or their numbers. That is decided for the whole file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from s3t.questions.options import Options

ADVICE = "Write each answer as its option's letter or text"
LEAST_SHARE = 0.9  # of the rows that a convention must fit. The rest are then broken.
ROWS_THAT_RULE_OUT_CHANCE = 20


@dataclass(frozen=True)
class Key:
    """One row's answer, with its options."""

    answer: str
    options: Options
    is_typed_as_index: bool = False
    """Whether it is a JSON number among options that are strings."""

    @cached_property
    def number(self) -> int | None:
        """The answer, if it could be an option's number."""
        match = re.fullmatch(r"(\d{1,2})(?:[.,]0+)?", self.answer)
        return int(match[1]) if match else None

    def by_text(self) -> str | None:
        """The letter of the option that it names. Raises `ValueError` if that could be two."""
        return self.options.named_by(self.answer if self.number is None else str(self.number))

    def by_number(self, first_index: int) -> str | None:
        """The letter of the option that has this number, when they count from `first_index`."""
        return None if self.number is None else self.options.at(self.number - first_index)


class Convention:
    """How a sheet's numeric answers are to be read."""

    def __init__(self, keys: Sequence[Key], *, is_named_as_index: bool) -> None:
        numeric = [key for key in keys if key.number is not None]
        self._has_other_answers = len(numeric) < len(keys)
        fit_as_text = sum(map(_names_an_option, numeric))
        fit_by_first_index = {first: sum(bool(key.by_number(first)) for key in numeric) for first in (0, 1)}
        fit_as_number = max(fit_by_first_index.values())
        best_firsts = [first for first, count in fit_by_first_index.items() if count == fit_as_number]

        self.first_indices: list[int] = []
        """What the options count from. Empty if answers are texts, and both 0 and 1 if the sheet doesn't show."""
        self._is_unclear = False
        """Whether the answers fit as well either way, and would then mean different options."""

        numbers_fit_best = fit_as_number > fit_as_text and fit_as_number >= LEAST_SHARE * len(numeric)
        both_fit = fit_as_number == fit_as_text >= ROWS_THAT_RULE_OUT_CHANCE
        if is_named_as_index or numbers_fit_best:
            self.first_indices = best_firsts
            declared = numeric[0].options.first_index if numeric else None  # by options such as {"1": "red"}
            if declared is not None and declared in best_firsts:
                self.first_indices = [declared]
        elif both_fit and all(key.is_typed_as_index for key in numeric):
            self._is_unclear = not any(_readings_agree(numeric, first) for first in best_firsts)

    def letter(self, key: Key) -> str:
        """The right option's letter in the prompt. Raises `ValueError`."""
        if key.number is None or not self.first_indices:
            letter = key.by_text()
            is_ambiguous = self._is_unclear and key.number is not None
        elif len(self.first_indices) > 1:
            raise ValueError(f"the answer '{key.answer}' could count the options from 0 or from 1. {ADVICE}")
        else:
            letter = key.by_number(self.first_indices[0])
            is_ambiguous = self._has_other_answers and key.by_text() not in (None, letter)
        if is_ambiguous:
            raise ValueError(
                f"the answer '{key.answer}' could be an option's text or its number. {ADVICE}, or call a column of"
                " numbers answer_index"
            )
        if letter is None:
            raise ValueError(f"the answer '{key.answer}' is neither one of the choices nor the letter of one")
        return letter


def _readings_agree(keys: Sequence[Key], first_index: int) -> bool:
    return all(key.by_number(first_index) == key.by_text() for key in keys)


def _names_an_option(key: Key) -> bool:
    try:
        return key.by_text() is not None
    except ValueError:
        return True
