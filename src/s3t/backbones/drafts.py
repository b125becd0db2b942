"""Guessing how an answer goes on. One pass checks a whole guess, so a good one saves a pass for each token."""

from collections.abc import Sequence

LONGEST_MATCH = 4
GUESS_TOKENS = 20


def guess(answer: Sequence[int], draft: Sequence[int]) -> list[int]:
    """What followed the answer's latest tokens in the draft, or earlier in the answer, as in a list that loops."""
    answer, draft = list(answer), list(draft)
    if answer == draft[: len(answer)]:
        return draft[len(answer) :]
    for size in range(min(LONGEST_MATCH, len(answer)), 0, -1):
        ending = answer[-size:]
        in_draft = [end for end in range(size, len(draft)) if draft[end - size : end] == ending]
        if in_draft:
            nearest = min(in_draft, key=lambda end: abs(end - len(answer)))
            return draft[nearest : nearest + GUESS_TOKENS]
        for end in range(len(answer) - 1, size - 1, -1):
            if answer[end - size : end] == ending:
                return (answer[end:] * GUESS_TOKENS)[:GUESS_TOKENS]
    return draft[len(answer) : len(answer) + GUESS_TOKENS]
