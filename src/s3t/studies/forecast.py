"""`s3t study --dry-run`: the pieces, which are done, what is missing, and what the rest will cost."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from s3t.backbones.hardware import choose_device
from s3t.benchmarks import find_benchmark
from s3t.errors import S3TError
from s3t.settings import ModelSettings
from s3t.stategen.pool import generate
from s3t.storage.cache import cap_bytes
from s3t.storage.files import Json, read_journal
from s3t.studies.layout import Graph, Study
from s3t.studies.pieces import Piece
from s3t.studies.supplies import Supplies, look_for
from s3t.training.costs import Cost, evaluation_cost, hours, run_cost
from s3t.training.estimate import Sizer
from s3t.training.settings import TrainSettings
from s3t.video import Clip, load_pool, open_clip

QUESTIONS_FOR_A_CLIP = 13  # of StateGen's


@dataclass(frozen=True)
class Forecast:
    """Memory, disk and hours are estimates. They leave out a model that is missing."""

    runs: int
    evaluations: int
    soups: int
    done: dict[str, int]
    pieces: list[Json]
    """Each with its `name`, `kind`, `needs`, `memory_gb`, whether it is `done`, and the `hours` that are left."""
    device: str
    memory_gb: float
    """The most that any piece needs, on one device."""
    disk_gb: float
    cache_gb: float
    hours: float
    """Of one device, for what isn't done."""
    longest_chain_hours: float
    """What no number of workers can shorten."""
    basis: str
    to_fetch: list[str]
    missing: list[str]


def forecast(study: Study, *, on_gpus_elsewhere: bool) -> Forecast:
    """Nothing is written to the study's folder."""
    supplies = look_for(study)
    graph, basis = Graph(study), "There is no estimate without a model."
    device = torch.device("cuda") if on_gpus_elsewhere else choose_device(study.model_settings(study.models[0]))
    rows: dict[str, Json] = {}
    by_data: dict[str, Cost] = {}
    ends: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        pricer = _Pricer(graph, supplies, generate(scratch, [0]), device)
        for piece in graph.pieces.values():
            cost, time, left = Cost(), 0.0, _share_left(piece, graph)
            if piece.kind in ("run", "evaluation"):
                with supplies.noting():
                    cost, sizer, data = pricer.price(piece)
                    time, basis = hours(left * cost.flops, sizer)
                    by_data[data] = by_data.get(data, Cost()) + cost
            ends[piece.name] = time + max((ends[name] for name in piece.needs), default=0)
            facts = {"name": piece.name, "kind": piece.kind, "needs": list(piece.needs), "done": not left}
            rows[piece.name] = facts | {"hours": time, "memory_gb": cost.memory_gb}
    kinds = {
        f"{kind}s": [row for row in rows.values() if row["kind"] == kind] for kind in ("run", "evaluation", "soup")
    }
    return Forecast(
        **{name: len(own) for name, own in kinds.items()},
        done={name: sum(row["done"] for row in own) for name, own in kinds.items()},
        pieces=list(rows.values()),
        device=device.type,
        memory_gb=max(row["memory_gb"] for row in rows.values()),
        disk_gb=sum(cost.disk_gb for cost in by_data.values()),
        cache_gb=min(cap_bytes() / 1e9, sum(cost.cache_gb for cost in by_data.values())),
        hours=sum(row["hours"] for row in rows.values()),
        longest_chain_hours=max(ends.values()),
        basis=basis,
        to_fetch=supplies.to_fetch,
        missing=supplies.missing,
    )


def _share_left(piece: Piece, graph: Graph) -> float:
    if piece.kind == "run":
        steps = graph.study.settings_of(graph.rows[piece.name], piece.arguments["model"]).steps
        return max(0, 1 - len(read_journal(piece.folder / "metrics.jsonl")) / steps)
    return 0 if piece.has_result else 1


class _Pricer:
    """A generated clip stands in for videos that aren't here yet."""

    def __init__(self, graph: Graph, supplies: Supplies, generated: Path, device: torch.device) -> None:
        self.graph, self.study, self.supplies, self.generated = graph, graph.study, supplies, generated
        self.sample = load_pool(generated)
        self.sizer = cache(lambda settings: Sizer(settings, device))
        self.like = cache(self._like)
        self.encoded: set[str] = set()

    def price(self, piece: Piece) -> tuple[Cost, Sizer, str]:
        """With the model's shapes, and a name for the cache entries that it shares with other pieces."""
        return self._run(piece) if piece.kind == "run" else self._evaluation(piece)

    def _run(self, piece: Piece) -> tuple[Cost, Sizer, str]:
        row, model = self.graph.rows[piece.name], piece.arguments["model"]
        own, overrides = self.supplies.pools.get(piece.arguments["clips"]), self.study.overrides(row)
        if not own and "questions" in overrides:
            overrides["questions"] = str(self.generated)
        settings = TrainSettings.resolve(row.recipe, overrides, model=model)
        method, sizer = settings.new_method(), self.sizer(settings.of_model())
        pool = method.choose_clips(own or self.sample)
        plan = sizer.run(settings, method, pool, len(pool) if own else self.study.train_clips)
        return run_cost(plan), sizer, f"{model} {piece.arguments['clips']}"

    def _evaluation(self, piece: Piece) -> tuple[Cost, Sizer, str]:
        test, sizer = self.graph.tests[piece.name], self.sizer(ModelSettings.build(piece.arguments["model"]))
        if asked := self.supplies.questions.get(test.folder):
            videos, questions = len({(each.video, each.span) for each in asked}), len(asked)
        elif self.study.is_generated(test):
            videos = min(self.study.test_clips, self.study.limit(test) or self.study.test_clips)
            questions = QUESTIONS_FOR_A_CLIP * videos
        else:
            videos = questions = (
                self.study.limit(test) or find_benchmark(test.benchmark).published_size(test.tasks) or 1
            )
        data = f"{piece.arguments['model']['model']} {test.folder}"
        frames = 1 if test.control in ("blind", "last-frame") else test.frames
        cost = evaluation_cost(sizer, self.like(test.folder), frames, videos, questions, is_cached=data in self.encoded)
        if cost.cache_gb < cap_bytes() / 1e9:
            self.encoded.add(data)
        return cost, sizer, data

    def _like(self, folder: str) -> Clip:
        for question in self.supplies.questions.get(folder, []):
            with suppress(S3TError):
                return open_clip(question.path, question.fps)
        return self.sample[0]
