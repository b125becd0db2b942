"""`s3t diagnose`: what the paper measured about its base models (Apps. B and L), before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from s3t.analysis.probing import probe_settings, reported_count
from s3t.backbones.base import Backbone
from s3t.backbones.hardware import memory_advice
from s3t.benchmarks import Benchmark, find_benchmark
from s3t.benchmarks.videos import Videos, open_videos
from s3t.engine.loading import load_engine
from s3t.evaluation.answering import answer
from s3t.evaluation.arguments import check_counts
from s3t.evaluation.bootstrap import Difference, paired_difference
from s3t.evaluation.records import totals, with_baseline
from s3t.evaluation.replying import Replier
from s3t.method.distillation.parts import loops
from s3t.method.distillation.probes import state_probe
from s3t.method.distillation.settings import DistillationSettings
from s3t.method.divergences import jsd
from s3t.progress import with_progress
from s3t.settings import Model, model_settings
from s3t.stategen.scene import log_path, scene_of
from s3t.storage.files import Json, StrPath
from s3t.video import Clip, PoolSettings, load_pool, uniform_view

CAVEAT = (
    "The paper found that none of these measures predicts whether S³T helps a model (App. L)."
    " They can reveal a broken setup; only training and `s3t compare` can show a gain."
)
VIEWS = ("sparse", "dense")


@dataclass(frozen=True)
class Diagnosis:
    """A base model's measures. Those that need questions are None without them."""

    clips: int
    frames: dict[str, int]
    percent: dict[str, dict[str, float]]
    """Each measure in the sparse and the dense view."""
    divergence: float
    """The teacher-student JSD, in bits: `d_pos` before training."""
    probe_answers_changed: float
    replies: list[Json]
    headroom: Difference | None = None
    """The benchmark score of the dense view minus the sparse one's."""
    benchmark_answers_changed: float | None = None
    no_video_baseline: float | None = None
    caveat: str = CAVEAT


@dataclass(frozen=True)
class _Probe:
    """What the state probe found on one clip. `replies` and `measures` are by view."""

    clip: str
    divergence: float
    replies: dict[str, str]
    measures: dict[str, dict[str, float]]


@memory_advice()
def diagnose(
    model: Model,
    clips: StrPath,
    *,
    limit: int = 20,
    benchmark: str = "stategen",
    data: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    pool: PoolSettings | None = None,
) -> Diagnosis:
    """Measure the base model on the first `limit` clips. Accuracy needs StateGen's logs; headroom needs questions."""
    check_counts(limit=limit)
    method = probe_settings(settings)
    chosen = find_benchmark(benchmark)
    footage = load_pool(clips, pool)[:limit]
    if data is None and benchmark == "stategen":
        data = _questions_beside(Path(clips), footage[0])
    videos: Videos = []
    if data or benchmark != "stategen":
        videos = open_videos(chosen.questions(data))
    # Questions on the probed clips are preferred, so that all measures are about the same footage.
    paths = {clip.path.resolve() for clip in footage}
    videos = [(clip, asked) for clip, asked in videos if clip.path.resolve() in paths] or videos[:limit]

    backbone = load_engine(model_settings(model))
    frames = {"sparse": method.student_frames, "dense": method.teacher_frames}
    probes = [_probe(backbone, clip, method, frames) for clip in with_progress(footage, "Probing", len(footage))]
    diagnosis = Diagnosis(
        clips=len(footage),
        frames=frames,
        percent=_percentages(probes),
        divergence=fmean(probe.divergence for probe in probes),
        probe_answers_changed=100 * fmean(probe.replies["sparse"] != probe.replies["dense"] for probe in probes),
        replies=[{"clip": probe.clip, **probe.replies} for probe in probes],
    )
    return _with_headroom(diagnosis, backbone, chosen, videos) if videos else diagnosis


def _questions_beside(source: Path, first_clip: Clip) -> Path | None:
    """The question file that StateGen wrote with these clips, if it made them."""
    if log_path(first_clip.path).exists():
        for folder in (source, first_clip.path.parent.parent):
            if (folder / "questions.json").is_file():
                return folder / "questions.json"
    return None


def _percentages(probes: Sequence[_Probe]) -> dict[str, dict[str, float]]:
    """Each measure's mean in each view, over the clips that have it."""
    percent = {}
    for name in dict.fromkeys(name for probe in probes for name in probe.measures["sparse"]):
        having = [probe for probe in probes if name in probe.measures["sparse"]]
        percent[name] = {view: 100 * fmean(probe.measures[view][name] for probe in having) for view in VIEWS}
    return percent


def _with_headroom(diagnosis: Diagnosis, model: Backbone, benchmark: Benchmark, videos: Videos) -> Diagnosis:
    sparse = _answers(model, benchmark, videos, diagnosis.frames["sparse"])
    dense = _answers(model, benchmark, videos, diagnosis.frames["dense"])
    pairs = list(zip(sparse, dense, strict=True))
    gains = [on_dense["score"] - on_sparse["score"] for on_sparse, on_dense in pairs]
    changes = [on_dense["prediction"] != on_sparse["prediction"] for on_sparse, on_dense in pairs]
    scores = {"sparse": totals(sparse)["score"], "dense": totals(dense)["score"]}
    return replace(
        diagnosis,
        percent=diagnosis.percent | {"benchmark score": scores},
        headroom=paired_difference(gains, [record["video"] for record in sparse]),
        benchmark_answers_changed=100 * fmean(changes),
        no_video_baseline=totals(sparse)["no_video_baseline"],
    )


def _answers(model: Backbone, benchmark: Benchmark, videos: Videos, frames: int) -> Sequence[Json]:
    records = answer(Replier(model), benchmark, videos, frames, benchmark.max_new_tokens)
    total = sum(len(asked) for _, asked in videos)
    return with_baseline(list(with_progress(records, f"Answering at {frames} frames", total)))


def _probe(model: Backbone, clip: Clip, settings: DistillationSettings, frames: dict[str, int]) -> _Probe:
    question = state_probe(settings)
    is_whole = clip.source_digest == clip.digest  # a log doesn't describe a window's end
    scene = scene_of(clip) if is_whole and log_path(clip.path).exists() else None
    readings = {view: model.prefill(uniform_view(clip, count)) for view, count in frames.items()}
    tokens = {view: model.decode(reading, question, settings.max_answer_tokens) for view, reading in readings.items()}

    # As in training, both views score the sparse view's answer.
    p_sparse = model.score(readings["sparse"], question, tokens["sparse"])
    p_dense = model.score(readings["dense"], question, tokens["sparse"])
    divergence = jsd(p_sparse, p_dense).item()

    replies = {view: model.text(tokens[view]) for view in VIEWS}
    measures: dict[str, dict[str, float]] = {}
    for view, reply in replies.items():
        measures[view] = {
            "empty": not reply,
            "cut off": tokens[view][-1] not in model.end_tokens,
            "looping": loops(reply),
        }
        if scene:
            truth = model.tokens(scene.describe_end())
            predicted = model.score(readings[view], question, truth).argmax(-1).cpu()  # [tokens]
            measures[view]["correct state tokens"] = (predicted == torch.tensor(truth)).float().mean().item()
            measures[view]["exact count"] = reported_count(reply) == len(scene.state(scene.last_frame))
    return _Probe(clip.name, divergence, replies, measures)
