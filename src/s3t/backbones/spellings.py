"""The probability that a reply goes on with each of some spellings, from as few scored answers as possible."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

Tokens = tuple[int, ...]
ANY_TOKEN = 0  # ends an answer whose last token doesn't matter, since only the logits before it are wanted


class Spellings:
    """The token sequences of some options. They are made to exclude each other, so that their probabilities add up.

    A number doesn't count where more digits follow it, so "1" isn't the start of "12". Nor does a spelling count
    where it is the start of a longer one, as "red" is of "red and blue".
    """

    def __init__(self, by_option: Mapping[str, Collection[Tokens]], digits: Collection[int]) -> None:
        """`digits` are the tokens that begin with a digit."""
        self.by_option = by_option
        self.digits = digits
        self.sequences = sorted({tokens for own in by_option.values() for tokens in own}, key=len, reverse=True)

        # Scoring an answer gives the logits after each of its beginnings, so spellings that begin alike share one.
        contexts = {tokens if self._is_number(tokens) else tokens[:-1] for tokens in self.sequences}
        self.answers: list[Tokens] = []
        """What must be scored."""
        self._answer_index: dict[Tokens, int] = {}
        for context in sorted(contexts, key=lambda tokens: (-len(tokens), tokens)):
            if context not in self._answer_index:
                beginnings = (context[:length] for length in range(len(context) + 1))
                self._answer_index |= dict.fromkeys(beginnings, len(self.answers))
                self.answers.append((*context, ANY_TOKEN))

    def probabilities(self, logits: Sequence[Tensor]) -> dict[str, float]:
        """Each option's, from the logits of each of `answers`: tokens × vocabulary."""
        next_token = [each.detach().float().softmax(-1) for each in logits]
        digits = torch.tensor(list(self.digits), dtype=torch.long).to(next_token[0].device)

        def after(context: Tokens) -> Tensor:
            return next_token[self._answer_index[context]][len(context)]

        on_device = []
        for tokens in self.sequences:
            factors = [after(tokens[:index])[token] for index, token in enumerate(tokens)]
            if self._is_number(tokens):
                factors.append(1 - after(tokens)[digits].sum())
            on_device.append(torch.stack(factors).log().sum().exp())
        found = dict(zip(self.sequences, torch.stack(on_device).tolist(), strict=True))

        for tokens in self.sequences:  # the longest first
            taken = sum(found[longer] for longer in self.sequences if self._continues(longer, tokens))
            found[tokens] = max(found[tokens] - taken, 0.0)
        return {option: sum(found[tokens] for tokens in own) for option, own in self.by_option.items()}

    def _is_number(self, tokens: Tokens) -> bool:
        return tokens[-1] in self.digits

    def _continues(self, longer: Tokens, tokens: Tokens) -> bool:
        """Whether `longer` begins with `tokens`, other than as a longer number, which is left out already."""
        if len(longer) <= len(tokens) or longer[: len(tokens)] != tokens:
            return False
        return not (self._is_number(tokens) and longer[len(tokens)] in self.digits)
