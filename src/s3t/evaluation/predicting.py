"""`s3t predict`: replies to a sheet that needs no answers."""

from contextlib import suppress
from pathlib import Path

from s3t.benchmarks import benchmark_of_file
from s3t.benchmarks.custom import Custom, Unanswered
from s3t.errors import S3TError
from s3t.evaluation.records import Evaluation
from s3t.evaluation.run import Job, answer_questions
from s3t.processes import Processes
from s3t.settings import Model
from s3t.storage.files import Json, StrPath, read_journal, remove, write_lines

KEPT = ("index", "response", "prediction", "video", "question")


def predict(
    questions: StrPath,
    out: StrPath,
    *,
    model: Model | None = None,
    adapter: StrPath | None = None,
    frames: int | None = None,
    max_new_tokens: int | None = None,
    skip_missing: bool = False,
) -> list[Json]:
    """Write a JSON line for each question, which `evaluate` takes as `responses`, and return them.

    Until the last is answered, the work lies in a folder beside `out`, from which the same call resumes.
    """
    file = Path(out)
    if file.exists() and not _holds_replies(file):
        raise S3TError(f"{file} exists and `s3t predict` did not write it. Name another file with --out.")
    if max_new_tokens is not None and max_new_tokens < 1:
        raise S3TError("--max-new-tokens must be at least 1.")
    benchmark = benchmark_of_file(Path(questions))
    benchmark = Unanswered() if isinstance(benchmark, Custom) else benchmark
    job = Job(benchmark, benchmark.questions(questions), file.with_name(f"{file.name}.unfinished"), skip_missing)
    answer_questions(job, model, adapter, frames, max_new_tokens=max_new_tokens)

    def finish() -> list[Json]:
        records = Evaluation.load(job.out).records
        lines = [{key: record[key] for key in KEPT} | {"span": record["clip"]["span"]} for record in records]
        write_lines(file, lines)
        remove(job.out)
        return lines

    return Processes().on_main(finish)


def _holds_replies(file: Path) -> bool:
    with suppress(S3TError, OSError):
        lines = read_journal(file)
        return not file.stat().st_size or (bool(lines) and all(line.keys() == {*KEPT, "span"} for line in lines))
    return False
