"""Training on a card whose kernels do nothing. Each read from the device still happens, and gets a scripted value."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch

from s3t.engine import loading, support
from s3t.engine.cuda import self_check
from s3t.engine.decoding import Decoder
from s3t.engine.packed import PackedEngine
from s3t.training.trainer import Trainer

MEASURE = 0.1  # for every loss, and for the gradient's norm


@dataclass
class Script:
    token: int = 5
    """Every answer repeats it up to the limit. So a draft holds, until this is changed."""


@contextmanager
def scripted_values():
    script = Script()
    read_choices = PackedEngine._choices
    read_reports = Trainer._reports

    def choices(engine, logits):
        read_choices(engine, logits)
        return [script.token] * len(logits)

    def reports(trainer, outcomes, norm):
        found, _ = read_reports(trainer, outcomes, norm)
        return [each | {"measures": dict.fromkeys(each["measures"], MEASURE)} for each in found], MEASURE

    @torch.no_grad()
    def decode(decoder, starts, ends, banned):
        """No guess is ever right, so each token takes a step."""
        decoder.load(starts, ends, banned)
        steps_left = max(start.limit for start in starts)
        for burst in decoder.bursts():
            for _ in range(min(burst, steps_left)):
                decoder.advance()
            decoder.counters.tolist()
            steps_left -= burst
            if steps_left <= 0:
                return [[script.token] * start.limit for start in starts]
        return None

    replacements = [
        (loading, "check_sight", lambda *_: None),
        (support, "_logits_agree", lambda *_: True),
        (self_check, "disagreement", lambda *_: None),
        (PackedEngine, "_choices", choices),
        (Trainer, "_reports", reports),
        (Decoder, "decode", decode),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        yield script
