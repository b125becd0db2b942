"""Loss scaling for float16, whose small gradients would otherwise round to zero.

The loss is multiplied by the scale before the backward pass, and the gradients are divided by it afterwards. A step's
scale follows from the metrics before it, so a resumed run has the same ones.
"""

from collections.abc import Iterator, Sequence

from s3t.storage.files import Json

FIRST_SCALE = 2.0**16
LARGEST_SCALE = 2.0**24
STEPS_TO_DOUBLE = 200


def loss_scales(history: Sequence[Json]) -> Iterator[float]:
    """The scales to try for the next step, in turn. Each is for when the one before it has overflowed."""
    recent = [line.get("loss_scale", FIRST_SCALE) for line in history[-STEPS_TO_DOUBLE:]]
    scale = recent[-1] if recent else FIRST_SCALE
    if recent == [scale] * STEPS_TO_DOUBLE:
        scale = min(2 * scale, LARGEST_SCALE)
    while scale >= 1:
        yield scale
        scale /= 2
