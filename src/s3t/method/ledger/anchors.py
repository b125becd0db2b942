"""Questions that the ledger can't answer. On these the student is held to the base."""

from random import Random

from s3t.vstat_protocol import LETTERS, prompt_for, with_options

COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "brown", "black", "white", "gray")
COLOUR_PAIRS = tuple(f"{first}, {second}" for first in COLOURS for second in COLOURS if first < second)
QUARTERS = ("top left", "top right", "bottom left", "bottom right")

NUMERIC = (
    "How many {0} are there at the end of the video?",
    "How many {1} {0} are there at the end of the video?",
    "How many {1} {0} can you see?",
    "How many times do two {0} swap places during the video?",
    "How many times does one object move to an empty place during the video?",
)
CHOICES = {
    "What color are the {0} at the start of the video?": (COLOURS, 4),
    "Which colors do the {0} have at the end of the video?": (COLOUR_PAIRS, 4),
    "Which quarter of the picture holds the most {0} at the end of the video?": (QUARTERS, 4),
    "In which quarter of the picture does the first new object appear?": (QUARTERS, 4),
    "The first time that an object changes color, which color does it take?": (COLOURS, 2),
    "What shape are the {0}?": (("round", "square", "long and thin", "irregular"), 3),
}
OPEN = {
    "Describe the video.": "The video shows several {1} {0} on a plain background.",
    "What happens to the {0}?": "The {0} move around, and some of them are {1}.",
}


def draw_anchor(subject: str, rng: Random) -> tuple[str, str]:
    """A prompt, and a made-up answer along which the two models are compared. It is not taught."""
    text, words = rng.choice([*NUMERIC, *CHOICES, *OPEN]), (subject, rng.choice(COLOURS))
    if text in OPEN:
        return text.format(*words), OPEN[text].format(*words)
    options = rng.sample(*CHOICES[text]) if text in CHOICES else []
    answer = rng.choice(LETTERS[: len(options)]) if options else str(rng.randrange(16))
    return prompt_for(with_options(text.format(*words), options), len(options)), answer
