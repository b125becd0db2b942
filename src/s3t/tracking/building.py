"""Building a timeline from its evidence and the user's answers, with notes on what the user should check."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, pairwise

import numpy as np

from s3t.storage.files import Json
from s3t.tracking.cameras import Answered, Carried, carry_over, familiar
from s3t.tracking.evidence import Evidence, by_frame
from s3t.tracking.features import look_the_same
from s3t.tracking.footage import Footage
from s3t.tracking.pictures import Key, Pictures
from s3t.tracking.segments import Segment, Timeline, stretches_of, summarise
from s3t.tracking.states import UNKNOWN, Kind
from s3t.tracking.student import Labelling, label_samples
from s3t.tracking.teacher import form_opinion, is_unlisted
from s3t.video.clocks import time_of_day

NAMED_CONTRADICTIONS = 5


@dataclass(frozen=True)
class Tracked:
    """A timeline with what it was made from."""

    timeline: Timeline
    evidence: Evidence
    labelling: Labelling
    answers: dict[int, str]
    """Each frame's value from the user, whether as an example or on the review page."""
    standing: dict[int, Json]
    """Each frame's answer or skip from the review page, with the oldest first."""

    def guess_at(self, sample: int) -> str:
        return self.evidence.state.values[int(self.labelling.guesses[sample])]


class OpenTimeline:
    """A timeline's kernels and teacher, which no answer changes. Holding them makes each new fit quick."""

    def __init__(
        self, evidence: Evidence, pictures: Pictures, footage: Footage | None = None, *, is_believed: bool = False
    ) -> None:
        self.evidence = evidence
        self.pictures = pictures
        samples = evidence.samples
        self.footage = footage or Footage(samples, pictures.features(samples.frames), pictures.thumbnails)
        self.opinion = form_opinion(self.footage, evidence.state, evidence.readings, is_believed=is_believed)
        self._carried: tuple[Sequence[Answered], Carried | None] = [], None

    def fit(self, done: Mapping[Key, Json], elsewhere: Sequence[Answered]) -> Tracked:
        """Fit the student to what was `done` on the review page, and to the frames that were answered `elsewhere`."""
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
        segments = _with_gaps(_segments(evidence, labelling), evidence.samples.gaps)
        masses = [sum(reading) for reading in evidence.readings.values()]
        notes = [
            *_about_the_clock(evidence),
            *_about_the_model(evidence),
            *_about_answers(evidence, footage, standing),
            *islice(_contradictions(footage, answers), NAMED_CONTRADICTIONS),
            *_about_hidden_views(segments),
        ]
        timeline = summarise(
            evidence.video,
            evidence.state,
            segments,
            every=evidence.samples.every,
            mass=round(float(np.median(masses)), 3) if masses else None,
            notes=notes,
            settled=labelling.is_settled,
            review=[evidence.samples.times[sample] for sample in labelling.review],
            answers=len(answers),
            carried_answers=carried.count if carried else 0,
            began=evidence.clock.began if evidence.clock else None,
        )
        return Tracked(timeline, evidence, labelling, answers, standing)

    def _carry_over(self, elsewhere: Sequence[Answered]) -> Carried | None:
        if elsewhere != self._carried[0]:
            visible = self.footage.visible(self.evidence.state)
            layouts = self.pictures.layouts(self.evidence.samples.frames)
            self._carried = elsewhere, carry_over(self.footage, visible, layouts, elsewhere)
        return self._carried[1]


def _segments(evidence: Evidence, labelling: Labelling) -> list[Segment]:
    """A segment for each stretch in which neither the value nor the guess changes."""
    samples = evidence.samples
    guesses = labelling.guesses[samples.inside]
    reasons = labelling.reasons[samples.inside]
    probabilities = labelling.probabilities[samples.inside]
    begins = samples.begins[samples.inside]
    stretches = stretches_of(2 * guesses + (reasons != ""))
    edges = [samples.start, *(begins[stretch.start] for stretch in stretches[1:]), samples.end]

    segments = []
    for stretch, (start, end) in zip(stretches, pairwise(edges), strict=True):
        guess = evidence.state.values[guesses[stretch.start]]
        ((reason, _),) = Counter(reasons[stretch.samples]).most_common(1)
        can_be_seen = reason in ("", "unsettled")
        confidence = float(probabilities[stretch.samples, guesses[stretch.start]].mean()) if can_be_seen else 0.0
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


def _about_the_clock(evidence: Evidence) -> Iterator[str]:
    if clock := evidence.clock:
        if clock.began:
            began = time_of_day(clock.began, 0)
            yield f"The files are joined by the times in their {clock.source}. Second 0 is {began}."
        else:
            yield "Not all the files say when they began, so they are joined in order, with no time between them."
        yield from clock.notes


def _about_the_model(evidence: Evidence) -> Iterator[str]:
    state = evidence.state
    unlisted = sum(map(is_unlisted, evidence.readings.values()))
    share = f"In {unlisted} of the {len(evidence.readings)} frames that it read"
    if unlisted and state.kind is Kind.COUNT:
        yield (
            f"{share}, the model's reply is not a count from {state.values[0]} to {state.values[-1]}. If there can be"
            " more, raise max_count in a states file."
        )
    elif unlisted > len(evidence.readings) / 2:
        yield (
            f"The question suits this model badly. {share}, its reply is none of the values. Reword the question, or"
            " use the words that `s3t ask` answers it with."
        )
    elif unlisted:
        yield f"{share}, the model's reply is none of the values. If the state has others, add them to its options."


def _about_answers(evidence: Evidence, footage: Footage, standing: Mapping[int, Json]) -> Iterator[str]:
    for frame, line in standing.items():
        time = footage.times[footage.index_of[frame]]
        said = f"The answer at {time:g} s on the review page, '{line['value']}',"
        if line["value"] not in (None, *evidence.state.values):
            yield f"{said} is not used, since the state no longer has that value."
        elif line["value"] not in (None, evidence.examples.get(frame, line["value"])):
            yield f"{said} contradicts the example '{evidence.examples[frame]}' of that frame, and replaces it."


def _contradictions(footage: Footage, answers: Mapping[int, str]) -> Iterator[str]:
    frames = sorted(answers)
    thumbnails = dict(zip(frames, footage.thumbnails(frames), strict=True))
    for pair in combinations(frames, 2):
        if answers[pair[0]] != answers[pair[1]] and look_the_same(*(thumbnails[frame] for frame in pair)):
            one, other = (f"{footage.times[footage.index_of[frame]]:g}={answers[frame]}" for frame in pair)
            yield (
                f"The examples {one} and {other} contradict each other, since their frames look the same. Both are"
                " kept. Correct one, or use --crop if the difference is small."
            )


def _about_hidden_views(segments: list[Segment]) -> Iterator[str]:
    for reason, view in (("dark", "darkness"), ("blocked", "a blocked view")):
        if hidden := [segment for segment in segments if segment.reason == reason]:
            longest = max(hidden, key=lambda segment: segment.end - segment.start)
            time = round((longest.start + longest.end) / 2, 1)
            yield f"If {view} shows one of the values, say so in `s3t review` or with --example {time:g}=VALUE."
