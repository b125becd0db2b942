"""What a run measures besides its loss: scores on held-out questions, and example answers for the report."""

from collections.abc import Sequence
from pathlib import Path

from s3t.backbones.base import Backbone, Role
from s3t.benchmarks import find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.evaluation.answering import answer
from s3t.evaluation.records import totals, with_baseline
from s3t.evaluation.replying import Asked, Replier
from s3t.messages import log
from s3t.processes import Processes
from s3t.storage.files import Json, write_json
from s3t.storage.hashes import digest
from s3t.training.formats import Examples
from s3t.training.settings import TrainSettings
from s3t.training.trainer import Trainer
from s3t.video import View
from s3t.video.clip import Clip
from s3t.video.filmstrip import data_uri, strip
from s3t.video.footage import TrainedFootage

EXAMPLES = "examples.json"


def training_footage(clips: Sequence[Clip], settings: TrainSettings) -> TrainedFootage:
    """The footage that a run may see. A run with a question file may see any part of its clips' recordings."""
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
        found = totals(records)
        scores = {"n": found["n"], "score": found["score"], "baseline": found["no_video_baseline"]}
        return {"step": step, **scores, "data": self.identity}


def has_examples(run: Path, step: int) -> bool:
    """Whether the run's examples were made with this step's adapter."""
    return (run / EXAMPLES).exists() and Examples.read(run / EXAMPLES)["step"] == step


def write_examples(run: Path, trainer: Trainer) -> None:
    """Store the views of the first steps' clips, with the base's and the adapter's answers, for the report."""
    model = trainer.model
    settings = trainer.settings
    replier = Replier(model)

    def before(view: View, question: str) -> str:
        return model.reply(model.prefill(view, Role.REFERENCE), question, settings.max_answer_tokens)

    def after(view: View, question: str) -> str:
        asked = Asked(view, question, replier.route([(view.clip, question)])[view.clip, question])
        return replier.reply([asked], settings.max_answer_tokens)[0].text

    examples = []
    count = min(settings.examples, len(trainer.clips), trainer.state.step)
    for step in range(1, count + 1):
        turn = trainer.turn(step)
        plan = trainer.method.example_plan(turn)
        probe = plan.question
        views = [
            {
                "role": role,
                "frames": len(view.indices),
                "strip": data_uri(strip(view, 96)),
                "before": before(view, probe),
                "after": after(view, probe),
            }
            for role, view in plan.views
        ]
        examples.append({"clip": turn.clip.name, "probe": probe, "views": views})
    write_json(run / EXAMPLES, {"format_version": Examples.version, "step": trainer.state.step, "examples": examples})
