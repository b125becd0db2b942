"""`s3t eval`: a benchmark's questions into a folder of records, resumable video by video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import s3t
from s3t import log
from s3t.adapters.locating import load_adapter
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model
from s3t.benchmarks import Benchmark, Question, find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.engine.loading import load_engine
from s3t.errors import S3TError, choose
from s3t.evaluation.answering import CONTROLS, answer, record, scored
from s3t.evaluation.loading import Setup
from s3t.evaluation.records import FORMAT_VERSION, RECORDS, SUMMARY, Evaluation, summarise, with_baseline
from s3t.evaluation.responses import Response, read_responses
from s3t.processes import Processes
from s3t.progress import track
from s3t.questions.sheet import SheetOptions
from s3t.settings import Model
from s3t.storage.files import Json, StrPath, append_line, digest, file_digest, read_journal, write_json, write_lines
from s3t.storage.folders import marker, pin
from s3t.storage.formats import Reply
from s3t.tables.roles import Columns
from s3t.video import Clip, uniform_grid

SHARDS = "records.*.jsonl"


@dataclass(frozen=True)
class Job:
    """Some of a benchmark's questions, and the folder for their records."""

    benchmark: Benchmark
    questions: list[Question]
    out: Path
    skip_missing: bool
    extent: Json = field(default_factory=dict)
    """How many questions a limit left out, and how many the makers publish."""
    is_held_out: bool = False
    """True where the caller has split recordings by time, so that sharing one with the training is no leak."""
    allows_int16: bool = False
    """True where it scores a method that trains that way. See `Method.allows_int16`."""

    @property
    def identity(self) -> Json:
        """What the folder is held to."""
        rows = [self.benchmark.identify(each) for each in self.questions]
        return {"benchmark": self.benchmark.name, "questions": digest(rows)[:16]}

    def finish(self, records: list[Json], facts: Json) -> None:
        """Write the records in order, with their summary."""
        if not records:
            raise S3TError("No video could be used, so there is nothing to score.")
        # A resumed evaluation may have begun with another version of the extraction.
        asked = {each.index: each for each in self.questions}
        records = [
            each | scored(self.benchmark, asked[each["index"]], Response(each["response"], each.get("completion")))
            for each in records
        ]
        records = with_baseline(sorted(records, key=lambda each: each["index"]))
        facts = facts | {"extraction": self.benchmark.extraction, "read_differently": self._read_differently(records)}
        protocol = self.benchmark.protocol
        if facts.get("completes_answers") and not self.benchmark.completes_answers:
            protocol += ", but with unfinished answers completed"
        head = {"format_version": FORMAT_VERSION, **self.identity, "protocol": protocol}
        skipped = {"skipped": len(self.questions) - len(records), **self.extent}
        write_lines(self.out / RECORDS, records)
        write_json(self.out / SUMMARY, head | facts | skipped | summarise(records))
        for shard in self.out.glob(SHARDS):
            shard.unlink()

    def _read_differently(self, records: list[Json]) -> int:
        asked = {each.index: each for each in self.questions}
        count = 0
        for each in records:
            if each["read_by"] == "model":
                continue
            question = asked[each["index"]]
            reading = self.benchmark.own_reading(question, Response(each["response"]).answer_to(question))
            count += each["score"] != (0 if reading is None else self.benchmark.credit(question, reading))
        return count


def evaluate(
    benchmark: str,
    data: StrPath | None,
    out: StrPath,
    *,
    model: Model | None = None,
    adapter: StrPath | None = None,
    responses: StrPath | None = None,
    frames: int | None = None,
    control: str | None = None,
    max_new_tokens: int | None = None,
    tasks: Sequence[str] = (),
    subset_tasks: Sequence[str] = (),
    limit: int | None = None,
    skip_missing: bool = False,
    columns: Columns | None = None,
    videos: StrPath | None = None,
    complete_answers: bool | None = None,
) -> Evaluation:
    """Score a model, or `responses` made elsewhere. Without `data`, the benchmark is downloaded.

    `tasks` keeps only those tasks, and `limit` only that many videos, spread through the file. `subset_tasks`
    defines VSTAT's cumulative-state YouTube subset. `frames` are 64, unless an adapter or an export has its own.
    `columns` names a sheet's columns by role, and `videos` is the folder of its videos. `skip_missing` also leaves out
    broken rows. With `complete_answers`, which is the default for a sheet, the model completes "Answer:" after a
    reply that was cut off or can't be read.
    """
    needs_videos = responses is None and control != "blind"
    options = SheetOptions(columns, videos, skips_broken_rows=skip_missing, needs_videos=needs_videos)
    chosen = find_benchmark(benchmark).with_options(options)
    if responses is not None and (model or adapter or control):
        raise S3TError("--responses scores replies made elsewhere, so it takes no --model, --adapter or --control.")
    if responses is None and model is None and adapter is None:
        raise S3TError("Pass --model to answer the questions, or --responses to score replies made elsewhere.")
    if any(count is not None and count < 1 for count in (max_new_tokens, limit)):
        raise S3TError("--max-new-tokens and --limit must be at least 1.")
    if control:
        choose("control", control, CONTROLS)
    if frames is not None:
        uniform_grid(1, frames)  # before any download
    if adapter is not None:
        load_adapter(adapter)
    questions = chosen.questions(data, tasks=tasks, subset_tasks=subset_tasks, videos=needs_videos)
    sample = sample_videos(questions, limit)
    extent = {
        "left_out": len(questions) - len(sample) + len(chosen.broken_rows),
        "published": chosen.published_size(tasks),
    }
    job = Job(chosen, sample, Path(out), skip_missing, extent)
    if responses is not None:
        whole = chosen.questions(data, videos=False) if tasks else questions
        replies = read_responses(Path(responses), whole, job.questions, skip_missing, chosen.broken_rows)
        _score_responses(job, replies)
    else:
        answer_questions(job, model, adapter, frames, control, max_new_tokens, complete_answers)
    return Evaluation.load(out)


def sample_videos(questions: list[Question], limit: int | None) -> list[Question]:
    """The questions on at most `limit` videos, spread through the file."""
    videos = list(dict.fromkeys(question.video for question in questions))
    count = min(limit or len(videos), len(videos))
    kept = {videos[place * len(videos) // count] for place in range(count)}
    return [question for question in questions if question.video in kept]


def _by_video(questions: list[Question]) -> list[list[Question]]:
    groups: dict[str, list[Question]] = {}
    for question in questions:
        groups.setdefault(question.video, []).append(question)
    return list(groups.values())


def _score_responses(job: Job, replies: dict[int, Response]) -> None:
    answered = [each for each in job.questions if each.index in replies]
    hashes = {path: file_digest(path) for path in {each.path for each in answered} if path.is_file()}
    records = [record(job.benchmark, each, replies[each.index], hashes.get(each.path)) for each in answered]
    unknown = dict.fromkeys(("model", "revision", "adapter", "adapter_hash", "frames", "control", "max_new_tokens"))
    said = {index: [each.text, each.completion] if each.completion else each.text for index, each in replies.items()}
    processes = Processes()
    with processes.lock_folder(job.out, "evaluation"):
        processes.on_main(
            lambda: pin(job.out, job.identity | {"replies": digest(said)[:16]}, started=has_records(job.out))
        )
        processes.on_main(lambda: job.finish(records, unknown | {"versions": {"s3t": s3t.__version__}}))


def has_records(folder: Path) -> bool:
    """Whether an evaluation's folder holds any replies."""
    return any(folder.glob("records*.jsonl"))


def predates_completion(folder: Path) -> bool:
    """Whether an evaluation was begun when replies had a lower limit, and answers were never completed."""
    pinned = marker(folder).get("settings", {})
    return has_records(folder) and "max_new_tokens" in pinned and "completes_answers" not in pinned


def _answered(job: Job) -> dict[int, Json]:
    files = [job.out / RECORDS, *job.out.glob(SHARDS)]
    return {each["index"]: each for file in files for each in Reply.read_journal(file)}


def _resume(job: Job, pinned: Json) -> set[int]:
    """Videos that were missing may have come since, and others may have gone if those are skipped. None may change."""
    before = marker(job.out).get("settings", {}).get("videos", {}) if has_records(job.out) else {}
    known = {name: each for name, each in pinned["videos"].items() if name in before}
    same = (before | known if job.skip_missing else known) if known else pinned["videos"]
    defaults = {"completes_answers": False}
    noted = pin(job.out, pinned | {"videos": same}, defaults=defaults, started=has_records(job.out))
    if same.keys() < (videos := same | pinned["videos"]).keys():
        (job.out / SUMMARY).unlink(missing_ok=True)
        pin(job.out, noted | {"videos": videos}, started=False)
    for shard in job.out.glob(SHARDS):
        write_lines(shard, read_journal(shard))  # without the half line that a kill may leave
    return set(_answered(job))


def _defaults(job: Job, setup: Setup) -> Json:
    """How questions are put unless the caller says otherwise. A folder keeps the defaults that it was begun with."""
    if predates_completion(job.out):
        pinned = marker(job.out)["settings"]
        return {"frames": pinned["frames"], "max_new_tokens": pinned["max_new_tokens"], "completes_answers": False}
    return {
        "frames": setup.frames,
        "max_new_tokens": job.benchmark.max_new_tokens,
        "completes_answers": job.benchmark.completes_answers,
    }


@memory_advice()
def answer_questions(
    job: Job,
    base: Model | None,
    adapter_source: StrPath | None,
    frames: int | None,
    control: str | None = None,
    max_new_tokens: int | None = None,
    completes_answers: bool | None = None,
) -> None:
    """Put the job's questions to a model, and finish its folder."""
    adapter = None if adapter_source is None else load_adapter(adapter_source)
    videos: Sequence[tuple[Clip | None, list[Question]]] = [(None, each) for each in _by_video(job.questions)]
    if control != "blind" or (job.skip_missing and any(each.path.exists() for each in job.questions)):
        videos = open_videos(job.questions, skip_missing=job.skip_missing, benchmark=job.benchmark)
    setup = Setup.of(base, adapter)
    given = {"frames": frames, "max_new_tokens": max_new_tokens, "completes_answers": completes_answers}
    how: Json = _defaults(job, setup) | {key: value for key, value in given.items() if value is not None}
    how["control"] = control
    clips = [clip for clip, _ in videos if clip]
    trained_on = {clip for origin in setup.origins for clip in origin.get("clips", [])}
    seen = 0 if job.is_held_out else sum(clip.source_digest in trained_on for clip in clips)
    if seen:
        log.warning("The adapter was trained on %d of these %d clips, so this score is not held out.", seen, len(clips))
    facts: Json = how | {"adapter_hash": adapter and adapter.digest()}
    pinned = job.identity | facts | {"replies": "by a model", "videos": {clip.name: clip.digest[:16] for clip in clips}}

    processes = Processes(setup.settings.device)
    with processes.lock_folder(job.out, "evaluation"):
        done = processes.on_main(lambda: _resume(job, pinned))
        family = fetch(setup.settings)
        identity = identify(family)
        processes.on_main(lambda: pin_model(job.out, identity))
        todo = sum(each.index not in done for _, questions in videos for each in questions)
        if not todo and (job.out / SUMMARY).exists():
            return
        model = load_engine(family, adapter, allows_int16=job.allows_int16)
        facts["departures"] = setup.apply_adapter(model, how["frames"])
        share = slice(processes.rank, None, processes.count)
        records = answer(model, job.benchmark, videos, **how, done=done, share=share, skip_missing=job.skip_missing)
        for each in track(records, "Answering", -(-todo // processes.count)):
            append_line(job.out / SHARDS.replace("*", str(processes.rank)), each)
        processes.gather(None)
        facts |= {
            **model.facts,
            "adapter": adapter_source and str(adapter_source),
            "supervised": any(origin.get("supervised") for origin in setup.origins),
            "clips_trained_on": seen,
            "max_new_tokens": min(how["max_new_tokens"], model.context),
        }
        processes.on_main(lambda: job.finish(list(_answered(job).values()), facts))
