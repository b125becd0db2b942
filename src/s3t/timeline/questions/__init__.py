"""The questions that a timeline answers. A new kind goes in one of these modules' `KINDS`, and in `wordings.yaml`."""

from s3t.timeline.questions import changes, counts, order, values

KINDS = [*changes.KINDS, *values.KINDS, *order.KINDS, *counts.KINDS]
