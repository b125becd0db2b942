"""`s3t ask`: one question about any video, or about its growing prefixes (Fig. 2)."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from s3t.adapters.loading import load_adapter
from s3t.backbones.base import Backbone
from s3t.backbones.hardware import memory_advice
from s3t.engine.loading import Setup, load_engine
from s3t.evaluation.arguments import check_counts
from s3t.evaluation.replying import Asked, Generation, Replier
from s3t.messages import S3TError, log
from s3t.method.registry import split_reply
from s3t.progress import with_progress
from s3t.questions.question import ROOM_TO_FINISH
from s3t.reports.plots import prefix_plot, save_png
from s3t.settings import Model
from s3t.storage.files import StrPath
from s3t.video import open_clip, uniform_view
from s3t.video.filmstrip import check_picture_path

MAX_PREFIXES = 100


@dataclass(frozen=True)
class Reply:
    """What was said about one prefix of the video. A side that wasn't asked is None."""

    seconds: float
    """How much of the video was shown."""
    base: str | None
    adapter: str | None
    replied_by: Literal["adapter", "base"] | None = None
    """For a specialist, such as a timeline adapter: whether `adapter` is its own reply, or it left it to the base."""

    @property
    def answer(self) -> str:
        """The adapter's reply, or else the base's, without any trace."""
        return split_reply(self.adapter or self.base or "")[1]

    @property
    def trace(self) -> str | None:
        """The working that a specialist wrote before that answer."""
        return split_reply(self.adapter or self.base or "")[0]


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
    if prefixes is not None and not 1 <= prefixes <= MAX_PREFIXES:
        raise S3TError(f"--prefixes must be from 1 to {MAX_PREFIXES}.")
    check_counts(frames=frames, max_new_tokens=max_new_tokens)
    if plot:
        check_picture_path(Path(plot))
    lora = None if adapter is None else load_adapter(adapter)
    clip = open_clip(video, fps)
    setup = Setup.of(model, lora)
    frames = frames or setup.frames
    count = prefixes or 1
    lengths = [math.ceil(clip.num_frames * part / count) for part in range(1, count + 1)]
    parts = [clip if length == clip.num_frames else clip.between(0, clip.timestamps[length]) for length in lengths]

    def replies(backbone: Backbone, label: str) -> list[Generation]:
        replier = Replier(backbone, setup.merged_origin)
        found = []
        for part in with_progress(parts, label, count) if prefixes else parts:
            route = replier.route([(part, question)])[part, question]
            found += replier.reply([Asked(replier.view(part, frames, route), question, route)], max_new_tokens)
        if any(reply.is_cut_off for reply in found):
            log.warning("A reply was cut off. --max-new-tokens gives it more room.")
        return found

    said: dict[str, list[Generation]] = {}
    asks_the_base = prefixes is not None or lora is None
    backbone = load_engine(setup.settings, None if asks_the_base else lora)
    if asks_the_base:
        said["Base"] = replies(backbone, "Base")
    if lora:
        if asks_the_base and lora.full_weights:  # those replace the base's as the model loads
            del backbone  # so that two copies are never held
            backbone = load_engine(setup.settings, lora)
        setup.apply_adapter(backbone, frames)
        said["Adapter"] = replies(backbone, "Adapter")

    texts = {name: [reply.text for reply in own] for name, own in said.items()}
    seconds = [part.duration for part in parts]
    if plot:
        answers = {name: [split_reply(text)[1] for text in own] for name, own in texts.items()}
        save_png(prefix_plot(uniform_view(clip, 8), question, seconds, answers), Path(plot))
    not_asked = [None] * count
    replied_by = [reply.replied_by for reply in said["Adapter"]] if lora else not_asked
    return list(map(Reply, seconds, texts.get("Base", not_asked), texts.get("Adapter", not_asked), replied_by))
