"""The questions that a timeline answers. To add a kind, add a `QuestionKind` to one of these modules' `KINDS`."""

from s3t.method.timeline.questions import changes, counts, order, values

KINDS = [*changes.KINDS, *values.KINDS, *order.KINDS, *counts.KINDS]
