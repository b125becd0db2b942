"""Finding and fingerprinting all the models and data of a study, so that one message names all that is missing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from s3t.backbones import loading
from s3t.backbones.loading import open_family
from s3t.benchmarks import Question, find_benchmark
from s3t.evaluation.folder import check_can_complete, has_records, question_identity
from s3t.evaluation.run import sample_videos
from s3t.messages import S3TError, listing
from s3t.storage.folders import check_pinned
from s3t.storage.hashes import digest, stamp
from s3t.storage.hub import check_reachable, has_weights
from s3t.studies.graph import Fingerprints, JobGraph
from s3t.studies.options import Study
from s3t.studies.plan import EvaluationSpec, StudyRow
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
