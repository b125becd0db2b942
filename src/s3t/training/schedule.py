"""Which clip each step gets, and planning steps ahead. Both follow from the seed, so nothing here needs saving."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import Any

from s3t.method.base import Method, Plan, Turn
from s3t.storage.hashes import digest
from s3t.video import Clip


def clip_at(clips: Sequence[Clip], seed: int, visit: int) -> Clip:
    """The clip of a visit, counted from 0. Each epoch shows every clip once, in an order of its own."""
    epoch, position = divmod(visit, len(clips))
    return clips[_shuffled(len(clips), seed, epoch)[position]]


def turn_seed(seed: int, step: int, slot: int) -> int:
    """The seed for one clip of a step. It is the same whichever process takes the slot."""
    return int(digest(seed, step, slot)[:15], 16)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} epoch {epoch}").sample(range(count), count)


class _NotYet(BaseException):
    """A plan needs what the step before it is still changing. It isn't an `Exception`, so that no part catches it."""


class _EarlyTurn(Turn[Any]):
    """A turn of the next step, which raises if a plan looks at what the present step will still change."""

    is_early = True

    def __getattribute__(self, name: str) -> Any:
        if name in ("model", "history", "drafts") and self.is_early:
            raise _NotYet
        return super().__getattribute__(name)


def plan_early(method: Method[Any], turn: Turn[Any]) -> Plan | None:
    """Plan the next step's turn, so that its frames can be prefetched. None if the plan must wait for its turn."""
    early = _EarlyTurn(**vars(turn))
    try:
        return method.plan(early)
    except (_NotYet, Exception):  # a plan that fails is made again, and then stops the step that it belongs to
        return None
    finally:
        vars(early)["is_early"] = False  # the plan may hold on to the turn, which is frozen
