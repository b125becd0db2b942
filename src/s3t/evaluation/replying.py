"""Getting a model's replies. With a student of timelines, each question goes either to it or to the base model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from s3t.adapters.loading import USUAL_FRAMES, is_routed
from s3t.backbones.base import Backbone, Request, Role
from s3t.evaluation.inputs import MakeView, view_maker
from s3t.method.timeline.answering import Head, Tracer, frames_by_length
from s3t.storage.files import Json
from s3t.video import Clip, View


@dataclass(frozen=True)
class Asked:
    """One question, with the view that it is shown with."""

    view: View | None
    prompt: str
    head: Head | None = None
    """How a student of timelines restates it, if it is one of its own."""


@dataclass(frozen=True)
class Reply:
    text: str
    is_cut_off: bool
    request: Request
    """With the reply's tokens as its `answer`, so that the model can be asked to go on."""
    frame_size: tuple[int, int] | None
    replied_by: Literal["adapter", "base"] | None
    """None unless the questions are routed."""


class Replier:
    """A model with the adapter that it has now."""

    def __init__(self, model: Backbone, merged_origin: Json | None = None) -> None:
        """`merged_origin` is that of the adapter in the model's weights, if it is an export."""
        self.model = model
        origin = model.adapter.origin if model.adapter else merged_origin or {}
        self.tracer = Tracer(model, origin) if is_routed(origin) else None
        self._has_a_base = self.tracer is not None and model.adapter is not None

    def route(self, asked: Sequence[tuple[Clip | None, str]]) -> dict[tuple[Clip | None, str], Head | None]:
        """For each prompt about a clip, its head if it gets a trace, and otherwise None."""
        heads: dict[tuple[Clip | None, str], Head | None] = dict.fromkeys(asked)
        if self.tracer:
            together = defaultdict(list)
            for clip, prompt in asked:
                together[clip if self.tracer.routes_by_video else None].append((clip, prompt))
            for shown, own in together.items():
                heads |= zip(own, self.tracer.route([prompt for _, prompt in own], shown), strict=True)
        return heads

    def view(
        self,
        clip: Clip,
        frames: int | None,
        head: Head | None,
        make_view: MakeView | None = None,
    ) -> View | None:
        """Unless `frames` are given, a trace's follow the clip's length, and other questions get the base's 64."""
        settings = self.model.family.settings
        make_view = make_view or view_maker(settings)
        if frames is None and self.tracer and head and not settings.frame_rate:
            frames = frames_by_length(clip.duration, self.tracer.window)
        return make_view(clip, frames or USUAL_FRAMES)

    def prefetch(self, batches: Sequence[Sequence[Asked]]) -> None:
        """Say which batches come next, so that their frames are decoded in the background."""
        views: list[View] = []
        for batch in batches:
            views += dict.fromkeys(each.view for each in batch if each.view and not each.head)
            traced = dict.fromkeys((each.view, each.head.state) for each in batch if each.view and each.head)
            views += [window for key in traced if self.tracer for window in self.tracer.windows(*key)]
        self.model.prefetch(views)

    def reply(self, batch: Sequence[Asked], max_tokens: int) -> list[Reply]:
        """Each view is prefilled once, for all of its questions. A trace doesn't count toward `max_tokens`."""
        plain = iter(self._decode([each for each in batch if not each.head], max_tokens))
        traced = iter(self._trace([each for each in batch if each.head]))
        return [next(traced if each.head else plain) for each in batch]

    def _decode(self, batch: Sequence[Asked], max_tokens: int) -> list[Reply]:
        if not batch:
            return []
        model = self.model
        views = list(dict.fromkeys(each.view for each in batch))
        role = Role.REFERENCE if self._has_a_base else Role.TEACHER
        readings = dict(zip(views, model.prefill_many(views, role), strict=True))
        requests = [Request(readings[each.view], each.prompt) for each in batch]
        return [
            Reply(
                text=model.text(tokens),
                is_cut_off=not tokens or tokens[-1] not in model.end_tokens,
                request=request._replace(answer=tokens),
                frame_size=request.reading.frame_size,
                replied_by="base" if self._has_a_base else None,
            )
            for request, tokens in zip(requests, model.decode_many(requests, max_tokens), strict=True)
        ]

    def _trace(self, batch: Sequence[Asked]) -> list[Reply]:
        if not batch or not self.tracer:
            return []
        # If no option fits a trace's answer, the base chooses one from the trace alone.
        no_video = self.model.prefill(None, Role.REFERENCE)
        traces = self.tracer.traces([(each.view, each.head) for each in batch if each.head])
        replied_by: Literal["adapter"] | None = "adapter" if self._has_a_base else None
        return [
            Reply(text, False, Request(no_video, each.prompt, self.model.tokens(text)), frame_size, replied_by)
            for each, (text, frame_size) in zip(batch, traces, strict=True)
        ]
