"""From a timeline's evidence and the user's answers to its segments."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from s3t.storage.files import Json
from s3t.tracking.cameras import Answered, Carried, carry_over, familiar
from s3t.tracking.evidence import Evidence, by_frame
from s3t.tracking.footage import Footage
from s3t.tracking.notes import notes_on
from s3t.tracking.pictures import Key, Pictures
from s3t.tracking.segments import Segment, Timeline, summarise
from s3t.tracking.smoothing import runs_of
from s3t.tracking.states import UNKNOWN
from s3t.tracking.student import Labelling, label_samples
from s3t.tracking.teacher import form_opinion


@dataclass(frozen=True)
class Tracked:
    """A timeline with what it was made from."""

    timeline: Timeline
    evidence: Evidence
    labelling: Labelling
    answers: dict[int, str]
    """By frame: the examples, and the answers from the review page."""
    standing: dict[int, Json]
    """By frame, what was done on the review page, with the oldest first."""

    def value_at(self, sample: int) -> str:
        return UNKNOWN if self.labelling.reasons[sample] else self.guess_at(sample)

    def guess_at(self, sample: int) -> str:
        return self.evidence.state.values[int(self.labelling.guesses[sample])]


class OpenTimeline:
    """One timeline with all that no answer changes, so that fitting it again is quick."""

    def __init__(self, evidence: Evidence, pictures: Pictures, *, is_believed: bool = False) -> None:
        self.evidence = evidence
        self.pictures = pictures
        self.footage = Footage(evidence.samples, pictures.features(evidence.samples.frames), pictures.thumbnails)
        self.opinion = form_opinion(self.footage, evidence.state, evidence.readings, is_believed=is_believed)
        self._carried: tuple[Sequence[Answered], Carried | None] = [], None

    def fit(self, done: Mapping[Key, Json], elsewhere: Sequence[Answered]) -> Tracked:
        """`done` has what was done on the review page, and `elsewhere` the answered frames of other videos."""
        evidence, footage = self.evidence, self.footage
        standing = {frame: line for frame, line in by_frame(evidence.pieces, done).items() if frame in footage.index_of}
        on_page = {frame: line["value"] for frame, line in standing.items() if line["value"] in evidence.state.values}
        answers = evidence.examples | on_page
        is_familiar = None
        if carried := self._carry_over(elsewhere):
            answered = np.array([footage.index_of[frame] for frame in answers], np.intp)
            layouts = self.pictures.layouts(evidence.samples.frames)
            is_familiar = familiar(footage, carried, answered, layouts, list(self.pictures.layouts(list(answers))))
        labelling = label_samples(
            footage,
            evidence.state,
            self.opinion,
            answers,
            is_confirmed=evidence.is_confirmed,
            skipped=standing.keys() - answers.keys(),
            smoothing=evidence.settings["smoothing"],
            carried=carried,
            is_familiar=is_familiar,
        )
        timeline = _timeline(evidence, footage, labelling, answers, standing, carried.count if carried else 0)
        return Tracked(timeline, evidence, labelling, answers, standing)

    def _carry_over(self, elsewhere: Sequence[Answered]) -> Carried | None:
        if elsewhere != self._carried[0]:
            visible = self.footage.hidden_reasons(self.evidence.state) == ""
            layouts = self.pictures.layouts(self.evidence.samples.frames)
            self._carried = elsewhere, carry_over(self.footage, visible, layouts, elsewhere)
        return self._carried[1]


def _timeline(
    evidence: Evidence,
    footage: Footage,
    labelling: Labelling,
    answers: Mapping[int, str],
    standing: Mapping[int, Json],
    carried: int,
) -> Timeline:
    segments = _with_gaps(_segments(evidence, labelling), evidence.samples.gaps)
    masses = [sum(reading) for reading in evidence.readings.values()]
    return summarise(
        evidence.video,
        evidence.state,
        segments,
        every=evidence.samples.every,
        mass=round(float(np.median(masses)), 3) if masses else None,
        notes=notes_on(evidence, footage, segments, answers, standing),
        settled=labelling.is_settled,
        review=[evidence.samples.times[sample] for sample in labelling.review],
        answers=len(answers),
        carried_answers=carried,
        began=evidence.clock.began if evidence.clock else None,
    )


def _segments(evidence: Evidence, labelling: Labelling) -> list[Segment]:
    """A segment for each stretch in which neither the value nor the guess changes."""
    samples = evidence.samples
    guesses = labelling.guesses[samples.inside]
    reasons = labelling.reasons[samples.inside]
    probabilities = labelling.probabilities[samples.inside]
    begins = samples.begins[samples.inside]
    runs = runs_of(2 * guesses + (reasons != ""))
    edges = [samples.start, *(begins[run.start] for run in runs[1:]), samples.end]

    segments = []
    for run, (start, end) in zip(runs, pairwise(edges), strict=True):
        guess = evidence.state.values[guesses[run.start]]
        ((reason, _),) = Counter(reasons[run.samples]).most_common(1)
        can_be_seen = reason in ("", "unsettled")
        confidence = float(probabilities[run.samples, guesses[run.start]].mean()) if can_be_seen else 0.0
        value = UNKNOWN if reason else guess
        segments.append(Segment(round(start, 3), round(end, 3), value, round(confidence, 3), reason or None, guess))
    return segments


def _with_gaps(segments: Sequence[Segment], gaps: Sequence[tuple[float, float]]) -> list[Segment]:
    """Cut the stretches in which nothing was recorded out of the segments, and make them unknown."""
    edges = [edge for gap in gaps for edge in gap]
    cut: list[Segment] = []
    for segment in segments:
        first, stop = bisect_right(edges, segment.start), bisect_left(edges, segment.end)
        for passed, (start, end) in enumerate(pairwise([segment.start, *edges[first:stop], segment.end]), first):
            part = replace(segment, start=start, end=end)
            cut.append(replace(part, value=UNKNOWN, confidence=0.0, reason="gap") if passed % 2 else part)
    return cut
