"""The probability that a reply goes on with each of some spellings, from as few scored answers as possible."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

Tokens = tuple[int, ...]
ANY_TOKEN = 0  # ends an answer whose last token doesn't matter, since only the logits before it are wanted


class NextToken(NamedTuple):
    """What the model expects after some beginning of its reply."""

    probabilities: dict[int, float]
    """Of each token that is in some spelling."""
    of_a_digit: float


Known = dict[Tokens, NextToken]
"""By the beginning of the reply that they follow."""


class Spellings:
    """The token sequences of some options. They are made to exclude each other, so that their probabilities add up.

    A number doesn't count where more digits follow it, so "1" isn't the start of "12". Nor does a spelling count
    where it is the start of a longer one, as "red" is of "red and blue".

    Score `answers_to_score` and `learn` from their logits until there are none left. Then ask for `probabilities`.
    """

    def __init__(self, by_option: Mapping[str, Collection[Tokens]], digits: Collection[int]) -> None:
        """`digits` are the tokens that begin with a digit."""
        self.by_option = by_option
        self.digits = digits
        self.sequences = sorted({tokens for own in by_option.values() for tokens in own}, key=_longest_first)
        self._tokens = sorted({token for tokens in self.sequences for token in tokens})
        self._longer = {
            tokens: [other for other in self.sequences if self._continues(other, tokens)] for tokens in self.sequences
        }

    def answers_to_score(self, known: Known, negligible: float = 0) -> list[Tokens]:
        """What must be scored next. A beginning whose probability is `negligible` isn't followed any further."""
        wanted = set()
        for tokens in self.sequences:
            needed = tokens if self._is_number(tokens) else tokens[:-1]
            if needed in known:
                continue
            if not negligible:
                wanted.add(needed)
            elif not known:
                wanted.add(self._commonest_opening())
            elif self._probability(unknown := _first_unknown(needed, known), known) > negligible:
                wanted.add(unknown)

        # Scoring an answer gives the logits after each of its beginnings, so those that begin alike share one.
        answers: list[Tokens] = []
        covered: set[Tokens] = set()
        for context in sorted(wanted, key=_longest_first):
            if context not in covered:
                covered.update(context[:length] for length in range(len(context) + 1))
                answers.append((*context, ANY_TOKEN))
        return answers

    def learn(self, known: Known, answers: Sequence[Tokens], logits: Sequence[Tensor]) -> None:
        """Add to `known` what each answer's logits (its tokens × vocabulary) say."""
        next_token = torch.cat(list(logits)).detach().float().softmax(-1)  # rows × vocabulary
        columns = torch.tensor([*self._tokens, *self.digits]).to(next_token.device)
        rows = next_token[:, columns].tolist()
        contexts = [answer[:length] for answer in answers for length in range(len(answer))]
        for context, row in zip(contexts, rows, strict=True):
            of_tokens = dict(zip(self._tokens, row, strict=False))
            known.setdefault(context, NextToken(of_tokens, sum(row[len(self._tokens) :])))

    def probabilities(self, known: Known) -> dict[str, float]:
        """Each option's. A beginning that wasn't followed counts as the shortest spelling that it may lead to."""
        found = dict.fromkeys(self.sequences, 0.0)
        unfollowed = set()
        for tokens in reversed(self.sequences):  # the shortest first
            if tokens[:-1] in known:
                ends_here = 1 - known[tokens].of_a_digit if self._is_number(tokens) and tokens in known else 1
                found[tokens] = self._probability(tokens, known) * max(ends_here, 0)
                unfollowed.add(tokens)
            elif (beginning := _first_unknown(tokens, known)) not in unfollowed:
                found[tokens] = self._probability(beginning, known)
                unfollowed.add(beginning)
        for tokens in self.sequences:  # the longest first
            taken = sum(found[longer] for longer in self._longer[tokens])
            found[tokens] = max(found[tokens] - taken, 0.0)
        return {option: sum(found[tokens] for tokens in sorted(own)) for option, own in self.by_option.items()}

    def _probability(self, tokens: Tokens, known: Known) -> float:
        return prod(known[tokens[:index]].probabilities[token] for index, token in enumerate(tokens))

    def _commonest_opening(self) -> Tokens:
        """Such as the space before a number's digits. Scoring it at once saves a round."""
        return Counter(tokens[:1] for tokens in self.sequences).most_common(1)[0][0]

    def _is_number(self, tokens: Tokens) -> bool:
        return tokens[-1] in self.digits

    def _continues(self, longer: Tokens, tokens: Tokens) -> bool:
        """Whether `longer` begins with `tokens`, other than as a longer number, which is left out already."""
        if len(longer) <= len(tokens) or longer[: len(tokens)] != tokens:
            return False
        return not (self._is_number(tokens) and longer[len(tokens)] in self.digits)


def _first_unknown(tokens: Tokens, known: Known) -> Tokens:
    """The shortest beginning of `tokens` after which nothing is known."""
    return next(tokens[:length] for length in range(len(tokens) + 1) if tokens[:length] not in known)


def _longest_first(tokens: Tokens) -> tuple[int, Tokens]:
    return -len(tokens), tokens
