"""Shot-cut detectors, the event detector's rivals in Table A7. Each gives a score for every frame."""

from fractions import Fraction
from importlib.util import find_spec

import av
import numpy as np
from av.filter import Graph

from s3t.video import Clip

SIDE = 512


def cut_scores(clip: Clip) -> dict[str, list[float]]:
    """Each frame's score, by the detector's name. PySceneDetect is left out if it isn't installed."""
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
