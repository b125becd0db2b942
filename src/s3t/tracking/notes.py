"""What a user should know about a timeline, beyond its segments."""

from collections.abc import Iterator, Mapping
from itertools import combinations, islice

from s3t.storage.files import Json
from s3t.tracking.evidence import Evidence
from s3t.tracking.features import look_the_same
from s3t.tracking.footage import Footage
from s3t.tracking.segments import Segment
from s3t.tracking.states import Kind
from s3t.tracking.teacher import is_unlisted
from s3t.video.clocks import time_of_day

NAMED_CONTRADICTIONS = 5


def notes_on(
    evidence: Evidence,
    footage: Footage,
    segments: list[Segment],
    answers: Mapping[int, str],
    standing: Mapping[int, Json],
) -> list[str]:
    """`answers` has the value of each answered frame, and `standing` what was done on the review page."""
    return [
        *_about_the_clock(evidence),
        *_about_the_model(evidence),
        *_about_answers(evidence, footage, standing),
        *islice(_contradictions(footage, answers), NAMED_CONTRADICTIONS),
        *_about_hidden_views(segments),
    ]


def _about_the_clock(evidence: Evidence) -> Iterator[str]:
    if clock := evidence.clock:
        files = "The files"
        if clock.began:
            yield f"{files} are joined by the times in their {clock.source}. Second 0 is {time_of_day(clock.began, 0)}."
        else:
            yield f"{files} don't all say when they began, so they follow each other in order, with no time between."
        yield from clock.notes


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
