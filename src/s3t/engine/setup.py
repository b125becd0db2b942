"""`s3t.load`: a model with its adapter, set up as the adapter was trained and tested."""

from dataclasses import dataclass
from typing import Self

from s3t.adapters.adapter import Adapter
from s3t.adapters.exports import read_export_origin
from s3t.adapters.locating import load_adapter
from s3t.adapters.needs import USUAL_FRAMES, base_of, default_frames, is_routed, settings_mismatches, with_inputs_of
from s3t.backbones.base import Backbone
from s3t.backbones.hardware import memory_advice
from s3t.engine.loading import load_engine
from s3t.settings import Model, ModelSettings
from s3t.storage.files import Json, StrPath
from s3t.storage.hub import model_folder


@dataclass(frozen=True)
class Setup:
    """A model's settings and its adapter, before any weights are loaded."""

    settings: ModelSettings
    adapter: Adapter | None
    merged_origin: Json
    """If the model is an export, the origin of the adapter that is in its weights."""

    @classmethod
    def of(cls, model: Model | None, adapter: Adapter | None) -> Self:
        """Set up the named model, or else the adapter's base. Only its small files are downloaded."""
        settings = base_of(adapter, model)
        merged_origin = read_export_origin(model_folder(settings.model, settings.revision, weights=False))
        if adapter is None:
            settings = with_inputs_of(merged_origin, settings)
        return cls(settings, adapter, merged_origin)

    @property
    def origins(self) -> list[Json]:
        """The origin of each adapter that shapes the answers: the applied one first, and then the merged one."""
        return [self.adapter.origin, self.merged_origin] if self.adapter else [self.merged_origin]

    @property
    def is_routed(self) -> bool:
        """Whether it has a student of timelines, as its adapter or else in its weights."""
        return is_routed(self.origins[0])

    @property
    def frames(self) -> int | None:
        """The number of frames that its adapter goes with, or else 64. None if they follow each video's length."""
        if self.is_routed:
            return None
        for origin in self.origins:
            if frames := default_frames(origin):
                return frames
        return USUAL_FRAMES

    def apply_adapter(self, backbone: Backbone, frames: int | None = None) -> list[str]:
        """Turn the adapter on, and return a sentence for each way in which this use differs from its training."""
        mismatches = []
        if self.adapter:
            mismatches = settings_mismatches(self.adapter, self.settings, backbone.facts["weights"], frames)
        backbone.use(self.adapter)
        return mismatches


@memory_advice()
def load(model: Model | None, adapter: StrPath | None = None) -> Backbone:
    """Load a model to ask from your own script, with an adapter if one is named.

    `adapter` is a PEFT folder, a run or `RUN@STEP`. If `model` is None, it is the adapter's base.
    """
    setup = Setup.of(model, None if adapter is None else load_adapter(adapter))
    backbone = load_engine(setup.settings, setup.adapter)
    setup.apply_adapter(backbone)
    return backbone
