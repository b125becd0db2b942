"""The probability that a reply goes on with each of some spellings, from as few scored answers as possible.

The spellings' tokens form a tree. Scoring one answer gives the next token's distribution after each of its prefixes,
so one answer covers a whole branch. Branches that turn out to be negligible are never scored.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

Tokens = tuple[int, ...]
ANY_TOKEN = 0  # ends an answer whose last token doesn't matter, since only the logits before it are wanted


class NextToken(NamedTuple):
    """What the model expects after some prefix of its reply."""

    probabilities: dict[int, float]
    """The probability of each token with which some spelling goes on from there."""
    of_a_digit: float


class Spellings:
    """The token sequences of some options. They are counted as exclusive, so that their probabilities add up.

    A number doesn't count where more digits follow it, so "1" isn't the start of "12". Nor does a spelling count
    where it is the start of a longer one, as "red" is of "red and blue".
    """

    def __init__(self, by_option: Mapping[str, Collection[Tokens]], digit_tokens: Collection[int]) -> None:
        self.by_option = by_option
        self.digit_tokens = digit_tokens
        self.sequences = sorted({tokens for own in by_option.values() for tokens in own}, key=_longest_first)
        self.vocabulary = sorted({token for tokens in self.sequences for token in tokens})
        self.next_tokens: dict[Tokens, set[int]] = defaultdict(set)  # by the prefix
        self.extensions: dict[Tokens, list[Tokens]] = {tokens: [] for tokens in self.sequences}
        for tokens in self.sequences:
            for prefix, token in zip(_prefixes(tokens), tokens, strict=True):
                self.next_tokens[prefix].add(token)
                # A longer number is left out already.
                if prefix in self.extensions and not (self.is_number(prefix) and token in digit_tokens):
                    self.extensions[prefix].append(tokens)

    def is_number(self, tokens: Tokens) -> bool:
        return tokens[-1] in self.digit_tokens

    def commonest_first_token(self) -> int:
        return Counter(tokens[0] for tokens in self.sequences).most_common(1)[0][0]


class Search:
    """One question's way through the tree. A prefix whose probability is `negligible` isn't followed any further.

    Score `answers_to_score` and `learn` from their logits until there are none left. Then ask for `probabilities`.
    """

    def __init__(self, spellings: Spellings, negligible: float = 0) -> None:
        self.spellings = spellings
        self.negligible = negligible
        self._after: dict[Tokens, NextToken] = {}  # by the prefix, for those that have been scored

    def answers_to_score(self) -> list[Tokens]:
        answers: list[Tokens] = []
        covered: set[Tokens] = set()
        for prefix in sorted(self._wanted_prefixes(), key=_longest_first):
            if prefix not in covered:
                answer = (*prefix, ANY_TOKEN)
                answers.append(answer)
                covered.update(_prefixes(answer))
        return answers

    def learn(self, answers: Sequence[Tokens], logits: Sequence[Tensor]) -> None:
        """Take in each answer's logits, which are its tokens × vocabulary."""
        vocabulary = self.spellings.vocabulary
        distributions = torch.cat(list(logits)).detach().float().softmax(-1)  # prefixes × vocabulary
        columns = torch.tensor([*vocabulary, *self.spellings.digit_tokens]).to(distributions.device)
        prefixes = [prefix for answer in answers for prefix in _prefixes(answer)]
        for prefix, row in zip(prefixes, distributions[:, columns].tolist(), strict=True):
            by_token = dict(zip(vocabulary, row, strict=False))
            of_next_tokens = {token: by_token[token] for token in self.spellings.next_tokens[prefix]}
            of_a_digit = sum(row[len(vocabulary) :])
            self._after.setdefault(prefix, NextToken(of_next_tokens, of_a_digit))

    def probabilities(self) -> dict[str, float]:
        """Each option's probability. A prefix that wasn't followed counts as the shortest spelling that it leads to."""
        spellings = self.spellings
        by_spelling = dict.fromkeys(spellings.sequences, 0.0)
        counted = set()
        for tokens in reversed(spellings.sequences):  # the shortest first
            if tokens[:-1] in self._after:
                by_spelling[tokens] = self._probability(tokens) * self._chance_of_ending(tokens)
                counted.add(tokens)
                continue
            prefix = self._first_unscored(tokens)
            if prefix not in counted:
                by_spelling[tokens] = self._probability(prefix)
                counted.add(prefix)

        for tokens in spellings.sequences:  # the longest first
            of_extensions = sum(by_spelling[longer] for longer in spellings.extensions[tokens])
            by_spelling[tokens] = max(by_spelling[tokens] - of_extensions, 0.0)
        return {
            option: sum(by_spelling[tokens] for tokens in sorted(sequences))
            for option, sequences in spellings.by_option.items()
        }

    def _wanted_prefixes(self) -> set[Tokens]:
        """The prefixes after which the next token's distribution is needed now."""
        if self.negligible and not self._after:
            # Nothing can be pruned yet. Going one token in, such as the space before a number, saves a round.
            return {(self.spellings.commonest_first_token(),)}
        wanted = set()
        for tokens in self.spellings.sequences:
            # For a number it also matters whether another digit follows.
            needed = tokens if self.spellings.is_number(tokens) else tokens[:-1]
            if needed in self._after:
                continue
            if not self.negligible:
                wanted.add(needed)
                continue
            prefix = self._first_unscored(needed)
            if self._probability(prefix) > self.negligible:
                wanted.add(prefix)
        return wanted

    def _probability(self, tokens: Tokens) -> float:
        return prod(self._after[tokens[:index]].probabilities[token] for index, token in enumerate(tokens))

    def _chance_of_ending(self, tokens: Tokens) -> float:
        """A number ends unless a digit follows it."""
        if self.spellings.is_number(tokens) and tokens in self._after:
            return max(1 - self._after[tokens].of_a_digit, 0)
        return 1

    def _first_unscored(self, tokens: Tokens) -> Tokens:
        """The shortest prefix of `tokens` after which nothing is known. It may be all of them."""
        return next(prefix for prefix in [*_prefixes(tokens), tokens] if prefix not in self._after)


def _prefixes(tokens: Tokens) -> list[Tokens]:
    """What comes before each of the tokens."""
    return [tokens[:length] for length in range(len(tokens))]


def _longest_first(tokens: Tokens) -> tuple[int, Tokens]:
    return -len(tokens), tokens
