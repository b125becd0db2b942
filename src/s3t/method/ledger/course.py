"""Everything that the lessons are made from: the ledger, and the last block's inputs for videos and questions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from s3t.backbones.base import Backbone
from s3t.backbones.cache import Tensors
from s3t.backbones.last_block import LastBlock
from s3t.backbones.lora import Lora
from s3t.files import digest
from s3t.method.ledger.anchors import draw_anchor
from s3t.method.ledger.entries import Ledger, smoothed
from s3t.method.ledger.questions import LARGEST_ANSWER, Exercise, draw_exercise
from s3t.method.ledger.reading import subject_of
from s3t.method.ledger.views import frames_read, still, stretched
from s3t.method.settings import LedgerSettings, MethodSettings
from s3t.progress import track
from s3t.video import Clip, View
from s3t.vstat_protocol import LETTERS


@dataclass(frozen=True)
class Video:
    clip: Clip
    entries: Tensor
    inputs: Tensors


@dataclass(frozen=True)
class Taught:
    exercise: Exercise
    recorded_answer: list[int]
    inputs: Tensors


@dataclass
class Shelf:
    """Videos whose tokens lie alike, so that their frames and questions can be exchanged."""

    first_frame: Tensor = field(init=False)
    last_frame: Tensor = field(init=False)
    videos: list[Video] = field(default_factory=list)
    taught: list[Taught] = field(default_factory=list)
    anchors: list[Tensors] = field(default_factory=list)


def ledger_of(block: LastBlock, clips: Sequence[Clip], notes: Mapping[str, Any], settings: LedgerSettings) -> Ledger:
    """Of every clip forwards, and then of every clip backwards."""

    def looks(clip: Clip) -> Tensor:
        frames = (block.model.encoding(still(clip, index)).features() for index in frames_read(clip, settings.frames))
        return torch.stack([normalize(frame["embeddings"].float()).mean(0).cpu() for frame in frames])

    entries = torch.tensor([notes[clip.name] for clip in clips], dtype=torch.float32)
    if not settings.true_counts:
        entries = smoothed(entries, torch.stack([looks(clip) for clip in clips]), settings.smoothing, settings.gain)
    return Ledger(torch.cat([entries, entries.flip(1)]))


class Course:
    """It doesn't depend on the run's seed, so runs on the same clips share the cached inputs."""

    def __init__(
        self, model: Backbone, clips: Sequence[Clip], notes: Mapping[str, Any], settings: MethodSettings
    ) -> None:
        self.block, self.settings, self.spell = LastBlock(model), settings, cache(model.tokens)
        self.ledger = ledger_of(self.block, clips, notes, settings.ledger)
        self._shelves: defaultdict[str, Shelf] = defaultdict(Shelf)
        self.shelves: list[Shelf] = []
        """One for each video, so that a random one is drawn by its size."""
        for number in track(range(2 * len(clips)), "Recording", 2 * len(clips)):
            self._record(number, clips[number % len(clips)], backwards=number >= len(clips))
        self.vocabulary = self._vocabulary()
        self.columns = {token: column for column, token in enumerate(self.vocabulary)}
        self.output_weights = self.block.output_weights(self.vocabulary)
        sample = self.block.replay([self.shelves[0].videos[0].inputs], self.shelves[0].anchors[:20], Lora())
        self.loudness = sample.read.std().item()
        """The usual size of the heads' outputs."""

    def _record(self, number: int, clip: Clip, *, backwards: bool) -> None:
        settings, entries, rng = self.settings, self.ledger.entries[number], Random(f"{clip.digest} {backwards}")
        view = stretched(clip, settings.ledger.frames, settings.student_frames, backwards=backwards)
        exercises = [draw_exercise(settings, rng) for _ in range(settings.ledger.exercises)]
        anchors = [draw_anchor(subject_of(settings), rng) for _ in range(settings.ledger.anchors)]
        asked = [(each.prompt, each.some_answer(rng)) for each in exercises] + anchors
        spelled = [(prompt, self.spell(answer)) for prompt, answer in asked]
        video, *questions = self.block.record(view, spelled)
        if number == 0:
            self.block.check(video, questions[0])

        shelf = self._shelf_for(view)
        shelf.videos.append(Video(clip, entries, video))
        shelf.taught += map(Taught, exercises, (answer for _, answer in spelled), questions)
        shelf.anchors += questions[len(exercises) :]
        self.shelves.append(shelf)

    def _shelf_for(self, view: View) -> Shelf:
        model = self.block.model
        layout = model.encoding(view).layout
        visual = (layout["input_ids"][0] == model.family.placeholder_id).nonzero()[:, 0]
        shelf = self._shelves[digest(visual.tolist(), layout["position_ids"].tolist(), len(view.indices))]
        merged = getattr(model.family.config.vision_config, "temporal_patch_size", 1)  # frames that share tokens
        share = len(visual) // -(-len(view.indices) // merged)
        shelf.first_frame, shelf.last_frame = visual[:share], visual[-share:]
        return shelf

    def _vocabulary(self) -> list[int]:
        """The tokens that are taught or that the base finds likely. The others would be most of a step's cost."""
        answers = [*LETTERS, *map(str, range(-LARGEST_ANSWER, LARGEST_ANSWER + 1))]
        tokens = {token for answer in answers for token in self.spell(answer)}
        for shelf in self._shelves.values():
            for inputs in (*(each.inputs for each in shelf.taught), *shelf.anchors):
                tokens.update(inputs["likeliest"].flatten().tolist())
        return sorted(tokens)
