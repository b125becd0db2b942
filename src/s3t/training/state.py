"""All that changes during a run, and its history on disk. Randomness isn't here: it follows from seed and step."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from s3t.messages import S3TError, log
from s3t.storage.files import Json, append_line, sync, write_lines
from s3t.storage.hashes import digest
from s3t.training.formats import HeldOutScore, HistoryEntry, Metrics

METRICS = "metrics.jsonl"
HELD_OUT = "held_out.jsonl"
HISTORY = ".history.jsonl"  # the metrics again, with each step's drafts

Draft = tuple[str, str, list[int]]
"""A clip's name, a question, and the answer's tokens."""


@dataclass
class TrainState:
    """A checkpoint holds `method` and a hash of the history. The history itself is a journal beside the checkpoints."""

    method: Json = field(default_factory=dict)
    """The method's own state, such as β."""
    history: list[Json] = field(default_factory=list)
    held_out: list[Json] = field(default_factory=list)
    drafts: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """The last answers by clip and question. In bf16 a draft can tip a near tie, so an exact resume needs them."""
    history_hash: str = ""
    _drafts_by_step: list[list[Draft]] = field(default_factory=list)
    journalled: int = 0
    """The steps that the journal has, once the logs are rewound."""

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.history)

    def add(self, line: Json, drafts: Iterable[Draft] = ()) -> None:
        """Record one more step."""
        self.history.append(line)
        self.history_hash = digest(self.history_hash, line)
        self._drafts_by_step.append(list(drafts))
        for clip, question, tokens in self._drafts_by_step[-1]:
            self.drafts.setdefault(clip, {})[question] = tokens

    def rewind_logs(self, run: Path) -> None:
        """Make the run's logs end at this step. Any later ones will be taken again."""
        write_lines(run / HISTORY, self._entries(0))
        write_lines(run / METRICS, self.history)
        if self.held_out or (run / HELD_OUT).exists():
            write_lines(run / HELD_OUT, self.held_out)

    def journal(self, run: Path) -> None:
        """Put the steps since the last call safely on disk, before a checkpoint that counts on them."""
        append_line(run / HISTORY, *self._entries(self.journalled))
        sync(run / HISTORY)
        self.journalled = self.step

    def _entries(self, start: int) -> list[Json]:
        steps = zip(self.history[start:], self._drafts_by_step[start:], strict=True)
        return [{"metrics": line, "drafts": drafts} for line, drafts in steps]


def state_of(run: Path, stored: Json, version: int) -> TrainState:
    """Rebuild the state from a checkpoint's `state` and the run's journals."""
    state = _from_version_1(stored) if version == 1 else _from_journals(run, stored)
    state.journalled = state.step
    return state


def _from_journals(run: Path, stored: Json) -> TrainState:
    held_out = [line for line in HeldOutScore.read_journal(run / HELD_OUT) if line["step"] <= stored["step"]]

    state = TrainState(stored["method"], held_out=held_out)
    with suppress(S3TError):
        for entry in HistoryEntry.read_journal(run / HISTORY, stored["step"]):
            state.add(entry["metrics"], entry["drafts"])
    if state.history_hash == stored["history_hash"]:
        return state

    state = TrainState(stored["method"], held_out=held_out)
    with suppress(S3TError):
        for line in Metrics.read_journal(run / METRICS, stored["step"]):
            state.add(line)
    if state.history_hash == stored["history_hash"]:
        log.warning("%s is damaged or missing, so the run's history is taken from %s.", run / HISTORY, METRICS)
        return state

    raise S3TError(
        f"Neither {run / HISTORY} nor {METRICS} has the {stored['step']} steps behind the run's checkpoint."
        " Restore either from a copy. The adapter and the checkpoints are untouched."
    )


def _from_version_1(stored: Json) -> TrainState:
    """Version 1 held the whole history itself, beside the method's state."""
    method = {key: value for key, value in stored.items() if key not in ("history", "held_out", "drafts")}
    state = TrainState(method, held_out=stored["held_out"])
    *earlier_lines, last_line = stored["history"]
    for line in earlier_lines:
        state.add(line)
    drafts = [
        (clip, question, tokens)
        for clip, by_question in stored["drafts"].items()
        for question, tokens in by_question.items()
    ]
    state.add(last_line, drafts)
    return state
