"""Temporal self-distillation as a `Method`: its plan, its checks and its estimates around `step.distill`."""

from collections.abc import Sequence

from s3t.engine.memory import Footprint
from s3t.messages import listing, log
from s3t.method.anchor import AnchoredMethod
from s3t.method.base import WINDOW, Outcome, Parts, Plan
from s3t.method.distillation.parts import Algorithm, loops
from s3t.method.distillation.settings import DistillationSettings, Turn
from s3t.method.distillation.step import distill
from s3t.stategen.scene import COMMENT, logs_digest
from s3t.storage.files import Json
from s3t.video import Clip, View, uniform_view
from s3t.video.checking import too_short

LOOPING_SHARE = 0.4  # under a half, since every other probe may ask for one word


class Distillation(AnchoredMethod[DistillationSettings]):
    """The paper's method, its ablations and its pretexts."""

    Settings = DistillationSettings
    title = "temporal self-distillation (arXiv 2609.04203)"

    def __init__(self, settings: DistillationSettings, parts: Parts | None = None) -> None:
        super().__init__(settings)
        self.parts = Algorithm.of(settings, parts or {})
        self.prepare = self.parts.prepare
        self._labels: Json = {}

    @classmethod
    def is_supervised(cls, settings: Json) -> bool:
        return settings.get("answer") == "true-state"

    def choose_clips(self, pool: list[Clip] | None) -> list[Clip]:
        """Take all clips, and warn if the teacher can't see more, or if the probe is about other footage."""
        clips = super().choose_clips(pool)
        settings = self.settings
        if short := too_short(clips, settings.student_frames):
            log.warning("These clips are too short for the teacher to see more than the student:%s", listing(short))
        is_reworded = settings.probe or settings.subject
        asks_about_balls = settings.probe_schedule in ("full-state", "alternating") and not is_reworded
        if asks_about_balls and any(clip.comment != COMMENT for clip in clips):
            log.warning(
                "This footage isn't StateGen's, but the probe still asks about colored balls."
                ' Reword it with --subject "cups", or write your own with --set probe="...".'
            )
        if settings.answer == "true-state":
            self._labels = {"logs": logs_digest(clips)}
        return clips

    def pinned(self) -> Json:
        return self._labels

    def plan(self, turn: Turn) -> Plan:
        probe = self.parts.probe_schedule(turn)
        sparse = self.parts.student_view(turn)
        dense = self.parts.teacher_view(turn)
        return Plan(sparse, probe, [dense] if isinstance(dense, View) else list(dense))

    def loss(self, turn: Turn, plan: Plan) -> Outcome:
        return distill(self.parts, turn, plan, self.beta)

    def symptoms(self, history: Sequence[Json]) -> list[str]:
        found = super().symptoms(history)
        recent = history[-WINDOW:]
        if len(recent) < WINDOW or self.settings.answer in ("label", "true-state"):
            return found
        answers = [line["answer"] for line in recent]
        if answers.count("") >= WINDOW / 2:
            found.append("The answers are collapsing: most are empty. Lower optimizer.lr, or try another probe.")
        elif sum(map(loops, answers)) >= LOOPING_SHARE * WINDOW:
            found.append(
                "The answers are collapsing: they repeat themselves in a loop. A falling loss then means nothing."
                " Lower optimizer.lr, or try another probe."
            )
        elif len(set(answers)) == 1 and len({line["clip"] for line in recent}) > 2:
            found.append("The answers are collapsing: every clip gets the same one. Lower optimizer.lr.")
        return found

    def largest_plan(self, turn: Turn) -> Plan:
        """Some teachers' views aren't known until the model has run, so their densest stands in."""
        settings = self.settings
        densest = {
            "zoom": settings.student_frames,
            "event-aware": settings.teacher_frames,
            "router": max(settings.teacher_scales),
            "budget": settings.budget.max_frames,
        }.get(settings.teacher_view)
        if densest is None:
            return self.plan(turn)
        return Plan(self.parts.student_view(turn), self.parts.probe_schedule(turn), [uniform_view(turn.clip, densest)])

    def cache_bytes(self, footprint: Footprint) -> float:
        """The reference's keys and values are kept too, where they are small."""
        return footprint.features() + footprint.stored_prefixes()
