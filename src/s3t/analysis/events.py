"""`s3t events`: state changes found by the model, on a timeline, and rated where StateGen's logs tell the truth."""

import math
from collections.abc import Mapping
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any

import av
import numpy as np
from av.filter import Graph
from numpy.typing import NDArray
from scipy.stats import rankdata

from s3t.analysis.probing import probe_settings
from s3t.backbones.base import Backbone
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model
from s3t.engine.loading import load_engine
from s3t.messages import S3TError, log
from s3t.method.distillation.probes import boundaries, change_scores, state_probe
from s3t.method.distillation.settings import DistillationSettings
from s3t.progress import with_progress
from s3t.reports.plots import event_plot, save_png
from s3t.settings import Model, model_settings
from s3t.stategen.scene import log_path, scene_of
from s3t.storage.files import Json, StrPath, append_line, write_json, write_lines
from s3t.storage.folders import lock_folder, pin
from s3t.storage.formats import Stored
from s3t.video import Clip, PoolSettings, load_pool, uniform_view

FORMAT_VERSION = 1
MODEL_DETECTOR = "Model before/after JSD"
SIDE = 512  # the most pixels on a side of the frames that the shot-cut detectors get
SHUFFLES = 200

Scores = NDArray[np.float64]


class EventScores(Stored):
    """A line of `events.jsonl`."""

    remedy = "Delete the file, and the clips are examined again."
    clip: str
    digest: str
    changes: list[float]
    scores: dict[str, list[float]]
    labels: list[bool] = []


@memory_advice()
def find_events(
    model: Model,
    clips: StrPath,
    out: StrPath,
    *,
    limit: int | None = None,
    settings: Mapping[str, Any] | None = None,
    pool: PoolSettings | None = None,
) -> Json:
    """Write `events.jsonl`, a timeline for each clip and `summary.json`, which is returned. It resumes by clip."""
    method = probe_settings(settings)
    footage = load_pool(clips, pool)[:limit]
    if short := [clip.name for clip in footage if clip.num_frames < 2 * method.detector.window]:
        raise S3TError(f"{short[0]} has too few frames for a window on each side of a change. Leave it out.")
    with lock_folder(Path(out), "events") as folder:
        family = fetch(model_settings(model))
        journal = folder / "events.jsonl"
        lines = EventScores.read_journal(journal)
        pinned = {"detector": method.detector.model_dump(), "probe": state_probe(method)}
        pin(folder, pinned, defaults=method.defaults(), started=bool(lines))
        pin_model(folder, identify(family))
        write_lines(journal, lines)  # without the half line that a kill may leave

        found = {(line["clip"], line["digest"]): line for line in lines}
        if todo := [clip for clip in footage if (clip.name, clip.digest) not in found]:
            backbone = load_engine(family)
            for clip in with_progress(todo, "Finding events", len(todo)):
                line = _examine(backbone, clip, method)
                found[clip.name, clip.digest] = line
                line["timeline"] = f"timelines/{len(found):04d}-{Path(clip.name).stem[:60]}.png"
                save_png(event_plot(uniform_view(clip, 8), line, MODEL_DETECTOR), folder / line["timeline"])
                append_line(journal, line)
        lines = [found[clip.name, clip.digest] for clip in footage]
        summary = {
            "format_version": FORMAT_VERSION,
            "changes": {line["clip"]: line["changes"] for line in lines},
            **_ratings([line for line in lines if "labels" in line]),
        }
        write_json(folder / "summary.json", summary)
    return summary


def _examine(model: Backbone, clip: Clip, settings: DistillationSettings) -> Json:
    scores = change_scores(model, clip, settings)
    frames = [frame for frame, _ in scores]
    line: Json = {
        "clip": clip.name,
        "digest": clip.digest,
        "times": [clip.timestamps[frame] for frame in frames],
        "changes": [clip.timestamps[frame] for frame in boundaries(scores)],
        "scores": {MODEL_DETECTOR: [score for _, score in scores]},
    }
    if log_path(clip.path).exists() and clip.source_digest == clip.digest:
        events = scene_of(clip).events
        rng = Random(clip.name)
        reach = math.ceil(clip.num_frames / (2 * settings.detector.frames))  # half the way to the next candidate
        for name, per_frame in cut_scores(clip).items():
            line["scores"][name] = [max(per_frame[max(0, frame - reach) : frame + reach + 1]) for frame in frames]
        line["scores"]["Random"] = [rng.random() for _ in frames]
        line["labels"] = [any(event.start <= frame <= event.end for event in events) for frame in frames]
        line["events"] = [(event.kind, clip.timestamps[event.start], clip.timestamps[event.end]) for event in events]
    return line


def _ratings(lines: list[Json]) -> Json:
    if any(len(scores) != len(line["labels"]) for line in lines for scores in line["scores"].values()):
        raise S3TError(f"events.jsonl is damaged: a clip's scores and labels differ in number. {EventScores.remedy}")
    labels = np.array([label for line in lines for label in line["labels"]], bool)
    if labels.all() or not labels.any():
        return {}
    names = [name for name in lines[0]["scores"] if all(name in line["scores"] for line in lines)]
    if "PySceneDetect" not in names:
        log.warning("PySceneDetect is left out: install the `scenedetect` extra to rate it too.")
    times = np.concatenate([np.arange(len(line["labels"])) for line in lines])
    detectors = {name: rate(np.concatenate([line["scores"][name] for line in lines]), labels, times) for name in names}
    return {"candidates": len(labels), "during_events": int(labels.sum()), "detectors": detectors}


def cut_scores(clip: Clip) -> dict[str, list[float]]:
    """Each frame's score from the shot-cut detectors of Table A7. PySceneDetect is left out if it isn't installed."""
    scores = {"FFmpeg scene score": _ffmpeg(clip)}
    if find_spec("scenedetect"):
        scores["PySceneDetect"] = _pyscenedetect(clip)
    return scores


def _ffmpeg(clip: Clip) -> list[float]:
    width, height = clip.size_within(SIDE)
    graph = Graph()
    source = graph.add_buffer(width=width, height=height, format=av.VideoFormat("rgb24"), time_base=Fraction(1))
    graph.link_nodes(source, graph.add("select", "gte(scene,0)"), graph.add("buffersink")).configure()
    scores = []
    for index, picture in enumerate(clip.read(range(clip.num_frames), width, height)):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        frame.pts = index
        graph.push(frame)
        scores.append(float(graph.pull().metadata["lavfi.scene_score"]))
    return scores


def _pyscenedetect(clip: Clip) -> list[float]:
    from scenedetect import ContentDetector, FrameTimecode, StatsManager

    detector = ContentDetector()
    detector.stats_manager = StatsManager()
    scores = []
    for index, picture in enumerate(clip.read(range(clip.num_frames), *clip.size_within(SIDE))):
        time = FrameTimecode(index, fps=clip.num_frames / clip.duration)
        detector.process_frame(time, np.ascontiguousarray(picture[..., ::-1]))  # RGB to BGR
        scores.append(float(detector.stats_manager.get_metrics(time, [detector.FRAME_SCORE_KEY])[0] or 0))
    return scores


def auroc(scores: Scores, labels: NDArray[np.bool_], groups: NDArray[np.int64] | None = None) -> float | None:
    """The chance that an event outranks a non-event, of its own group if there are `groups`."""
    if groups is None:
        groups = np.zeros(len(scores), np.int64)
    wins = 0.0
    pairs = 0
    for group in np.unique(groups):
        ranks = rankdata(scores[groups == group])
        is_event = labels[groups == group]
        events = int(is_event.sum())
        wins += ranks[is_event].sum() - events * (events + 1) / 2  # the Mann-Whitney U
        pairs += events * (len(is_event) - events)
    return float(wins / pairs) if pairs else None


def best_f1(scores: Scores, labels: NDArray[np.bool_]) -> float:
    """F1 at the best threshold, which flatters every detector alike. The random detector shows by how much."""
    order = np.argsort(-scores, kind="stable")
    true_positives = labels[order].cumsum()  # with the threshold after each candidate
    predicted = np.arange(1, len(order) + 1)
    f1 = 2 * true_positives / (predicted + labels.sum())
    is_threshold = np.append(np.diff(scores[order]) != 0, True)  # none can fall between equal scores
    return float(f1[is_threshold].max())


def rate(scores: Scores, labels: NDArray[np.bool_], times: NDArray[np.int64]) -> Json:
    """AUROC and F1, with the controls that show what chance and the time alone would get."""
    rng = np.random.default_rng(0)
    shuffled = np.array([auroc(scores, rng.permutation(labels)) for _ in range(SHUFFLES)], float)
    return {
        "auroc": auroc(scores, labels),
        "f1": best_f1(scores, labels),
        "time_matched_auroc": auroc(scores, labels, times),
        "shuffled_auroc": float(shuffled.mean()),
        "shuffled_spread": float(shuffled.std()),
    }
