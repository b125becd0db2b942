"""The settings of commands that probe a model as the paper's method does."""

from collections.abc import Mapping
from typing import Any

from s3t.method.distillation.method import Distillation
from s3t.method.distillation.settings import DistillationSettings
from s3t.method.registry import without_other_methods
from s3t.schema import merge


def probe_settings(settings: Mapping[str, Any] | None) -> DistillationSettings:
    """The method's probe, frame counts and detector."""
    given = without_other_methods(merge(settings or {}), Distillation)
    # Nothing is trained, so the sparse view may be the denser one. This teacher has no rule against that.
    return DistillationSettings.build({"teacher_view": "identical"}, given)
