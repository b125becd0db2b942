"""The ledger as a `Method`. Its steps replay the model's last block, on inputs that `begin` records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import Any

import torch
from torch import nn

from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, Role
from s3t.backbones.family import Family
from s3t.engine.memory import QUESTION_TOKENS, Footprint
from s3t.engine.packed import packed
from s3t.engine.pooling import middle_projection
from s3t.errors import S3TError
from s3t.method.anchor import AnchoredMethod
from s3t.method.base import Outcome, Plan, Step
from s3t.method.ledger.batches import draw_batch
from s3t.method.ledger.dataset import Dataset
from s3t.method.ledger.losses import losses, replay
from s3t.method.ledger.pseudo_labels import PseudoLabels
from s3t.method.ledger.questions import draw_question
from s3t.method.ledger.reading import read_clip
from s3t.method.ledger.settings import LedgerSettings, Turn
from s3t.method.ledger.whitening import Whitening
from s3t.stategen.logs import logs_digest
from s3t.storage.files import Json
from s3t.video import Clip, uniform_view

BATCHES_FOR_WHITENING = 50


class LedgerMethod(AnchoredMethod[LedgerSettings]):
    """docs/ledger.md describes the method and its limits."""

    Settings = LedgerSettings
    title = "s3t's ledger"
    refuses = ("student_view", "teacher_view", "probe_schedule", "answer", "objective", "probe", "change_probes")
    steps_read_clips = False
    prepare = staticmethod(read_clip)

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        """Only where the entries come from StateGen's logs."""
        return isinstance(own := settings.get("ledger"), dict) and bool(own.get("true_counts"))

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """With true counts, each must have its log."""
        if self.settings.lora.start_from or self.settings.lora.targets:
            raise S3TError("The ledger sets up its own factors. Leave out lora.start_from and lora.targets.")
        clips = super().choose_clips(pool)
        self._labels = {"logs": logs_digest(clips)} if self.settings.ledger.true_counts else {}
        return clips

    def pinned(self) -> Json:
        """The StateGen logs, if they are read."""
        return self._labels

    def adapted_layers(self, family: Family, model: nn.Module) -> dict[str, nn.Linear]:
        """The last language block's."""
        last = set(family.language_blocks(model)[-1].modules())
        return {name: layer for name, layer in family.lora_layers(model, vision=False).items() if layer in last}

    def attach(self, model: Backbone, adapter: Adapter) -> None:
        """Adds the count adapter, which `begin` fits by regression."""
        self.model, self.adapter = packed(model), adapter
        self.layers = {name: model.model.get_submodule(name) for name in adapter.factors}
        self.count_adapter = Adapter({}, adapter.base_model)
        if self.settings.ledger.tally:
            name = middle_projection(model.family, model.model)
            self.count_adapter = Adapter.new({name: model.model.get_submodule(name)}, adapter.base_model, 1, 1, seed=0)
            model.use(self.count_adapter)  # which moves it to its layer's device
            adapter.factors |= self.count_adapter.factors
            model.use(adapter)

    def requirements(self) -> Json:
        """The trained heads find the first and the last frame by their position."""
        return {"frames": self.settings.student_frames}

    def begin(self, clips: Sequence[Clip], notes: Mapping[str, Any], *, is_new: bool) -> None:
        """Smooth the readings, record every clip, and measure the last block's inputs for whitening."""
        model, options = self.model, self.settings.ledger
        labels = PseudoLabels(model, clips, notes, options)
        if self.count_adapter.factors and is_new:
            for tensor, fitted in zip(self.count_adapter.tensors().values(), labels.count_factors(), strict=True):
                tensor.copy_(fitted)
        model.use(self.count_adapter if self.count_adapter.factors else None)
        self.dataset = Dataset(model, clips, labels.entries, self.settings)
        model.use(self.adapter)

        def replay_some() -> None:
            for number in range(BATCHES_FOR_WHITENING):
                replay(self.dataset, draw_batch(self.dataset, Random(number), range(2)), Role.REFERENCE)

        self.whitening = Whitening(self.layers, replay_some, options.damping)
        if is_new:
            self.whitening.initialise(self.adapter)

    def plan(self, turn: Turn) -> Plan:
        """A view and a question like those that are recorded, for the report's examples and the dry run."""
        question = draw_question(self.settings, turn.random("exercise"))
        return Plan(uniform_view(turn.clip, self.settings.student_frames), question.prompt)

    def loss(self, turn: Turn, plan: Plan) -> Outcome:
        """A step of one video."""
        return next(self.losses(Step(turn.seed, [0], [])))[0]

    def losses(self, step: Step[LedgerSettings]) -> Iterator[Sequence[Outcome]]:
        """All of this process's videos are replayed at once, with the same questions."""
        options, batch = self.settings.ledger, draw_batch(self.dataset, Random(step.seed), step.slots)
        each = losses(self.dataset, batch, step.seed)
        d_pos = each.answering + each.looking + options.reading_weight * each.reading
        loss = d_pos + self.beta * each.d_ref
        measures = {"d_pos": d_pos, "d_ref": each.d_ref, "looking": each.looking, "reading": each.reading}
        measures["jsd"] = torch.full_like(loss, torch.nan)  # there is no teacher's pass
        yield [
            Outcome(
                loss[place],
                video.clip,
                self.dataset.spell(batch.questions[0].question.answers(batch.sequences[place][0])[0]),
                {name: values[place] for name, values in measures.items()},
                {"teacher_frames": options.frames},
            )
            for place, video in enumerate(batch.videos)
        ]

    def around_update(self) -> AbstractContextManager[None]:
        """The step is taken as if each layer's inputs were white."""
        return self.whitening.around_step(self.adapter)

    def memory(self, footprint: Footprint) -> dict[str, float]:
        """A step keeps one block's activations for each video."""
        memory = super().memory(footprint)
        memory["activations"] *= self.settings.clips_per_step / footprint.blocks
        return memory | {"recorded inputs, in main memory": self._recorded_bytes(footprint)}

    def cache_bytes(self, footprint: Footprint) -> float:
        """Beside the recordings, the frames' features are small."""
        return self._recorded_bytes(footprint)

    def flops(self, footprint: Footprint, steps: int) -> float:
        """Each clip is read and recorded once. A step's passes are over one block."""
        frames = (self.settings.ledger.frames + 4) * footprint.frame_flops()  # the two ends are also read, and zoomed
        one_pass = footprint.pass_flops(footprint.student.tokens)
        replays = 3 * steps * self.settings.clips_per_step / footprint.blocks
        return footprint.clips * frames + (4 * footprint.clips + replays) * one_pass

    def _recorded_bytes(self, footprint: Footprint) -> float:
        """Each clip forwards and backwards, with its questions."""
        questions = self.settings.ledger.exercises + self.settings.ledger.anchors
        return 2 * footprint.clips * footprint.block_inputs(footprint.student.tokens + questions * QUESTION_TOKENS)
