"""`s3t eval`: a benchmark's questions into a folder of records, resumable video by video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import s3t
from s3t import log
from s3t.adapters.locating import load_adapter
from s3t.adapters.needs import base_of, departures, frames_for
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model
from s3t.benchmarks import Benchmark, Question, find_benchmark
from s3t.benchmarks.videos import open_videos
from s3t.engine.loading import load_engine
from s3t.errors import S3TError, choose
from s3t.evaluation.answering import CONTROLS, answer, record, scored
from s3t.evaluation.records import FORMAT_VERSION, RECORDS, SUMMARY, Evaluation, summarise, with_baseline
from s3t.evaluation.responses import read_responses
from s3t.processes import Processes
from s3t.progress import track
from s3t.settings import Model
from s3t.storage.files import Json, StrPath, append_line, digest, file_digest, read_journal, write_json, write_lines
from s3t.storage.folders import marker, pin
from s3t.storage.formats import Reply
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
        records = [each | scored(self.benchmark, asked[each["index"]], each["response"]) for each in records]
        records = with_baseline(sorted(records, key=lambda each: each["index"]))
        facts = facts | {"extraction": self.benchmark.extraction, "read_differently": self._read_differently(records)}
        head = {"format_version": FORMAT_VERSION, **self.identity, "protocol": self.benchmark.protocol}
        skipped = {"skipped": len(self.questions) - len(records), **self.extent}
        write_lines(self.out / RECORDS, records)
        write_json(self.out / SUMMARY, head | facts | skipped | summarise(records))
        for shard in self.out.glob(SHARDS):
            shard.unlink()

    def _read_differently(self, records: list[Json]) -> int:
        asked, count = {each.index: each for each in self.questions}, 0
        for each in records:
            reading = self.benchmark.own_reading(question := asked[each["index"]], each["response"])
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
) -> Evaluation:
    """Score a model, or `responses` made elsewhere. Without `data`, the benchmark is downloaded.

    `tasks` keeps only those tasks, and `limit` only that many videos, spread through the file. `subset_tasks`
    defines VSTAT's cumulative-state YouTube subset. `frames` are 64, unless the adapter needs another number.
    """
    chosen = find_benchmark(benchmark)
    if responses is not None and (model or adapter or control):
        raise S3TError("--responses scores replies made elsewhere, so it takes no --model, --adapter or --control.")
    if responses is None and model is None and adapter is None:
        raise S3TError("Pass --model to answer the questions, or --responses to score replies made elsewhere.")
    if any(count is not None and count < 1 for count in (max_new_tokens, limit)):
        raise S3TError("--max-new-tokens and --limit must be at least 1.")
    if control:
        choose("control", control, CONTROLS)
    uniform_grid(1, frames_for(None if adapter is None else load_adapter(adapter), frames))  # before any download
    needs_videos = responses is None and control != "blind"
    questions = chosen.questions(data, tasks=tasks, subset_tasks=subset_tasks, videos=needs_videos)
    sample = sample_videos(questions, limit)
    extent = {"left_out": len(questions) - len(sample), "published": chosen.published_size(tasks)}
    job = Job(chosen, sample, Path(out), skip_missing, extent)
    if responses is not None:
        known = {question.index for question in (chosen.questions(data, videos=False) if tasks else questions)}
        _score_responses(job, read_responses(Path(responses), known, job.questions, skip_missing))
    else:
        answer_questions(job, model, adapter, frames, control, max_new_tokens)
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


def _score_responses(job: Job, replies: dict[int, str]) -> None:
    answered = [each for each in job.questions if each.index in replies]
    hashes = {path: file_digest(path) for path in {each.path for each in answered} if path.is_file()}
    records = [record(job.benchmark, each, replies[each.index], hashes.get(each.path)) for each in answered]
    unknown = dict.fromkeys(("model", "revision", "adapter", "adapter_hash", "frames", "control", "max_new_tokens"))
    processes = Processes()
    with processes.claim(job.out, "evaluation"):
        processes.on_main(lambda: pin(job.out, job.identity | {"replies": digest(replies)[:16]}, started=_started(job)))
        processes.on_main(lambda: job.finish(records, unknown | {"versions": {"s3t": s3t.__version__}}))


def _started(job: Job) -> bool:
    return any(job.out.glob("records*.jsonl"))


def _answered(job: Job) -> dict[int, Json]:
    files = [job.out / RECORDS, *job.out.glob(SHARDS)]
    return {each["index"]: each for file in files for each in Reply.read_journal(file)}


def _resume(job: Job, pinned: Json) -> set[int]:
    """Videos that were missing may have come since, and others may have gone if those are skipped. None may change."""
    before = marker(job.out).get("settings", {}).get("videos", {}) if _started(job) else {}
    known = {name: each for name, each in pinned["videos"].items() if name in before}
    same = (before | known if job.skip_missing else known) if known else pinned["videos"]
    noted = pin(job.out, pinned | {"videos": same}, started=_started(job))
    if same.keys() < (videos := same | pinned["videos"]).keys():
        (job.out / SUMMARY).unlink(missing_ok=True)
        pin(job.out, noted | {"videos": videos}, started=False)
    for shard in job.out.glob(SHARDS):
        write_lines(shard, read_journal(shard))  # without the half line that a kill may leave
    return set(_answered(job))


@memory_advice()
def answer_questions(
    job: Job,
    base: Model | None,
    adapter_source: StrPath | None,
    frames: int | None,
    control: str | None = None,
    max_new_tokens: int | None = None,
) -> None:
    """Put the job's questions to a model, and finish its folder."""
    adapter = None if adapter_source is None else load_adapter(adapter_source)
    settings, frames = base_of(adapter, base), frames_for(adapter, frames)
    how: Json = {"frames": frames, "control": control, "max_new_tokens": max_new_tokens or job.benchmark.max_new_tokens}
    videos: Sequence[tuple[Clip | None, list[Question]]] = [(None, each) for each in _by_video(job.questions)]
    if how["control"] != "blind" or (job.skip_missing and any(each.path.exists() for each in job.questions)):
        videos = open_videos(job.questions, skip_missing=job.skip_missing, benchmark=job.benchmark)
    clips = [clip for clip, _ in videos if clip]
    origin = adapter.origin if adapter else {}
    trained_on = set(origin.get("clips", []))
    if seen := sum(clip.source_digest in trained_on for clip in clips):
        log.warning("The adapter was trained on %d of these %d clips, so this score is not held out.", seen, len(clips))
    facts = how | {"adapter_hash": adapter and adapter.digest()}
    pinned = job.identity | facts | {"replies": "by a model", "videos": {clip.name: clip.digest[:16] for clip in clips}}

    processes = Processes(settings.device)
    with processes.claim(job.out, "evaluation"):
        done = processes.on_main(lambda: _resume(job, pinned))
        family = fetch(settings)
        identity = identify(family)
        processes.on_main(lambda: pin_model(job.out, identity))
        todo = sum(each.index not in done for _, questions in videos for each in questions)
        if not todo and (job.out / SUMMARY).exists():
            return
        model = load_engine(family)
        facts["departures"] = departures(adapter, settings, identity["weights"], how["frames"]) if adapter else []
        model.use(adapter)
        share = slice(processes.rank, None, processes.count)
        records = answer(model, job.benchmark, videos, **how, done=done, share=share, skip_missing=job.skip_missing)
        for each in track(records, "Answering", -(-todo // processes.count)):
            append_line(job.out / SHARDS.replace("*", str(processes.rank)), each)
        processes.gather(None)
        facts |= {
            **model.facts,
            "adapter": adapter_source and str(adapter_source),
            "supervised": bool(origin.get("supervised")),
            "clips_trained_on": seen,
            "max_new_tokens": min(how["max_new_tokens"], model.context),
        }
        processes.on_main(lambda: job.finish(list(_answered(job).values()), facts))
