"""VSTAT's prompt and its partial credit on numbers, which StateGen and training need as well as scoring."""

from collections.abc import Sequence

LETTERS = "ABCD"
LETTER_LISTS = {2: "(A, or B)", 3: "(A, B, or C)", 4: "(A, B, C, or D)"}

# The official scorer's values, rounding errors included: an error of exactly 20% fails its own tolerance.
TOLERANCES = (
    *(0.5, 0.44999999999999996, 0.4, 0.35, 0.30000000000000004),
    *(0.25, 0.19999999999999996, 0.15000000000000002, 0.10000000000000009, 0.050000000000000044),
)


def with_options(text: str, options: Sequence[str]) -> str:
    """The question, and then its options as lines of "(A) ..."."""
    lettered = "\n".join(f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False))
    return f"{text}\n\n{lettered}".strip()


def prompt_for(question: str, choices: int, hint: str | None = None) -> str:
    """The official prompt for a question with so many choices, or for a number if it has none."""
    parts = ["Watch the full video carefully before answering.", f"Question: {question}"]
    if choices > 1:
        parts.append(f"Please answer with the letter {LETTER_LISTS[min(choices, 4)]}.")
    elif not choices and hint:
        parts.append(hint)
    wanted = "letter from the given choices" if choices else "number"
    return "\n\n".join([*parts, f"Do not response anything other than a single {wanted}!"])


def mean_relative_accuracy(prediction: float, target: float) -> float:
    """The share of TOLERANCES that the relative error is within. A target of 0 must be met exactly."""
    if target == 0:
        return float(prediction == 0)
    error = abs(prediction - target) / abs(target)
    return sum(error <= tolerance for tolerance in TOLERANCES) / len(TOLERANCES)
