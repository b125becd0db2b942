"""The checks on an evaluation's arguments. They need no torch, so the command makes them before it imports that."""

from s3t.errors import S3TError, choose
from s3t.evaluation.controls import CONTROLS
from s3t.video import uniform_grid


def check_answer_source(*, has_model: bool, has_responses: bool, control: str | None) -> None:
    """Answers come either from a model, which an adapter may name, or from a file of responses."""
    if has_responses and (has_model or control):
        raise S3TError("--responses scores replies made elsewhere, so it takes no --model, --adapter or --control.")
    if not has_responses and not has_model:
        raise S3TError("Pass --model to answer the questions, or --responses to score replies made elsewhere.")
    if control:
        choose("control", control, CONTROLS)


def check_counts(*, frames: int | None = None, max_new_tokens: int | None = None, limit: int | None = None) -> None:
    if max_new_tokens is not None and max_new_tokens < 1:
        raise S3TError("--max-new-tokens must be at least 1.")
    if limit is not None and limit < 1:
        raise S3TError("--limit must be at least 1.")
    if frames is not None:
        uniform_grid(1, frames)  # which refuses a number of frames that no view can have
