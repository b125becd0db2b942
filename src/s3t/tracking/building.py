"""From a timeline's evidence and the user's answers to its segments and notes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, islice, pairwise

import numpy as np

from s3t.storage.files import Json
from s3t.tracking.evidence import Evidence
from s3t.tracking.features import look_the_same
from s3t.tracking.footage import Footage
from s3t.tracking.segments import Segment, Timeline, summarise
from s3t.tracking.smoothing import runs_of
from s3t.tracking.states import UNKNOWN, Kind
from s3t.tracking.student import Labelling, label_samples
from s3t.tracking.teacher import Opinion, form_opinion, is_unlisted

NAMED_CONTRADICTIONS = 5


@dataclass(frozen=True)
class Tracked:
    """A timeline with what it was made from."""

    timeline: Timeline
    evidence: Evidence
    labelling: Labelling
    answers: dict[int, str]
    """By frame: the examples, and the answers from the review page."""

    def value_at(self, sample: int) -> str:
        return UNKNOWN if self.labelling.reasons[sample] else self.guess_at(sample)

    def guess_at(self, sample: int) -> str:
        return self.evidence.state.values[int(self.labelling.guesses[sample])]


def opinion_of(evidence: Evidence, footage: Footage) -> Opinion:
    """The teacher's opinion, which no answer changes."""
    return form_opinion(footage, evidence.state, evidence.readings)


def build_timeline(evidence: Evidence, footage: Footage, opinion: Opinion, standing: Mapping[int, Json]) -> Tracked:
    """`standing` has what was done on the review page, by frame."""
    state = evidence.state
    usable = {frame: line for frame, line in standing.items() if frame in footage.index_of}
    on_page = {frame: line["value"] for frame, line in usable.items() if line["value"] in state.values}
    answers = evidence.examples | on_page
    labelling = label_samples(
        footage,
        state,
        opinion,
        answers,
        is_confirmed=evidence.is_confirmed,
        skipped=usable.keys() - answers.keys(),
        smoothing=evidence.settings["smoothing"],
    )
    segments = _segments(evidence, labelling)
    masses = [sum(reading) for reading in evidence.readings.values()]
    notes = [
        *_about_the_model(evidence),
        *_about_answers(evidence, usable),
        *islice(_contradictions(footage, answers), NAMED_CONTRADICTIONS),
        *_about_hidden_views(segments),
    ]
    timeline = summarise(
        evidence.video,
        state,
        segments,
        every=evidence.samples.every,
        mass=round(float(np.median(masses)), 3) if masses else None,
        notes=notes,
        settled=labelling.is_settled,
        review=[evidence.samples.times[sample] for sample in labelling.review],
        answers=len(answers),
    )
    return Tracked(timeline, evidence, labelling, answers)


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


def _about_the_model(evidence: Evidence) -> Iterator[str]:
    state = evidence.state
    unlisted = sum(map(is_unlisted, evidence.readings.values()))
    share = f"In {unlisted} of the {len(evidence.readings)} frames that it read"
    if unlisted and state.kind is Kind.COUNT:
        yield (
            f"{share}, the model's reply is no count from {state.values[0]} to {state.values[-1]}. If there can be"
            " more, raise max_count in a states file."
        )
    elif unlisted > len(evidence.readings) / 2:
        yield (
            f"The question suits this model badly. {share}, its reply is none of the values. Reword the question, or"
            " use the words that `s3t ask` answers it with."
        )
    elif unlisted:
        yield f"{share}, the model's reply is none of the values. If the state has others, add them to its options."


def _about_answers(evidence: Evidence, standing: Mapping[int, Json]) -> Iterator[str]:
    for frame, line in standing.items():
        said = f"The answer at {line['time']:g} s on the review page, '{line['value']}',"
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
