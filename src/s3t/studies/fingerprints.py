"""Noticing that a study's data or model has changed since some of its jobs finished.

No worker is started for a finished job, so that job's own checks would never see the change.
"""

from collections.abc import Iterable
from pathlib import Path

from s3t.backbones.loading import open_family
from s3t.benchmarks import find_benchmark
from s3t.evaluation.folder import check_can_complete, has_records, question_identity
from s3t.storage.folders import check_pinned
from s3t.storage.hashes import digest, stamp
from s3t.studies.graph import Fingerprints, JobGraph
from s3t.studies.inputs import StudyInputs
from s3t.studies.options import Study
from s3t.studies.plan import StudyRow


def check_evaluations(study: Study, inputs: StudyInputs) -> None:
    """Refuse a study that can't go on with the evaluations that it has begun, before it does any work."""
    graph = JobGraph(study)
    specs = {graph.jobs[name].folder: spec for name, spec in graph.spec_of_evaluation.items()}
    check_can_complete(folder for folder, spec in specs.items() if find_benchmark(spec.benchmark).completes_answers)
    for folder, spec in specs.items():
        if spec.folder in inputs.questions and has_records(folder):
            check_pinned(folder, question_identity(find_benchmark(spec.benchmark), inputs.questions[spec.folder]))


def take_fingerprints(study: Study, inputs: StudyInputs) -> Fingerprints:
    """Hash the size and time of every file of the user's that the study reads. No video or weight is opened."""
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
