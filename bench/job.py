"""What both sides of the benchmark are given."""

from dataclasses import dataclass
from pathlib import Path

from s3t.backbones.hardware import choose_device, choose_dtype
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.training.settings import TrainSettings

FRAMES = 12
QUESTIONS = 10
MAX_NEW_TOKENS = 16
STATEGEN = find_benchmark("stategen")


@dataclass(frozen=True)
class Job:
    values: dict
    """Settings over the recipe `paper`."""
    is_random: bool
    held_out: Path
    """The first clip warms up, the second is the short evaluation's, and the rest are the long one's."""
    out: Path

    def open(self):
        """The settings, device and dtype."""
        settings = TrainSettings.resolve("paper", self.values)
        device = choose_device(settings)
        return settings, device, choose_dtype(settings, device)

    def videos(self, questions):
        """The held-out clips, each with its first questions."""
        videos = sorted(open_videos(STATEGEN.questions(self.held_out)), key=lambda video: video[0].name)
        return [(clip, asked[:questions]) for clip, asked in videos]
