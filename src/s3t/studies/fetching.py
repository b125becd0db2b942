"""`s3t fetch`: downloading models and benchmarks now, to run without a network later."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from s3t.backbones import loading
from s3t.benchmarks import BENCHMARKS, Benchmark, find_benchmark
from s3t.messages import S3TError, choose, listing, log
from s3t.settings import ModelSettings
from s3t.storage.files import StrPath
from s3t.storage.hub import check_reachable
from s3t.studies.inputs import collect_errors
from s3t.studies.options import fit_to_data
from s3t.studies.plan import SCALES, SHIPPED, load_plan


def fetch(
    names: Sequence[StrPath] | str,
    *,
    models: Sequence[str] = (),
    scale: str = "paper",
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Path]:
    """Download models, benchmarks, or all that studies need, for offline use. Return each one's folder.

    `models` stand in for a study's own, as in `study`. `settings` are the models', such as `revision`.
    """
    choose("scale", scale, SCALES)
    if isinstance(names, str):
        names = [names]
    wanted = _expand_studies([str(name) for name in names], models, scale)

    folders = {}
    failures: list[str] = []
    for number, name in enumerate(wanted, 1):
        log.info("[%d/%d] Fetching %s", number, len(wanted), name)
        with collect_errors(failures):
            folders[name] = _fetch_benchmark(BENCHMARKS[name]) if name in BENCHMARKS else fetch_model(name, settings)
    if failures:
        raise S3TError(f"Not everything was fetched. The same command resumes.{listing(failures, 100)}")
    return folders


def _expand_studies(names: Sequence[str], models: Sequence[str], scale: str) -> list[str]:
    """Replace each study among the names by its models and benchmarks. Every name comes once."""
    wanted = list(models)
    for name in names:
        is_study = name in SHIPPED or Path(name).suffix.lower() in (".yaml", ".yml")
        if not is_study:
            wanted.append(name)
            continue
        plan = fit_to_data(load_plan(name), scale, {})
        if not models:
            wanted += plan.models
            has_hub_id = any("/" in other and other != name for other in names)
            if not plan.models and not has_hub_id:
                log.warning("The study '%s' names no model. Fetch yours too, with --model.", name)
        wanted += [spec.benchmark for spec in plan.evaluations if find_benchmark(spec.benchmark).hub_id]
    return list(dict.fromkeys(wanted))


def fetch_model(name: str, settings: Mapping[str, Any] | None) -> Path:
    """Download a model, whatever device its settings name: this machine need not have that."""
    if "/" not in name and not Path(name).is_dir():  # no hub id, so it is probably misspelt
        choose("benchmark or study", name, {**BENCHMARKS, **SHIPPED})
    without_device = {key: value for key, value in (settings or {}).items() if key not in ("device", "device_map")}
    return loading.fetch(ModelSettings.build(without_device, {"model": name, "device": "cpu"})).folder


def _fetch_benchmark(benchmark: Benchmark) -> Path:
    if benchmark.hub_id is None:
        raise S3TError(f"There is nothing to fetch for {benchmark.name}: its clips are your own, or generated.")
    questions = benchmark.questions(None)  # which downloads it
    if not benchmark.is_fetched:
        check_reachable(benchmark.hub_id, "dataset", benchmark.hub_revision)
    if absent := [question for question in questions if not question.path.exists()]:
        log.warning("%s", benchmark.describe_absent(absent, questions))
    return benchmark.home
