"""An evaluation's folder: what it is pinned to, and the records that it holds so far.

Each process appends to a shard of its own. At the end the shards are merged into `records.jsonl`.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from s3t.benchmarks import Benchmark, Question
from s3t.evaluation.records import RECORDS, SUMMARY, UnfinishedRecord
from s3t.messages import S3TError, listing
from s3t.storage.files import Json, remove, write_lines
from s3t.storage.folders import marker, pin
from s3t.storage.hashes import digest
from s3t.storage.text import read_journal

SHARDS = "records.*.jsonl"


def shard_path(folder: Path, rank: int) -> Path:
    return folder / SHARDS.replace("*", str(rank))


def question_identity(benchmark: Benchmark, questions: Sequence[Question]) -> Json:
    """The pinned settings that hold a folder to these questions."""
    rows = [benchmark.identify(question) for question in questions]
    return {"benchmark": benchmark.name, "questions": digest(rows)[:16]}


def has_records(folder: Path) -> bool:
    return any(folder.glob("records*.jsonl"))


def check_can_complete(folders: Iterable[Path]) -> None:
    """Refuse to go on with completed answers in evaluations that were begun before s3t completed any."""
    pinned = {folder: marker(folder).get("settings", {}) for folder in folders if has_records(folder)}
    outdated = [
        str(folder) for folder, own in pinned.items() if "max_new_tokens" in own and "completes_answers" not in own
    ]
    if outdated:
        raise S3TError(
            "An earlier release began these evaluations. It never completed a reply that was cut off, so its scores"
            " can't be mixed with today's. Nothing was changed, and finished ones still open in `s3t compare` and"
            " `s3t report`. To score again, move these folders elsewhere and run the same command, or name a new"
            f" --out.{listing(outdated, len(outdated))}"
        )


def stored_records(folder: Path) -> dict[int, Json]:
    """All records so far, by their question's index."""
    files = [folder / RECORDS, *folder.glob(SHARDS)]
    return {record["index"]: record for file in files for record in UnfinishedRecord.read_journal(file)}


def resume(folder: Path, pinned: Json, *, skip_missing: bool) -> set[int]:
    """Hold the folder to these settings, and return the indices of the questions that it has answers to.

    Videos that were missing may have come since, and with `skip_missing` others may have gone. None may change.
    """
    has_started = has_records(folder)
    videos_now = pinned["videos"]
    videos_before = marker(folder).get("settings", {}).get("videos", {}) if has_started else {}

    # First check the videos that the folder knows, leaving out any new ones.
    to_check = {name: video_hash for name, video_hash in videos_now.items() if name in videos_before}
    if not to_check:
        to_check = videos_now
    elif skip_missing:
        to_check = videos_before | to_check
    defaults = {"completes_answers": False, "frame_rate": None}  # for folders that predate these settings
    checked = pin(folder, pinned | {"videos": to_check}, defaults=defaults, started=has_started)

    # Then add the new ones. They have no records yet, so the evaluation is unfinished again.
    if videos_now.keys() - to_check.keys():
        remove(folder / SUMMARY)
        pin(folder, checked | {"videos": to_check | videos_now}, started=False)

    for shard in folder.glob(SHARDS):
        write_lines(shard, read_journal(shard))  # without the half line that a kill may leave
    return set(stored_records(folder))
