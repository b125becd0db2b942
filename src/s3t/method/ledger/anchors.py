"""Questions that the ledger can't answer. On these the student is held to the base."""

from collections.abc import Callable
from random import Random

from s3t.vstat_protocol import LETTERS, prompt_for, with_options

COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "brown", "black", "white", "gray")
QUARTERS = ("top left", "top right", "bottom left", "bottom right")
Options = Callable[[Random], list[str]]


def _some(options: tuple[str, ...], count: int) -> Options:
    return lambda rng: rng.sample(options, count)


def _colour_sets(rng: Random) -> list[str]:
    size, colours = rng.randint(1, 5), rng.sample(COLOURS, 9)
    return [", ".join(sorted(rng.sample(colours, size))) for _ in range(4)]


NUMERIC = (
    "How many {0} are there at the end of the video?",
    "How many {1} {0} are there at the end of the video?",
    "How many {1} {0} can you see?",
    "How many times do two {0} swap places during the video?",
    "How many times does one object move to an empty place during the video?",
)
CHOICES = {
    "What color are the {0} at the start of the video?": _some(COLOURS, 4),
    "Which colors do the {0} have at the end of the video?": _colour_sets,
    "Which colors can be seen in the video?": _colour_sets,
    "Which quarter of the picture holds the most {0} at the end of the video?": _some(QUARTERS, 4),
    "In which quarter of the picture does the first new object appear?": _some(QUARTERS, 4),
    "The first time that an object changes color, which color does it take?": _some(COLOURS, 2),
    "What shape are the {0}?": _some(("round", "square", "long and thin", "irregular"), 3),
}
OPEN = {"Describe the video.": "The video shows {1} {0}.", "Are any of the {0} {1}?": "Yes, some are."}
WEIGHTS = dict.fromkeys([*NUMERIC, *OPEN], 1) | dict.fromkeys(CHOICES, 2)  # a letter is the easiest answer to tip


def draw_anchor(subject: str, rng: Random) -> tuple[str, str]:
    """A prompt, and a made-up answer along which the two models are compared. It is not taught."""
    (text,), words = rng.choices(list(WEIGHTS), list(WEIGHTS.values())), (subject, rng.choice(COLOURS))
    if text in OPEN:
        return text.format(*words), OPEN[text].format(*words)
    options = CHOICES[text](rng) if text in CHOICES else []
    answer = rng.choice(LETTERS[: len(options)]) if options else str(rng.randrange(16))
    return prompt_for(with_options(text.format(*words), options), len(options)), answer
