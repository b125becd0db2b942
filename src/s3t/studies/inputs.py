"""Noticing that a study's data or model has changed since some of its pieces finished.

Workers and Slurm jobs aren't started for finished pieces, so those pieces' own checks would never see the change.
"""

from collections.abc import Iterable
from pathlib import Path

from s3t.backbones.loading import open_family
from s3t.benchmarks import find_benchmark
from s3t.evaluation.run import Job, has_records, predates_completion
from s3t.storage.files import digest
from s3t.storage.folders import check_pinned
from s3t.studies.layout import Graph, Inputs, Study
from s3t.studies.plan import StudyRow, Test
from s3t.studies.supplies import Supplies
from s3t.video.stamps import stamp


def check_questions(study: Study, supplies: Supplies) -> None:
    """Refuse a study whose questions are no longer those that it has begun to score, before it does any work."""
    graph = Graph(study)
    for name, test in graph.tests.items():
        folder = graph.pieces[name].folder
        if test.folder in supplies.questions and has_records(folder):
            check_pinned(folder, _job(test, supplies, folder).identity)


def take_stock(study: Study, supplies: Supplies) -> Inputs:
    """Note the state of every file of the user's that the study reads. No video or weight is opened for it."""
    graph = Graph(study)
    evaluations = {
        test.folder: digest(
            _job(test, supplies, Path()).identity, _stamps(each.path for each in supplies.questions[test.folder])
        )
        for test in study.plan.evaluations
        if test.folder in supplies.questions
    }
    on_sheets = [graph.pieces[name].folder for name, test in graph.tests.items() if test.benchmark == "custom"]
    return Inputs(
        models={model: stamp(open_family(study.model_settings(model)).folder) for model in study.models},
        training={row.name: _training(study, row, supplies) for row in study.plan.rows if not row.soup},
        evaluations=evaluations,
        predates_completion=any(map(predates_completion, on_sheets)),
    )


def _job(test: Test, supplies: Supplies, folder: Path) -> Job:
    return Job(find_benchmark(test.benchmark), supplies.questions[test.folder], folder, skip_missing=False)


def _training(study: Study, row: StudyRow, supplies: Supplies) -> str:
    clips = supplies.pools.get(study.own_clips(row) or "", [])
    files = [clip.path for clip in clips]
    questions = getattr(study.settings_of(row, study.models[0]), "questions", None)
    if isinstance(questions, str) and not Path(questions).is_relative_to(study.folder):  # else it is generated
        files.append(Path(questions))
    return digest([clip.name for clip in clips], _stamps(files))


def _stamps(paths: Iterable[Path]) -> list[str]:
    return [stamp(path) for path in dict.fromkeys(paths)]
