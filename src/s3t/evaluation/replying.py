"""Decoding replies within a limit that a trace doesn't count toward."""

from collections.abc import Sequence

from s3t.backbones.base import Backbone, Request
from s3t.timeline.traces import LINES_BESIDE_ROWS, opens_a_trace

TOKENS_PER_ROW = 24
SPARE_ROWS = 8  # a trace that is longer by this much has lost its place, and may never end
LONGEST_LINE = 400  # in characters


def decode_replies(model: Backbone, requests: Sequence[Request], max_tokens: int) -> list[list[int]]:
    """Decode each reply's tokens. One that opens as a trace goes on while it writes about a row for each frame."""
    replies = model.decode_many(requests, max_tokens)
    frame_counts = [len(request.reading.view.indices) if request.reading.view else 0 for request in requests]
    most_rows = [frames + SPARE_ROWS for frames in frame_counts]
    limit = max_tokens
    while True:
        unfinished = [
            index
            for index, reply in enumerate(replies)
            if len(reply) == limit and _is_unfinished_trace(model, reply, most_rows[index])
        ]
        if not unfinished:
            return replies
        limit += TOKENS_PER_ROW * max(most_rows)
        # What is written so far is the draft, so one pass takes it up again.
        longer = model.decode_many([requests[index]._replace(answer=replies[index]) for index in unfinished], limit)
        for index, reply in zip(unfinished, longer, strict=True):
            replies[index] = reply


def _is_unfinished_trace(model: Backbone, reply: Sequence[int], most_rows: int) -> bool:
    text = model.text(reply)
    is_mostly_blank = len(text) < len(reply) / 2
    if reply[-1] in model.end_tokens or not opens_a_trace(text) or is_mostly_blank:
        return False
    lines = text.splitlines()
    return len(lines) <= most_rows + LINES_BESIDE_ROWS and len(lines[-1]) <= LONGEST_LINE
