"""Scores on held-out questions during training."""

from collections.abc import Sequence
from statistics import fmean

from s3t.backbones.base import Backbone
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.evaluation.answering import answer
from s3t.evaluation.records import with_baseline
from s3t.evaluation.replying import Replier
from s3t.messages import log
from s3t.processes import Processes
from s3t.storage.files import Json
from s3t.storage.hashes import digest
from s3t.training.settings import TrainSettings
from s3t.video.clip import Clip
from s3t.video.footage import TrainedFootage


def training_footage(clips: Sequence[Clip], settings: TrainSettings) -> TrainedFootage:
    """What a run on these clips may see. One with questions chooses its own windows of their recordings."""
    return TrainedFootage.of(clips, counts_whole=bool(settings.model_dump().get("questions")))


class HeldOut:
    """The questions of `eval_data`, opened once for the whole run."""

    def __init__(self, settings: TrainSettings, trained_on: TrainedFootage) -> None:
        self.benchmark = find_benchmark(settings.eval_benchmark)
        self.frames = settings.eval_frames or settings.student_frames
        self.videos = open_videos(self.benchmark.questions(settings.eval_data), skip_missing=settings.skip_bad)
        self.skip_missing = settings.skip_bad
        asked = [(clip.digest, each.prompt, each.answer) for clip, questions in self.videos for each in questions]
        self.identity = digest(asked, self.frames)[:16]
        if seen := sum(trained_on.shares_a_frame_with(clip) for clip, _ in self.videos):
            log.warning("%d clips of eval_data are also trained on, so its scores are not held out.", seen)

    def score(self, model: Backbone, step: int, processes: Processes) -> Json:
        """Score the adapter as it is, beside the no-video baseline. Each process answers a shard of the videos."""
        shard = slice(processes.rank, None, processes.count)
        limit = self.benchmark.max_new_tokens
        mine = answer(
            Replier(model), self.benchmark, self.videos, self.frames, limit, shard=shard, skip_missing=self.skip_missing
        )
        records = with_baseline([record for of_process in processes.gather(list(mine)) for record in of_process])
        return {
            "step": step,
            "n": len(records),
            "score": 100 * fmean(record["score"] for record in records),
            "baseline": 100 * fmean(record["baseline"] for record in records),
            "data": self.identity,
        }
