"""What a stored verdict must hold."""

from typing import Literal

from s3t.adapters.origin import VerdictSummary
from s3t.storage.formats import Stored


class CandidateScore(Stored):
    name: str
    score: float


class StoredBaseline(Stored):
    """What an adapter was compared with in its test, and the adapter's lead over it."""

    name: str
    score: float
    delta: float
    ci_low: float
    ci_high: float


class StoredVerdict(VerdictSummary):
    """`verdict.json`. Version 1 compared the adapter with the base alone, and has none of the fields with defaults."""

    version = 3
    remedy = "Delete it, and the same `s3t tune` writes it again."

    recommended: Literal["adapter", "base"]
    choice: str
    candidates: list[CandidateScore]
    base_on_validation: float
    training_videos: list[str]
    validation_videos: list[str]
    test_videos: list[str]
    adapter_score: float
    base_score: float
    delta: float
    ci_low: float
    ci_high: float
    judged_by: str = ""
    split_by: Literal["recording", "time"] = "recording"
    best_guess: StoredBaseline | None = None
    best_mix: StoredBaseline | None = None
    two_ends: StoredBaseline | None = None
    routing: dict[str, float] | None = None
