"""The models and data that a study needs: looking for them all at once, and `s3t fetch`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from s3t import log
from s3t.backbones import loading
from s3t.benchmarks import BENCHMARKS, Benchmark, Question, find_benchmark
from s3t.errors import S3TError, choose, listing
from s3t.evaluation.run import sample_videos
from s3t.settings import ModelSettings
from s3t.storage.files import StrPath
from s3t.storage.hub import check_reachable, has_weights
from s3t.studies.layout import Study, fitted
from s3t.studies.plan import SCALES, SHIPPED, Test, load_plan
from s3t.video import Clip, load_pool


@dataclass
class Supplies:
    """What a look around found."""

    missing: list[str] = field(default_factory=list)
    """A sentence for each thing that stops the study."""
    to_fetch: list[str] = field(default_factory=list)
    """Names that are on the Hub, and not yet here."""
    questions: dict[str, list[Question]] = field(default_factory=dict)
    """By an evaluation's folder."""
    pools: dict[str, list[Clip]] = field(default_factory=dict)
    """The user's own training clips, by their path."""

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Go on after an error, so that all are named together."""
        try:
            yield
        except S3TError as error:
            if str(error) not in self.missing:
                self.missing.append(str(error))

    def check(self) -> None:
        """Raise if anything is missing."""
        if self.missing:
            raise S3TError(f"These must be put right first:{listing(self.missing, 100)}")


def look_for(study: Study) -> Supplies:
    """It downloads configs and question files, and no weights or videos."""
    found = Supplies()
    for model in study.models:
        with found.noting():
            if not has_weights(loading.open_family(settings := study.model_settings(model)).folder):
                if Path(model).expanduser().is_dir():
                    loading.fetch(settings)  # which says what is wrong with them
                check_reachable(model, "model", settings.revision)
                found.to_fetch.append(model)
    for row in study.plan.rows:
        if not row.soup and (clips := study.own_clips(row)) and clips not in found.pools:
            with found.noting():
                found.pools[clips] = []
                found.pools[clips] = load_pool(clips, study.settings_of(row, study.models[0]))
    for test in {test.folder: test for test in study.plan.evaluations if not study.is_generated(test)}.values():
        with found.noting():
            _look_for_videos(study, test, found)
    return found


def _look_for_videos(study: Study, test: Test, found: Supplies) -> None:
    benchmark, data = find_benchmark(test.benchmark), study.data.get(test.benchmark)
    questions = sample_videos(benchmark.questions(data, tasks=test.tasks, videos=False), study.limit(test))
    found.questions[test.folder] = questions
    absent = [] if test.control == "blind" else [each for each in questions if not each.path.exists()]
    if data is None and not benchmark.is_fetched and any(map(benchmark.is_on_hub, absent)):
        check_reachable(str(benchmark.hub_id), "dataset", benchmark.hub_revision)
        found.to_fetch += [benchmark.name] * (benchmark.name not in found.to_fetch)
        absent = [each for each in absent if not benchmark.is_on_hub(each)]
    if absent and (not study.skips_missing or len(absent) == len(questions)):
        way_out = " Or pass --skip-missing, for a score on the rest." * (len(absent) < len(questions))
        raise S3TError(benchmark.describe_absent(absent, questions) + way_out)


def fetch(
    names: Sequence[StrPath] | str,
    *,
    models: Sequence[str] = (),
    scale: str = "paper",
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Path]:
    """Download models, benchmarks, or all that studies need, for use without a network. Returns each one's folder.

    `models` stand in for a study's own, as in `study`. `settings` are the models', such as `revision`.
    """
    choose("scale", scale, SCALES)
    wanted = list(models)
    for name in map(str, [names] if isinstance(names, str) else names):
        if name in SHIPPED or Path(name).suffix.lower() in (".yaml", ".yml"):
            plan = fitted(load_plan(name), scale, {})
            if not (models or plan.models or any("/" in str(other) and other != name for other in names)):
                log.warning("The study '%s' names no model. Fetch yours too, with --model.", name)
            wanted += [] if models else plan.models
            wanted += [test.benchmark for test in plan.evaluations if find_benchmark(test.benchmark).hub_id]
        else:
            wanted.append(name)
    found, folders = Supplies(), {}
    for number, name in enumerate(wanted := list(dict.fromkeys(wanted)), 1):
        log.info("[%d/%d] Fetching %s", number, len(wanted), name)
        with found.noting():
            folders[name] = _fetch_benchmark(BENCHMARKS[name]) if name in BENCHMARKS else fetch_model(name, settings)
    if found.missing:
        raise S3TError(f"Not everything was fetched. The same command resumes.{listing(found.missing, 100)}")
    return folders


def fetch_model(name: str, settings: Mapping[str, Any] | None) -> Path:
    """For whatever device, since this machine need not have it."""
    if "/" not in name and not Path(name).is_dir():
        choose("benchmark or study", name, {**BENCHMARKS, **SHIPPED})
    own = {key: value for key, value in (settings or {}).items() if key not in ("device", "device_map")}
    return loading.fetch(ModelSettings.build(own, {"model": name})).folder


def _fetch_benchmark(benchmark: Benchmark) -> Path:
    if benchmark.hub_id is None:
        raise S3TError(f"There is nothing to fetch for {benchmark.name}: its clips are your own, or generated.")
    questions = benchmark.questions(None)
    if not benchmark.is_fetched:
        check_reachable(benchmark.hub_id, "dataset", benchmark.hub_revision)
    if absent := [each for each in questions if not each.path.exists()]:
        log.warning("%s", benchmark.describe_absent(absent, questions))
    return benchmark.home
