"""Training on a card whose kernels do nothing. Each read from the device still happens, and gets a scripted value."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch

from s3t.engine import decoding, loading, support
from s3t.engine.cuda import self_check
from s3t.engine.decoding import Decoder
from s3t.training.trainer import Trainer

MEASURE = 0.1  # for every loss, and for the gradient's norm


@dataclass
class Script:
    token: int = 5
    """Every answer repeats it up to the limit. So a draft holds, until this is changed."""


@contextmanager
def scripted_values():
    script = Script()
    choose_tokens = decoding._choose_tokens
    read_reports = Trainer._reports

    def scripted_choices(scores, banned, **options):
        choose_tokens(scores, banned, **options)
        return [script.token] * len(scores)

    def reports(trainer, outcomes, norm):
        found, _ = read_reports(trainer, outcomes, norm)
        return [each | {"measures": dict.fromkeys(each["measures"], MEASURE)} for each in found], MEASURE

    @torch.no_grad()
    def decode(decoder, rows, special_tokens):
        """No speculative token is ever accepted, so each token takes a step."""
        decoder.load(rows, special_tokens)
        steps_left = max(row.max_new_tokens for row in rows)
        for steps in decoder.sync_intervals():
            for _ in range(min(steps, steps_left)):
                decoder.run_step()
            decoder.counters.tolist()
            steps_left -= steps
            if steps_left <= 0:
                return [[script.token] * row.max_new_tokens for row in rows]
        return None

    replacements = [
        (loading, "check_vision", lambda *_: None),
        (support, "_logits_agree", lambda *_: True),
        (self_check, "disagreement", lambda *_: None),
        (decoding, "_choose_tokens", scripted_choices),
        (Trainer, "_reports", reports),
        (Decoder, "decode", decode),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        yield script
