"""The states that a `tune` teaches or judges by: a folder of timelines, or a states file that it tracks first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from s3t.messages import S3TError, listing
from s3t.method.timeline.timelines import Labelled, Timelines
from s3t.settings import ModelSettings
from s3t.tracking.examples import assign_examples, states_digest
from s3t.tracking.run import track_clips
from s3t.tracking.states import State
from s3t.video import Clip

OWN_TIMELINES = "timelines"


@dataclass(frozen=True)
class TrackedStates:
    """The states, with the footage that they are tracked in."""

    states: Sequence[State]
    pool: Sequence[Clip]
    given: Timelines | None = None
    """None if the timelines are still to be found."""

    @property
    def digest(self) -> str:
        return states_digest(self.states, self.pool)

    @cached_property
    def labelled(self) -> list[Labelled]:
        """What the given timelines say about the pool."""
        return self.given.as_checked(self.pool) if self.given else []

    def answer_counts(self) -> dict[str, int]:
        """How many frames' values the user has given in each recording, by its hash."""
        if self.given:
            return self.given.answer_counts()
        assigned = [assign_examples(state, self.pool) for state in self.states]
        return Counter(recording for each in assigned for recording, own in each.items() for _ in own)

    def timelines(self, used: Sequence[Clip], folder: Path, model: ModelSettings, every: float | None) -> Path:
        """The folder of the timelines. Unless it was given, the `used` clips and those with examples are tracked."""
        if self.given:
            return self.given.path
        with_examples = self.answer_counts()
        recordings = {clip.source_digest: clip.recording for clip in self.pool if clip.source_digest in with_examples}
        clips = [*recordings.values(), *used]
        track_clips(clips, self.states, folder / OWN_TIMELINES, model, every)
        return folder / OWN_TIMELINES

    def settled_pool(self) -> list[Clip]:
        """The clips that have a settled timeline, or all of them if that isn't known yet."""
        if not self.given:
            return list(self.pool)
        settled = {name for each in self.labelled for name in each.samples}
        if not settled:
            raise self.given.unsettled("There is nothing to teach", self.labelled)
        return [clip for clip in self.pool if clip.name in settled]

    def findings(self) -> list[str]:
        """Which recordings have changes to learn from, for each state of the given timelines."""
        if not self.given:
            return []
        lines = []
        for state in self.states:
            own = [each for each in self.labelled if each.state == state]
            changing = [f"{each.video}: {each.changes} changes" for each in own if each.changes]
            lines.append(f"{len(changing)} of {len(own)} recordings have changes of {state.name} to learn from.")
            lines[-1] += listing(changing)
        if unsettled := [f"{each.video}: {each.state.name}" for each in self.labelled if not each.is_settled]:
            command = self.given.review_command
            lines.append(
                f"These are not settled, so they neither teach nor judge. Run `{command}`.{listing(unsettled)}"
            )
        return lines

    def with_findings(self, error: S3TError) -> S3TError:
        return type(error)("\n".join([str(error), *self.findings()]))
