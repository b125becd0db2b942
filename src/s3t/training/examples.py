"""What student and teacher saw and said, before and after, kept for the report."""

from pathlib import Path

from s3t.backbones.base import Role
from s3t.evaluation.replying import Asked, Replier
from s3t.storage.files import write_json
from s3t.training.formats import Examples
from s3t.training.trainer import Trainer
from s3t.video import View
from s3t.video.filmstrip import data_uri, strip

FORMAT_VERSION = 1
EXAMPLES = "examples.json"


def has_examples(run: Path, step: int) -> bool:
    """Whether the run's examples were made with this step's adapter."""
    return (run / EXAMPLES).exists() and Examples.read(run / EXAMPLES)["step"] == step


def write_examples(run: Path, trainer: Trainer) -> None:
    """Ask about the clips of the first steps, with the base and with the adapter."""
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
    write_json(run / EXAMPLES, {"format_version": FORMAT_VERSION, "step": trainer.state.step, "examples": examples})
