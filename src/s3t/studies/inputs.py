"""Looking for all the models and data that a study needs at once, so that one message names all that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from s3t.backbones import loading
from s3t.benchmarks import Question, find_benchmark
from s3t.evaluation.run import sample_videos
from s3t.messages import S3TError, listing
from s3t.storage.hub import check_reachable, has_weights
from s3t.studies.options import Study
from s3t.studies.plan import EvaluationSpec
from s3t.video import Clip, load_pool


@dataclass
class StudyInputs:
    """The questions and clips that were found, and what wasn't."""

    missing: list[str] = field(default_factory=list)
    """A sentence for each thing that stops the study."""
    to_fetch: list[str] = field(default_factory=list)
    """The models and benchmarks that are on the Hub, and not yet here."""
    questions: dict[str, list[Question]] = field(default_factory=dict)
    """By an evaluation's folder."""
    pools: dict[str, list[Clip]] = field(default_factory=dict)
    """The user's own training clips, by their path."""

    def check(self) -> None:
        """Raise if anything is missing."""
        if self.missing:
            raise S3TError(f"These must be put right first:{listing(self.missing, 100)}")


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
