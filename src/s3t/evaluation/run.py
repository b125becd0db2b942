"""`s3t eval`: a benchmark's questions into a folder of records, resumable video by video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import USUAL_FRAMES, load_adapter
from s3t.backbones.hardware import memory_advice
from s3t.backbones.loading import fetch, identify, pin_model
from s3t.benchmarks import Benchmark, Question, find_benchmark
from s3t.benchmarks.custom import Custom
from s3t.benchmarks.videos import open_videos
from s3t.engine.loading import Setup, load_engine
from s3t.evaluation import folder
from s3t.evaluation.answering import answer, make_record, score
from s3t.evaluation.arguments import CONTROLS, check_answer_source, check_counts
from s3t.evaluation.records import RECORDS, SUMMARY, Evaluation, Summary, grouped, summarise, with_baseline
from s3t.evaluation.replying import Inputs, Replier
from s3t.evaluation.responses import Response, read_responses
from s3t.messages import S3TError, log
from s3t.method.registry import specialist_of, split_reply
from s3t.processes import Processes
from s3t.progress import with_progress
from s3t.questions.file import QuestionFileOptions
from s3t.settings import Model
from s3t.storage.files import Json, StrPath, append_line, remove, write_json, write_lines
from s3t.storage.folders import pin
from s3t.storage.hashes import digest, file_digest
from s3t.tables.roles import Columns
from s3t.version import VERSION
from s3t.video import Clip
from s3t.video.footage import TrainedFootage


@dataclass(frozen=True)
class EvaluationJob:
    """One evaluation to carry out: some of a benchmark's questions, and the folder for their records."""

    benchmark: Benchmark
    questions: list[Question]
    out: Path
    skip_missing: bool = False
    extent: Json = field(default_factory=dict)
    """How many questions a limit left out, and how many the makers publish."""
    is_held_out: bool = False
    """True where the caller has split recordings by time, so that sharing one with the training is no leak."""

    @property
    def identity(self) -> Json:
        return folder.question_identity(self.benchmark, self.questions)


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
    `columns` names a question file's columns by role, and `videos` is the folder of its videos. `skip_missing` also
    leaves out broken rows. With `complete_answers`, which is the default for a question file, the model completes
    "Answer:" after a reply that was cut off or can't be read.
    """
    needs_videos = responses is None and control != "blind"
    options = QuestionFileOptions(columns, videos, skips_broken_rows=skip_missing, needs_videos=needs_videos)
    chosen = find_benchmark(benchmark).with_options(options)
    has_model = model is not None or adapter is not None
    check_answer_source(has_model=has_model, has_responses=responses is not None, control=control)
    check_counts(frames=frames, max_new_tokens=max_new_tokens, limit=limit)
    loaded = None if adapter is None else load_adapter(adapter)  # a mistake in it shows before any download

    questions = chosen.questions(data, tasks=tasks, subset_tasks=subset_tasks, videos=needs_videos)
    sample = sample_videos(questions, limit)
    extent = {
        "left_out": len(questions) - len(sample) + len(chosen.broken_rows),
        "published": chosen.published_size(tasks),
    }
    job = EvaluationJob(chosen, sample, Path(out), skip_missing, extent)
    if responses is None:
        answer_questions(job, model, loaded, frames, control, max_new_tokens, complete_answers)
    else:
        # The file may have replies to the other tasks too, and those are no mistake.
        all_questions = chosen.questions(data, videos=False) if tasks else questions
        replies = read_responses(Path(responses), all_questions, sample, skip_missing, chosen.broken_rows)
        _score_responses(job, replies)
    return Evaluation.load(out)


def sample_videos(questions: list[Question], limit: int | None) -> list[Question]:
    """The questions on at most `limit` videos, spread through the file."""
    videos = list(dict.fromkeys(question.video for question in questions))
    count = min(limit or len(videos), len(videos))
    kept = {videos[index * len(videos) // count] for index in range(count)}
    return [question for question in questions if question.video in kept]


@memory_advice()
def answer_questions(
    job: EvaluationJob,
    base: Model | None,
    adapter: Adapter | None,
    frames: int | None,
    control: str | None = None,
    max_new_tokens: int | None = None,
    completes_answers: bool | None = None,
) -> None:
    """Put the job's questions to a model, and finish its folder."""
    videos = _open_videos(job, control)
    clips = [clip for clip, _ in videos if clip]
    setup = Setup.of(base, adapter)
    inputs = Inputs.of(job.benchmark, setup.settings)
    setup = replace(setup, settings=inputs.settings)
    clips_trained_on = _count_trained_on(job, setup, clips)

    if completes_answers is None:
        completes_answers = job.benchmark.completes_answers
    if completes_answers:
        folder.check_can_complete([job.out])
    frames = frames or setup.frames
    max_new_tokens = max_new_tokens or job.benchmark.max_new_tokens
    facts: Json = {
        "frames": frames or USUAL_FRAMES,
        "max_new_tokens": max_new_tokens,
        "completes_answers": completes_answers,
        "control": control,
        "adapter_hash": adapter.digest() if adapter else None,
        "frame_rate": setup.settings.frame_rate,
    }
    if frames is None:  # then each record has its own number, and the one above is the most
        facts["frames_follow_length"] = True
    video_hashes = {clip.name: clip.digest[:16] for clip in clips}
    is_routed = specialist_of(setup.origins[0]) is not None
    replies = "routed" if is_routed else "by a model"
    if inputs.has_harness_frames:
        replies += ", on the harness's frames"
    pinned: Json = job.identity | facts | {"replies": replies, "videos": video_hashes}
    if is_routed:
        pinned["frames_follow_length"] = frames is None

    processes = Processes(setup.settings.device)
    with processes.lock_folder(job.out, "evaluation"):
        done = processes.on_main(lambda: folder.resume(job.out, pinned, skip_missing=job.skip_missing))
        family = fetch(setup.settings)
        identity = identify(family)
        processes.on_main(lambda: pin_model(job.out, identity))
        todo = sum(question.index not in done for _, questions in videos for question in questions)
        if not todo and (job.out / SUMMARY).exists():
            return

        model = load_engine(family, adapter)
        facts["departures"] = setup.apply_adapter(model, frames)
        records = answer(
            Replier(model, setup.merged_origin),
            job.benchmark,
            videos,
            frames,
            max_new_tokens,
            make_view=CONTROLS[control] if control else inputs.make_view,
            completes_answers=completes_answers,
            done=done,
            shard=slice(processes.rank, None, processes.count),
            skip_missing=job.skip_missing,
        )
        for record in with_progress(records, "Answering", math.ceil(todo / processes.count)):
            append_line(folder.shard_path(job.out, processes.rank), record)
        processes.gather(None)  # wait until every shard is written

        facts |= {
            **model.facts,
            "adapter": adapter.source if adapter else None,
            "supervised": any(origin.get("supervised") for origin in setup.origins),
            "clips_trained_on": clips_trained_on,
            "unlike_harness": inputs.differences,
            "max_new_tokens": min(max_new_tokens, model.context),
        }
        processes.on_main(lambda: _finish(job, _all_records(job, resumed=done), facts))


def _open_videos(job: EvaluationJob, control: str | None) -> Sequence[tuple[Clip | None, list[Question]]]:
    # A blind evaluation needs no videos. But if some are skipped, it must skip the same ones as its counterpart.
    must_match_skips = job.skip_missing and any(question.path.exists() for question in job.questions)
    if control != "blind" or must_match_skips:
        return open_videos(job.questions, skip_missing=job.skip_missing, benchmark=job.benchmark)
    return [(None, questions) for questions in grouped(job.questions, lambda question: question.video).values()]


def _count_trained_on(job: EvaluationJob, setup: Setup, clips: Sequence[Clip]) -> int:
    if job.is_held_out:
        return 0
    trained_on = TrainedFootage.in_origins(*setup.origins)
    seen = sum(trained_on.shares_a_frame_with(clip) for clip in clips)
    if seen:
        log.warning("The adapter was trained on %d of these %d clips, so they are not held out.", seen, len(clips))
    return seen


def _all_records(job: EvaluationJob, resumed: set[int]) -> list[Json]:
    """The folder's records. The `resumed` ones are scored again, since another version may have extracted them."""
    records = folder.stored_records(job.out)
    for question in job.questions:
        if question.index in resumed:
            record = records[question.index]
            record |= score(job.benchmark, question, Response(record["response"], record.get("completion")))
    return list(records.values())


def _score_responses(job: EvaluationJob, replies: dict[int, Response]) -> None:
    answered = [question for question in job.questions if question.index in replies]
    paths = {question.path for question in answered}
    video_hashes = {path: file_digest(path) for path in paths if path.is_file()}
    records = [make_record(job.benchmark, each, replies[each.index], video_hashes.get(each.path)) for each in answered]

    texts = {index: [each.text, each.completion] if each.completion else each.text for index, each in replies.items()}
    pinned = job.identity | {"replies": digest(texts)[:16]}
    unknown = dict.fromkeys(("model", "revision", "adapter", "adapter_hash", "frames", "control", "max_new_tokens"))
    facts = unknown | {"versions": {"s3t": VERSION}}
    processes = Processes()
    with processes.lock_folder(job.out, "evaluation"):
        processes.on_main(lambda: pin(job.out, pinned, started=folder.has_records(job.out)))
        processes.on_main(lambda: _finish(job, records, facts))


def _finish(job: EvaluationJob, records: list[Json], facts: Json) -> None:
    """Write the records in order with their summary, and remove the shards."""
    if not records:
        raise S3TError("No video could be used, so there is nothing to score.")
    records = with_baseline(sorted(records, key=lambda record: record["index"]))
    protocol = job.benchmark.protocol
    if facts.get("completes_answers") and not job.benchmark.completes_answers:
        protocol += ", but with unfinished answers completed"
    if differences := facts.pop("unlike_harness", ()):
        protocol = f"{protocol.replace('official', 'prompts and scorer')}, with {' and '.join(differences)}"
    summary = {
        "format_version": Summary.version,
        **job.identity,
        "protocol": protocol,
        **facts,
        "extraction": job.benchmark.extraction,
        "read_differently": _count_read_differently(job, records),
        "skipped": len(job.questions) - len(records),
        **job.extent,
        **summarise(records),
    }
    write_lines(job.out / RECORDS, records)
    write_json(job.out / SUMMARY, summary)
    for shard in job.out.glob(folder.SHARDS):
        remove(shard)


def _count_read_differently(job: EvaluationJob, records: list[Json]) -> int:
    """How many replies our own reading would score otherwise than the benchmark's makers' scorer did."""
    if isinstance(job.benchmark, Custom):  # it was scored by our own reading
        return 0
    questions = {question.index: question for question in job.questions}
    count = 0
    for record in records:
        if record["read_by"] == "model":
            continue
        question = questions[record["index"]]
        _, final_answer = split_reply(record["response"], question.choices)
        prediction = job.benchmark.own_reading(question, final_answer)
        own_score = 0 if prediction is None else job.benchmark.credit(question, prediction)
        if own_score != record["score"]:
            count += 1
    return count
