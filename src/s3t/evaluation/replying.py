"""How questions are put to a model: with which frames, and whether to a specialist adapter or to its base."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from s3t.adapters.loading import USUAL_FRAMES
from s3t.backbones.base import Backbone, Request, Role
from s3t.backbones.harness import BY_MODEL_TYPE, NO_WRAPPER
from s3t.benchmarks import Benchmark
from s3t.evaluation.arguments import PRESENTATION_SETTINGS, MakeView
from s3t.messages import log
from s3t.method.registry import specialist_of
from s3t.settings import ModelSettings
from s3t.storage.files import Json
from s3t.storage.hub import model_folder
from s3t.storage.text import read_json
from s3t.video import Clip, View, uniform_view


def view_maker(settings: ModelSettings) -> MakeView:
    """Evenly spaced frames: as many as are allowed, or fewer if the settings give a `frame_rate`."""
    rate = settings.frame_rate
    if rate is None:
        return uniform_view
    return lambda clip, most: uniform_view(clip, min(most, max(1, round(rate * clip.duration))))


@dataclass(frozen=True)
class Inputs:
    """How a model is shown a benchmark."""

    settings: ModelSettings
    make_view: MakeView
    has_harness_frames: bool = False
    differences: Sequence[str] = ()
    """The ways in which these aren't the inputs of the benchmark's own harness."""

    @classmethod
    def of(cls, benchmark: Benchmark, settings: ModelSettings) -> Self:
        """VSTAT gets its harness's inputs, but for any setting that the user or the adapter's training has chosen."""
        if not benchmark.has_harness:
            return cls(settings, view_maker(settings))
        config = read_json(model_folder(settings.model, settings.revision, weights=False) / "config.json")
        harness = BY_MODEL_TYPE.get(config.get("model_type"), NO_WRAPPER)
        usual = ModelSettings.defaults()
        given = settings.model_dump(exclude_unset=True)
        chosen = {key: value for key, value in given.items() if value != usual.get(key)}
        settings = ModelSettings.build(harness.settings, chosen)
        theirs = usual | harness.settings
        changed = [key for key in PRESENTATION_SETTINGS if key in chosen and chosen[key] != theirs[key]]
        differences = [f"{key}={chosen[key]}" for key in changed]
        if harness.difference:
            differences.append(harness.difference)

        def harness_view(clip: Clip, most: int) -> View:
            return View.of(clip, harness.frames(clip, most), recurs=True)

        has_harness_frames = harness.has_its_own_frames and not settings.frame_rate
        make_view = harness_view if has_harness_frames else view_maker(settings)
        return cls(settings, make_view, has_harness_frames, differences)


@dataclass(frozen=True)
class Asked:
    """One question, with the view that it is shown with."""

    view: View | None
    prompt: str
    route: object | None = None
    """What a specialist has made of the question. None unless it is one of a specialist's own."""


@dataclass(frozen=True)
class Generation:
    """What the model wrote in reply to one question."""

    text: str
    is_cut_off: bool
    request: Request
    """It has the reply's tokens as its `answer`, so that the model can be asked to go on."""
    frame_size: tuple[int, int] | None
    replied_by: Literal["adapter", "base"] | None
    """None unless the questions are routed."""


class Replier:
    """Asks a model with the adapter that it has now."""

    def __init__(self, model: Backbone, merged_origin: Json | None = None) -> None:
        """`merged_origin` is that of the adapter in the model's weights, if it is an export."""
        self.model = model
        origin = model.adapter.origin if model.adapter else merged_origin or {}
        specialist = specialist_of(origin)
        if not specialist and (method := origin.get("specialist")):
            log.warning("The method '%s' isn't registered, so its adapter answers every question unrouted.", method)
        self.specialist = specialist(model, origin) if specialist else None
        self._has_a_base = self.specialist is not None and model.adapter is not None

    def route(self, asked: Sequence[tuple[Clip | None, str]]) -> dict[tuple[Clip | None, str], object | None]:
        """The route of each prompt about a clip, or None if no specialist takes it."""
        if not self.specialist:
            return dict.fromkeys(asked)
        return dict(zip(asked, self.specialist.route(asked), strict=True))

    def view(self, clip: Clip, frames: int | None, route: object, make_view: MakeView | None = None) -> View | None:
        """Unless `frames` are given, a specialist chooses them for its own questions, and the others get 64."""
        settings = self.model.family.settings
        make_view = make_view or view_maker(settings)
        if frames is None and self.specialist and route is not None and not settings.frame_rate:
            frames = self.specialist.frames(clip)
        return make_view(clip, frames or USUAL_FRAMES)

    def prefetch(self, batches: Sequence[Sequence[Asked]]) -> None:
        """Say which batches come next, so that their frames are decoded in the background."""
        views: list[View] = []
        for batch in batches:
            views += dict.fromkeys(each.view for each in batch if each.view and each.route is None)
            routed = [(each.view, each.route) for each in batch if each.view and each.route is not None]
            views += self.specialist.views(routed) if self.specialist else []
        self.model.prefetch(views)

    def reply(self, batch: Sequence[Asked], max_tokens: int) -> list[Generation]:
        """Each view is prefilled once, for all of its questions. `max_tokens` doesn't limit a specialist."""
        plain = iter(self._decode([each for each in batch if each.route is None], max_tokens))
        routed = iter(self._ask_specialist([each for each in batch if each.route is not None]))
        return [next(plain if each.route is None else routed) for each in batch]

    def _decode(self, batch: Sequence[Asked], max_tokens: int) -> list[Generation]:
        if not batch:
            return []
        model = self.model
        views = list(dict.fromkeys(each.view for each in batch))
        role = Role.REFERENCE if self._has_a_base else Role.TEACHER
        readings = dict(zip(views, model.prefill_many(views, role), strict=True))
        requests = [Request(readings[each.view], each.prompt) for each in batch]
        return [
            Generation(
                text=model.text(tokens),
                is_cut_off=not tokens or tokens[-1] not in model.end_tokens,
                request=request._replace(answer=tokens),
                frame_size=request.reading.frame_size,
                replied_by="base" if self._has_a_base else None,
            )
            for request, tokens in zip(requests, model.decode_many(requests, max_tokens), strict=True)
        ]

    def _ask_specialist(self, batch: Sequence[Asked]) -> list[Generation]:
        if not batch or not self.specialist:
            return []
        # If a reply's answer can't be read, the base completes it from the reply's text alone.
        no_video = self.model.prefill(None, Role.REFERENCE)
        replies = self.specialist.reply([(each.view, each.route) for each in batch])
        replied_by: Literal["adapter"] | None = "adapter" if self._has_a_base else None
        return [
            Generation(text, False, Request(no_video, each.prompt, self.model.tokens(text)), frame_size, replied_by)
            for each, (text, frame_size) in zip(batch, replies, strict=True)
        ]
