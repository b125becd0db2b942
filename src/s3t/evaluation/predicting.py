"""`s3t predict`: replies to a question file that needs no answers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import load_adapter
from s3t.benchmarks import Question, benchmark_of_file
from s3t.evaluation.arguments import check_counts
from s3t.evaluation.records import Evaluation
from s3t.evaluation.responses import stored_span
from s3t.evaluation.run import EvaluationJob, answer_questions
from s3t.messages import S3TError
from s3t.processes import Processes
from s3t.questions.file import QuestionFileOptions
from s3t.settings import Model, model_settings
from s3t.storage.files import Json, StrPath, remove, write_lines
from s3t.storage.hashes import digest, file_digest
from s3t.storage.text import read_journal
from s3t.tables.roles import Columns

# A file is known as `predict`'s own by its lines' fields. Earlier releases wrote only the required ones.
REQUIRED_FIELDS = {"index", "response", "prediction", "video", "question", "span"}
ALL_FIELDS = REQUIRED_FIELDS | {"read_by", "completion", "video_hash", "answered_by", "trace", "replied_by"}


def predict(
    questions: StrPath,
    out: StrPath,
    *,
    model: Model | None = None,
    adapter: StrPath | None = None,
    frames: int | None = None,
    max_new_tokens: int | None = None,
    skip_missing: bool = False,
    columns: Columns | None = None,
    videos: StrPath | None = None,
) -> list[Json]:
    """Write a JSON line for each question, which `evaluate` takes as `responses`, and return them.

    Until the last is answered, the work lies in a folder beside `out`, from which the same call resumes. A file that
    is there already is replaced only by the same model's replies to the same questions.
    """
    file = Path(out)
    earlier = _earlier_replies(file)
    check_counts(max_new_tokens=max_new_tokens)
    options = QuestionFileOptions(columns, videos, skips_broken_rows=skip_missing, needs_answers=False)
    benchmark = benchmark_of_file(Path(questions)).with_options(options)
    asked = benchmark.questions(questions)
    loaded = None if adapter is None else load_adapter(adapter)
    answered_by = _answered_by(model, loaded, frames)
    if any(line.get("answered_by", answered_by) != answered_by for line in earlier):
        raise S3TError(
            f"{file} holds replies from another model, adapter or number of frames. Name another file with --out, or"
            " delete that one."
        )
    if earlier:
        _check_none_is_lost(file, earlier, [_question_fields(question) for question in asked])

    job = EvaluationJob(benchmark, asked, file.with_name(f"{file.name}.unfinished"), skip_missing)
    answer_questions(job, model, loaded, frames, max_new_tokens=max_new_tokens)

    def finish() -> list[Json]:
        by_index = {question.index: question for question in asked}
        lines = []
        for record in Evaluation.load(job.out).records:
            line = {key: record.get(key) for key in ("index", "response", "prediction", "read_by", "completion")}
            line |= {key: record[key] for key in ("trace", "replied_by") if key in record}
            line |= _question_fields(by_index[record["index"]])
            lines.append(line | {"answered_by": answered_by})
        _check_none_is_lost(file, _earlier_replies(file), lines)  # a video may have been skipped this time
        write_lines(file, lines)
        remove(job.out)
        return lines

    return Processes().on_main(finish)


def _question_fields(question: Question) -> Json:
    """The fields of a line that say what was asked."""
    video_hash = file_digest(question.path)[:16] if question.path.is_file() else None
    return {"video": question.video, "question": question.text, "span": stored_span(question), "video_hash": video_hash}


def _answered_by(model: Model | None, adapter: Adapter | None, frames: int | None) -> str:
    """A hash of the model's name, the adapter's weights and the frames that were asked for."""
    name = adapter.base_model if adapter else None
    if model is not None:
        name = model_settings(model).model
    if name and Path(name).is_dir():
        name = str(Path(name).resolve())
    adapter_hash = adapter.digest() if adapter else None
    return digest(name, adapter_hash, frames)[:16]


def _earlier_replies(file: Path) -> list[Json]:
    """The lines that `predict` wrote to this file. A file with anything else in it is refused."""
    if not file.exists() or (file.is_file() and not file.stat().st_size):
        return []
    with suppress(S3TError, OSError):
        lines = read_journal(file)
        if lines and all(REQUIRED_FIELDS <= line.keys() <= ALL_FIELDS for line in lines):
            return lines
    raise S3TError(f"{file} exists and `s3t predict` did not write it. Name another file with --out.")


def _check_none_is_lost(file: Path, earlier: Sequence[Json], coming: Sequence[Json]) -> None:
    """Refuse to replace replies to questions that aren't asked again."""
    keys = ["video", "question", "span"]
    if all("video_hash" in line for line in earlier):
        keys.append("video_hash")

    def count(lines: Iterable[Json]) -> Counter[str]:
        return Counter(digest([line[key] for key in keys]) for line in lines)

    if lost := (count(earlier) - count(coming)).total():
        raise S3TError(
            f"{file} holds replies to another question file: {lost} of them are to other questions or videos, and"
            " would be lost. Name another file with --out, or delete that one."
        )
