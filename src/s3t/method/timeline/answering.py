"""Answering with a timeline adapter: which questions are its own, and their traces over views of any length.

The adapter first reads a question without any video. If it opens a trace, the question is its own, and it writes the
goal. Every other question is the base model's. For its own, it reads the view in consecutive windows of the length that
it was trained on. The windows' rows are joined, and the goal's own code works out the answer from them.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from s3t.adapters.loading import USUAL_FRAMES
from s3t.adapters.paths import ORIGIN
from s3t.backbones.base import Backbone, Choice, Reading, Request
from s3t.messages import S3TError
from s3t.method.base import Specialist
from s3t.method.timeline.questions.kinds import CHANGES, KINDS, Goal, Series
from s3t.method.timeline.traces import (
    OPENING,
    TRACE,
    option_for,
    read_goal,
    write_goal,
    write_head,
    write_rows,
    write_title,
    write_trace,
)
from s3t.questions.question import LETTERS
from s3t.questions.replies.counts import ASKS_WHEN, NAMES_A_UNIT
from s3t.storage.files import Json
from s3t.storage.formats import Count, Positive, Stored
from s3t.tracking.states import Kind, State
from s3t.tracking.zones import WHOLE_FRAME, Zone
from s3t.video import Clip, View, uniform_view

OWN_FROM = 0.5  # the probability of opening a trace from which a question is the adapter's
QUESTIONS_AT_ONCE = 16
GOAL_TOKENS = 96
UNLIKELY_GOAL = 1e-4
TOKENS_PER_ROW = 32
# No goal is a time, so the adapter would answer such a question as if it were the nearest one that it knows.
TIME_QUESTION_OPENING = re.compile(rf"(?:at |for )?(?:{ASKS_WHEN}|how long|{NAMES_A_UNIT})", re.IGNORECASE)
ROW_VALUE = re.compile(r": (.+) \((?:same|#.*)\)$", re.MULTILINE)


StoredBox = tuple[Count, Count, Count, Count]


class TracedState(BaseModel, frozen=True):
    """What an adapter records about one of its states. Those of release df75647 record only the name."""

    name: str = ""
    values: tuple[str, ...] = ()
    crop: StoredBox | None = None
    ignore: tuple[StoredBox, ...] = ()
    sizes: tuple[tuple[Positive, Positive], ...] = ()
    """The widths and heights of the footage in whose pixels the zone is given."""

    def zone_in(self, clip: Clip) -> Clip:
        """The part of a clip that shows this state. The clip may be a scaled copy of the camera's picture."""
        zone = Zone(self.crop, self.ignore)
        if zone == WHOLE_FRAME or (clip.width, clip.height) in self.sizes:
            return zone.of(clip)
        for width, height in self.sizes:
            if math.isclose(clip.width / width, clip.height / height, rel_tol=0.01):
                return zone.scaled(min(clip.width / width, clip.height / height)).of(clip)
        width, height = self.sizes[0]
        raise S3TError(
            f"The adapter looks for '{self.name}' in one part of a {width}×{height} picture, but {clip.name} has"
            f" another shape, {clip.width}×{clip.height}. Give it that camera's whole frames."
        )


class TimelineOrigin(Stored):
    """This method's own fields in `s3t_adapter.json`."""

    usual_frames: Positive
    traced_states: list[str]
    states: dict[str, TracedState] = {}


def describe(states: Sequence[State], sizes: set[tuple[int, int]]) -> Json:
    """The fields that an adapter stores about its states in footage of these sizes, with its rows for the card."""
    card = {
        "Routing": f'A question is its own if its reply, without the video, begins with "{OPENING}"',
        "Replies": 'It writes a trace with a row for each frame, and then "Answer:" and the answer in words, never as a'
        " letter. Allow 64 new tokens, and 32 more for each frame",
    }
    details = {}
    for state in states:
        traced = TracedState(values=state.values)
        if state.zone != WHOLE_FRAME:
            crop, ignore = state.zone.crop, state.zone.ignore
            traced = TracedState(values=state.values, crop=crop, ignore=ignore, sizes=tuple(sorted(sizes)))
            card[f"Zone of {state.name}"] = (
                f"Outside s3t, give it only its part of each frame, as X, Y, W, H: crop {crop or 'nothing'}, and black"
                f" out {list(ignore) or 'nothing'}"
            )
        details[state.name] = traced.model_dump(mode="json", exclude={"name"})
    return {"subjects": list(details), "traced_states": list(details), "states": details, "card": card}


@dataclass(frozen=True)
class Head:
    """One of the adapter's own questions, as it restates it."""

    state: TracedState
    goal: Goal


def frames_by_length(seconds: float, trained_frames: int) -> int:
    """A frame for each second, from the number that was trained on up to the paper's 64."""
    return max(trained_frames, min(round(seconds), USUAL_FRAMES))


def a_second_apart(view: View) -> View:
    """The times at which the student is shown a window, so that every window is like those that it was trained on."""
    return view.at_times([float(second) for second in range(len(view.indices))])


def row_tokens(model: Backbone, name: str, row: str) -> list[int]:
    """Rows are tokenized one by one, so that changing one leaves the others' tokens as they are."""
    return model.encode(name + row)


class Tracer(Specialist[Head]):
    """The specialist of a timeline adapter: it routes questions, and writes their traces."""

    def __init__(self, model: Backbone, origin: Json) -> None:
        super().__init__(model, origin)
        TimelineOrigin.check(origin, f"The adapter's {ORIGIN}")
        self.window: int = origin["usual_frames"]
        details = origin.get("states", {})
        self.states = [TracedState(**details.get(name, {}) | {"name": name}) for name in origin["traced_states"]]

    def frames(self, clip: Clip) -> int:
        return frames_by_length(clip.duration, self.window)

    @staticmethod
    def split(reply: str, options: Sequence[str]) -> tuple[str, str] | None:
        """A trace ends with an option's words and not its letter. The answer is empty if the trace was cut off."""
        match = TRACE.fullmatch(reply)
        if match is None:
            return None
        answer = (match[2] or "").strip()
        if options:
            index = option_for(answer, options)
            answer = "" if index is None else LETTERS[index]
        return match[1], answer

    def route(self, asked: Sequence[tuple[Clip | None, str]]) -> list[Head | None]:
        # An adapter that lists no values opens traces only on footage like its own, so it sees each clip's two ends.
        needs_video = not all(state.values for state in self.states)
        shown = [(clip if needs_video else None, prompt) for clip, prompt in asked]
        prompts_by_clip = defaultdict(set)
        for clip, prompt in shown:
            if not TIME_QUESTION_OPENING.match(prompt):
                prompts_by_clip[clip].add(prompt)

        heads: dict[Clip | None, dict[str, Head]] = defaultdict(dict)
        for clip, prompts in prompts_by_clip.items():
            reading = self.model.prefill(a_second_apart(uniform_view(clip, 2)) if clip else None)
            in_order = sorted(prompts)
            for first in range(0, len(in_order), QUESTIONS_AT_ONCE):
                heads[clip] |= self._heads(reading, in_order[first : first + QUESTIONS_AT_ONCE])
        return [heads[clip].get(prompt) for clip, prompt in shown]

    def _heads(self, reading: Reading, prompts: Sequence[str]) -> dict[str, Head]:
        model = self.model
        by_title = {write_title(state.name): state for state in self.states}
        opening = model.opening_tokens(OPENING)[:1]
        log_chances = model.log_probabilities_many([Request(reading, prompt, opening) for prompt in prompts])
        own = [prompt for prompt, each in zip(prompts, log_chances, strict=True) if each.exp() > OWN_FROM]
        if not own:
            return {}

        titles = list(by_title) * len(own)
        if len(by_title) > 1:
            choices = [Choice(reading, prompt, list(by_title), negligible=OWN_FROM / 100) for prompt in own]
            titles = [max(each, key=each.__getitem__) for each in model.probabilities_many(choices)]
        requests = [Request(reading, prompt, start=title) for prompt, title in zip(own, titles, strict=True)]
        heads = {}
        for request, tokens in zip(requests, model.decode_many(requests, GOAL_TOKENS, stop=["\n"]), strict=True):
            state = by_title[request.start]
            goal = read_goal(model.text(tokens).partition("\n")[0]) or self._likeliest_goal(request, state)
            heads[request.question] = Head(state, goal)
        return heads

    def _likeliest_goal(self, request: Request, state: TracedState) -> Goal:
        """Where the model has written something that is no goal, it must choose one."""
        named = [value for value in state.values if value.casefold() in request.question.casefold()] or state.values[:2]
        possible = [Goal(kind, targets) for kind in KINDS for targets in permutations(named, kind.targets)]
        goals = {write_goal(goal): goal for goal in possible}
        choice = Choice(request.reading, request.question, list(goals), request.start, negligible=UNLIKELY_GOAL)
        (chances,) = self.model.probabilities_many([choice])
        return goals[max(chances, key=chances.__getitem__)]

    def views(self, asked: Sequence[tuple[View, Head]]) -> list[View]:
        distinct = dict.fromkeys((view, head.state) for view, head in asked)
        return [window for view, state in distinct for window in self._windows(view, state)]

    def _windows(self, view: View, state: TracedState) -> list[View]:
        """The view of a state's zone, in as few consecutive windows as the trained length allows."""
        zone = state.zone_in(view.clip)
        parts = np.array_split(view.indices, math.ceil(len(view.indices) / self.window))
        return [a_second_apart(replace(view, clip=zone, indices=tuple(part.tolist()))) for part in parts]

    def reply(self, asked: Sequence[tuple[View | None, Head]]) -> list[tuple[str, tuple[int, int] | None]]:
        """A view's rows are read once, for all the questions about their state."""
        wanted: list[tuple[tuple[View | None, TracedState], View | None]] = []
        for view, state in dict.fromkeys((view, head.state) for view, head in asked):
            windows: Sequence[View | None] = self._windows(view, state) if view else [None]
            wanted += [((view, state), window) for window in windows]
        readings = self.model.prefill_many([window for _, window in wanted])
        by_window = self._read([(reading, state) for ((_, state), _), reading in zip(wanted, readings, strict=True)])
        values: dict[tuple[View | None, TracedState], list[str | None]] = defaultdict(list)
        frame_sizes = {}
        for (key, _), reading, own in zip(wanted, readings, by_window, strict=True):
            values[key] += own
            frame_sizes[key] = reading.frame_size

        replies = []
        for view, head in asked:
            own = values[view, head.state]
            if head.goal.kind.states == [Kind.COUNT]:
                own = [value if value and value.isdecimal() else None for value in own]
            rows = [(name, value) for name, value in zip(self._names(view), own, strict=True) if value is not None]
            found = tuple(value for _, value in rows)
            series = Series(found, head.state.values or tuple(dict.fromkeys([*found, *head.goal.options])))
            trace = write_trace(head.state.name, head.goal, series, [name for name, _ in rows])
            replies.append((trace, frame_sizes[view, head.state]))
        return replies

    def _names(self, view: View | None) -> list[str]:
        return self.model.family.frame_names(view) if view else [str(number + 1) for number in range(self.window)]

    def _read(self, windows: Sequence[tuple[Reading, TracedState]]) -> list[Sequence[str | None]]:
        """Each window's value at each frame, or None for a row that the adapter didn't write."""
        requests = [
            Request(reading, f"How many times does {state.name} change?", start=write_head(state.name, Goal(CHANGES)))
            for reading, state in windows
        ]
        if not all(state.values for _, state in windows):
            return self._decode_freely(requests)
        drafts = [
            _Draft(self.model, request, self._names(reading.view), state.values)
            for request, (reading, state) in zip(requests, windows, strict=True)
        ]
        unsettled = drafts
        for _ in range(2 * self.window):  # two or three passes are usual
            logits = self.model.score_many([draft.request() for draft in unsettled])
            unsettled = [draft for draft, own in zip(unsettled, logits, strict=True) if draft.revise(own)]
            if not unsettled:
                break
        return [draft.values for draft in drafts]

    def _decode_freely(self, requests: Sequence[Request]) -> list[Sequence[str | None]]:
        """Decode the rows of an adapter that lists no values, since there is nothing to draft from."""
        replies = self.model.decode_many(requests, TOKENS_PER_ROW * self.window, stop=["Changes:"])
        by_window: list[Sequence[str | None]] = []
        for request, tokens in zip(requests, replies, strict=True):
            frames = len(self._names(request.reading.view))
            by_window.append([*ROW_VALUE.findall(self.model.text(tokens)), *[None] * frames][:frames])
        return by_window


class _Draft:
    """One window's rows, by Jacobi decoding.

    All of a row but its value is known beforehand. So one pass scores a draft of every row, and each row then takes the
    value that the model prefers there. Once no row changes, the rows are those that greedy decoding would write if it
    were held to the frames' names and the state's values.
    """

    def __init__(self, model: Backbone, start: Request, names: Sequence[str], possible: Sequence[str]) -> None:
        self.model = model
        self.start = start
        self.names = names
        self.possible = possible
        self.values = [possible[0]] * len(names)

    def request(self) -> Request:
        rows = (self._row(index, value) for index, value in enumerate(self.values))
        return self.start._replace(answer=[token for row in rows for token in row])

    def revise(self, logits: Tensor) -> bool:
        """Take the logits of `request`, which are tokens × vocabulary, and return whether any row has changed."""
        lengths = [len(self._row(index, value)) for index, value in enumerate(self.values)]
        revised = [self._preferred(index, own) for index, own in enumerate(logits.split(lengths))]
        has_changed = revised != self.values
        self.values = revised
        return has_changed

    def _row(self, index: int, value: str) -> list[int]:
        """The tokens of one row if it had this value, after the rows that are drafted before it."""
        return row_tokens(self.model, self.names[index], write_rows([*self.values[:index], value])[-1])

    def _preferred(self, index: int, logits: Tensor) -> str:
        """Follow the drafted row, and leave it at the first token where the model prefers another value's."""
        rows = {value: self._row(index, value) for value in self.possible}
        for position, drafted in enumerate(rows[self.values[index]]):
            tokens = sorted({row[position] for row in rows.values()})
            best = tokens[int(logits[position, tokens].argmax())] if len(tokens) > 1 else drafted
            rows = {value: row for value, row in rows.items() if row[position] == best}
            if best != drafted or len(rows) == 1:
                break
        return next(iter(rows))
