"""Every number in this package that was set by experiment. `python -m bench.track real` measures a change to one."""

# Pixels, in levels of 255

NOISE_LEVELS = 8
"""A sensor and a codec move a thumbnail's pixels by up to this much."""
CHANGED_LEVELS = 20
"""A pixel that moves by more shows something else. A picture with nothing much brighter shows nothing."""
PASSING_SHARE = 0.04
"""Something large is passing if this share of the picture changes from sample to sample. A hand changes less."""

# The teacher. Gaps and leads are differences of log-probabilities, in nats.

READING_NOISE = 0.2
"""The share of the readings' variance that is the model's own scatter, which the fit averages out."""
CLEAR_GAP = 0.6
"""Two values' readings must lie this far apart. Things that a question isn't about move a small model's by less."""
CLEAR_SEPARATION = 3.0
"""That gap, over the sum of both groups' deviations. Splitting mere noise gives 1.3, and a steady drift 1.7."""
WIDE_GAP = 1.5
"""Where a gap this wide comes and goes again and again, two thirds of that separation will do."""
PLAUSIBLE = 0.4
"""A group stands for a value only if the model gives it this probability. A small model leans a little toward "no"."""
SURE_LEAD = 2.0
"""The model sees a value that has this lead in three quarters of the readings. Yes or no takes twice as much."""
SURPRISE_RATE = 1 / 16
"""Reading goes on while the student mispredicts more of the new readings. A small model misreads about so many."""

# The student

ANSWER_NOISE = 0.02
"""Answers are taken as nearly exact. More noise found fewer short events."""
TRUST_IN_GUESS = 0.3
"""The weight of an unclear teacher beside answers. It adds 0.1 to the F1 after four answers, and yields to twelve."""
CHANGE_COST = 0.3
"""What a change costs in Viterbi's algorithm, where a clear sample counts for 1. More lost short events."""
SETTLED_DOUBT = 0.15
"""Answers settle a timeline once no sample away from a change is likelier than this to have another value."""
FEWEST_ANSWERS = 8
"""With fewer answers, the student is often sure of a timeline that lacks a whole kind of event."""
