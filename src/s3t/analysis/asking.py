"""`s3t ask`: one question about any video, or about its growing prefixes (Fig. 2)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from s3t import log
from s3t.adapters.locating import load_adapter
from s3t.backbones.base import Backbone, Request
from s3t.backbones.hardware import memory_advice
from s3t.engine.loading import load_engine
from s3t.engine.setup import Setup
from s3t.errors import S3TError
from s3t.evaluation.replying import decode_replies
from s3t.progress import track
from s3t.questions.question import ROOM_TO_FINISH
from s3t.reports.plots import save_png
from s3t.reports.timelines import prefix_plot
from s3t.settings import Model
from s3t.storage.files import StrPath
from s3t.timeline.traces import split_trace
from s3t.video import Clip, View, open_clip, uniform_grid, uniform_view
from s3t.video.sheet import check_picture_path

MAX_PREFIXES = 100


@dataclass(frozen=True)
class Reply:
    """What was said about one prefix of the video. A side that wasn't asked is None."""

    seconds: float
    """How much of the video was shown."""
    base: str | None
    adapter: str | None

    @property
    def answer(self) -> str:
        """The adapter's reply, or else the base's, without any trace."""
        return split_trace(self.adapter or self.base or "")[1]

    @property
    def trace(self) -> str | None:
        """The rows that came before that answer, from a student of timelines."""
        return split_trace(self.adapter or self.base or "")[0]


@memory_advice()
def ask(
    video: StrPath,
    question: str,
    *,
    model: Model | None = None,
    adapter: StrPath | None = None,
    frames: int | None = None,
    prefixes: int | None = None,
    plot: StrPath | None = None,
    max_new_tokens: int = ROOM_TO_FINISH,
    fps: float | None = None,
) -> list[Reply]:
    """Ask the adapter if there is one, and else the base. With `prefixes`, both answer on each prefix."""
    if not question.strip():
        raise S3TError("The question is empty. Put it in quotes after the video.")
    if max_new_tokens < 1 or (prefixes is not None and not 1 <= prefixes <= MAX_PREFIXES):
        raise S3TError(f"--prefixes must be from 1 to {MAX_PREFIXES}, and --max-new-tokens at least 1.")
    if plot:
        check_picture_path(Path(plot))
    lora = None if adapter is None else load_adapter(adapter)
    clip = open_clip(video, fps)
    setup = Setup.of(model, lora)
    if frames is None:
        frames = setup.frames
    count = prefixes or 1
    views = [_prefix(clip, math.ceil(clip.num_frames * part / count), frames) for part in range(1, count + 1)]

    def replies(backbone: Backbone, label: str) -> list[str]:
        shown = track(views, label, count) if prefixes else views
        return _replies(backbone, shown, question, max_new_tokens)

    texts: dict[str, list[str]] = {}
    asks_the_base = prefixes is not None or lora is None
    backbone = load_engine(setup.settings, None if asks_the_base else lora)
    if asks_the_base:
        texts["Base"] = replies(backbone, "Base")
    if lora:
        if asks_the_base and lora.full_weights:  # those replace the base's as the model loads
            del backbone  # so that two copies are never held
            backbone = load_engine(setup.settings, lora)
        setup.apply_adapter(backbone, frames)
        texts["Adapter"] = replies(backbone, "Adapter")

    seconds = [view.duration for view in views]
    if plot:
        answers = {name: [split_trace(text)[1] for text in said] for name, said in texts.items()}
        save_png(prefix_plot(uniform_view(clip, 8), question, seconds, answers), Path(plot))
    not_asked = [None] * count
    return list(map(Reply, seconds, texts.get("Base", not_asked), texts.get("Adapter", not_asked)))


def _replies(backbone: Backbone, views: Iterable[View], question: str, max_new_tokens: int) -> list[str]:
    replies = []
    for view in views:
        replies += decode_replies(backbone, [Request(backbone.prefill(view), question)], max_new_tokens)
    if any(tokens[-1] not in backbone.end_tokens for tokens in replies):
        log.warning("A reply was cut off. --max-new-tokens gives it more room.")
    return [backbone.text(tokens) for tokens in replies]


def _prefix(clip: Clip, length: int, frames: int) -> View:
    """A view of the clip's first `length` frames."""
    duration = clip.timestamps[length] if length < clip.num_frames else clip.duration
    return replace(View.of(clip, uniform_grid(length, frames)), duration=duration)
