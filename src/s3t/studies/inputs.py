"""Finding, downloading and fingerprinting the models and data of a study. One message names all that is missing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from s3t.backbones import loading
from s3t.backbones.loading import open_family
from s3t.benchmarks import BENCHMARKS, Benchmark, Question, find_benchmark
from s3t.evaluation.folder import check_can_complete, has_records, question_identity
from s3t.evaluation.run import sample_videos
from s3t.messages import S3TError, choose, listing, log
from s3t.settings import ModelSettings
from s3t.storage.files import StrPath
from s3t.storage.folders import check_pinned
from s3t.storage.hashes import digest, stamp
from s3t.storage.hub import check_reachable, has_weights
from s3t.studies.graph import Fingerprints, JobGraph
from s3t.studies.options import Study, fit_to_data
from s3t.studies.plan import SCALES, SHIPPED, EvaluationSpec, StudyRow, load_plan
from s3t.video import Clip, load_pool


@dataclass
class StudyInputs:
    """The questions and clips that were found, and what wasn't."""

    missing: list[str] = field(default_factory=list)
    """A sentence for each thing that stops the study."""
    to_fetch: list[str] = field(default_factory=list)
    """The models and benchmarks that are on the Hub, and not yet here."""
    questions: dict[str, list[Question]] = field(default_factory=dict)
    """Each evaluation's questions, by the name of its folder."""
    pools: dict[str, list[Clip]] = field(default_factory=dict)
    """The user's own training clips, by their path."""

    def check(self) -> None:
        """Raise if anything is missing."""
        if self.missing:
            raise S3TError(f"The study can't start until you fix these problems:{listing(self.missing, 100)}")


@contextmanager
def collect_errors(messages: list[str]) -> Iterator[None]:
    """Add an error's message to `messages` and go on, so that all can be named together."""
    try:
        yield
    except S3TError as error:
        if str(error) not in messages:
            messages.append(str(error))


def find_inputs(study: Study) -> StudyInputs:
    """Look for every model, clip and question. Configs and question files are downloaded, but no weights or videos."""
    inputs = StudyInputs()
    for model in study.models:
        with collect_errors(inputs.missing):
            _find_model(study, model, inputs)

    for row in study.trained_rows:
        source = study.own_clips(row)
        if source and source not in inputs.pools:
            inputs.pools[source] = []  # so that a pool that fails is tried only once
            with collect_errors(inputs.missing):
                inputs.pools[source] = load_pool(source, study.train_settings(row))

    by_folder = {spec.folder: spec for spec in study.plan.evaluations if not study.is_generated(spec)}
    for spec in by_folder.values():
        with collect_errors(inputs.missing):
            _find_questions(study, spec, inputs)
    return inputs


def _find_model(study: Study, model: str, inputs: StudyInputs) -> None:
    settings = study.model_settings(model)
    if has_weights(loading.open_family(settings).folder):
        return
    if Path(model).expanduser().is_dir():
        loading.fetch(settings)  # which says what is wrong with a local folder's weights
    check_reachable(model, "model", settings.revision)
    inputs.to_fetch.append(model)


def _find_questions(study: Study, spec: EvaluationSpec, inputs: StudyInputs) -> None:
    benchmark = find_benchmark(spec.benchmark)
    data = study.data.get(spec.benchmark)
    questions = sample_videos(benchmark.questions(data, tasks=spec.tasks, videos=False), study.video_limit(spec))
    inputs.questions[spec.folder] = questions
    if spec.control == "blind":
        return

    absent = [question for question in questions if not question.path.exists()]
    if data is None and not benchmark.is_fetched and any(map(benchmark.is_on_hub, absent)):
        check_reachable(str(benchmark.hub_id), "dataset", benchmark.hub_revision)
        if benchmark.name not in inputs.to_fetch:
            inputs.to_fetch.append(benchmark.name)
        absent = [question for question in absent if not benchmark.is_on_hub(question)]

    if absent and len(absent) == len(questions):
        raise S3TError(benchmark.describe_absent(absent, questions))
    if absent and not study.skips_missing:
        cause = benchmark.describe_absent(absent, questions)
        raise S3TError(f"{cause} Or pass --skip-missing, for a score on the rest.")


def check_evaluations(study: Study, inputs: StudyInputs) -> None:
    """Refuse a study that can't go on with the evaluations that it has begun, before it does any work."""
    graph = JobGraph(study)
    specs = {graph.jobs[name].folder: spec for name, spec in graph.spec_of_evaluation.items()}
    check_can_complete(folder for folder, spec in specs.items() if find_benchmark(spec.benchmark).completes_answers)
    for folder, spec in specs.items():
        if spec.folder in inputs.questions and has_records(folder):
            check_pinned(folder, question_identity(find_benchmark(spec.benchmark), inputs.questions[spec.folder]))


def take_fingerprints(study: Study, inputs: StudyInputs) -> Fingerprints:
    """Hash the size and time of every file of the user's that the study reads. No video or weight is opened.

    No worker is started for a finished job, so without these hashes nothing would notice that its inputs changed.
    """
    evaluations = {}
    for spec in study.plan.evaluations:
        if spec.folder in inputs.questions:
            questions = inputs.questions[spec.folder]
            identity = question_identity(find_benchmark(spec.benchmark), questions)
            evaluations[spec.folder] = digest(identity, _stamps(question.path for question in questions))

    return Fingerprints(
        models={model: stamp(open_family(study.model_settings(model)).folder) for model in study.models},
        training={row.name: _training_fingerprint(study, row, inputs) for row in study.trained_rows},
        evaluations=evaluations,
    )


def _training_fingerprint(study: Study, row: StudyRow, inputs: StudyInputs) -> str:
    source = study.own_clips(row)
    clips = inputs.pools[source] if source else []
    files = [clip.path for clip in clips]
    questions = getattr(study.train_settings(row), "questions", None)
    if isinstance(questions, str) and not Path(questions).is_relative_to(study.folder):  # else it is generated
        files.append(Path(questions))
    return digest([clip.name for clip in clips], _stamps(files))


def _stamps(paths: Iterable[Path]) -> list[str]:
    return [stamp(path) for path in dict.fromkeys(paths)]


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
