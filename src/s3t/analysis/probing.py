"""Probing a model as the paper's method does: the settings, and the count in a free reply."""

import re
from collections.abc import Mapping
from typing import Any

from s3t.method.distillation.method import Distillation
from s3t.method.distillation.settings import DistillationSettings
from s3t.method.registry import without_other_methods
from s3t.questions.text import NUMBER, number, numbers, plain
from s3t.schema import merge
from s3t.stategen.scene import PALETTE

COLOURS = "|".join([*PALETTE, "white", "black", "gr[ae]y", "brown", "teal", "violet", "magenta", "turquoise"])


def probe_settings(settings: Mapping[str, Any] | None) -> DistillationSettings:
    """The settings of the paper's method, for its probe, frame counts and detector."""
    given = without_other_methods(merge(settings or {}), Distillation)
    # Nothing is trained, so the sparse view may be the denser one. This teacher has no rule against that.
    return DistillationSettings.build({"teacher_view": "identical"}, given)


def reported_count(reply: str) -> float:
    """A stated total; else the sum of the colours' counts; else the first number; else how many colours are listed."""
    text = plain(reply).lower()
    total = re.search(
        rf"total\D{{0,20}}?({NUMBER})|({NUMBER}) (?:colou?red )?(?:balls|objects|squares|circles|in total)", text
    )
    if total:
        return float(number(total[1] or total[2]) or 0)
    stated = [float(each) for each in numbers(text)]
    colours = re.findall(rf"\b(?:{COLOURS})\b", text)
    one_for_each_colour = stated[: max(1, len(set(colours)))]  # a looping reply repeats its numbers
    return sum(one_for_each_colour) or len(colours)
