"""Other questions about other pictures, with the base's replies: what the student must go on doing as the base does."""

from collections.abc import Sequence
from random import Random

from s3t.backbones.base import Backbone, Request, Role
from s3t.method.timeline.scenes import Scene, splice, with_position_gaps
from s3t.video import Clip, View
from s3t.video.collages import Collages

COLLAGES = 32
MOST_COLLAGES_IN_A_SHORT_VIEW = 3


def collage_view(like: Clip, longest: int, rng: Random, *, is_short: bool = True) -> View:
    """A view of random pictures. A short one is cheap, and its position ids reach as far as those of `longest` frames.

    On the training footage alone, the base gives the same few answers, and the student could pass by repeating them.
    """
    scene = Scene(Collages(like, COLLAGES), frames={str(index): [index] for index in range(COLLAGES)})
    length = rng.randint(2, MOST_COLLAGES_IN_A_SHORT_VIEW) if is_short else longest
    return with_position_gaps(splice(scene, length, 1, rng), longest, rng).view()


def base_replies(model: Backbone, view: View, prompts: Sequence[str], max_tokens: int) -> list[Request]:
    """A request for each prompt, with the base's reply as its `answer`."""
    reference = model.prefill(view, Role.REFERENCE)
    questions = [Request(reference, prompt) for prompt in prompts]
    replies = model.decode_many(questions, max_tokens)
    return [question._replace(answer=reply) for question, reply in zip(questions, replies, strict=True)]
