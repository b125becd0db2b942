"""The folder of a `tune`. It is held to one experiment, and nothing of the user's in it is replaced or removed."""

import os
from contextlib import suppress
from pathlib import Path

from s3t.adapters.adapter import WEIGHTS, Adapter
from s3t.adapters.loading import load_adapter
from s3t.adapters.origin import CARD, was_edited
from s3t.adapters.paths import CONFIG, ORIGIN
from s3t.messages import S3TError
from s3t.questions.file import write_prepared
from s3t.reports.page import VERDICT, report
from s3t.storage.files import Json, remove, write_json
from s3t.storage.folders import check_output_folder, check_pinned, marker, pin
from s3t.tuning.split import Splits
from s3t.tuning.verdict import Verdict
from s3t.video.listfile import write_list

CLIPS = "training-clips.jsonl"
LABELLED_CLIPS = "labelled-clips.jsonl"
LABELLED_QUESTIONS = "labelled-questions.jsonl"  # the only labels that a recipe gets, so that none can read the rest
ADAPTER_FILES = (CONFIG, WEIGHTS, ORIGIN)


def has_work(folder: Path) -> bool:
    """Whether any recipe has saved or scored anything there."""
    return any(any(folder.glob(pattern)) for pattern in ("runs/*/checkpoints", "runs/*/adapter", "validation", VERDICT))


def check_split_is_sound(folder: Path) -> None:
    """Refuse a folder whose split knew copies by their bytes alone. Only such a folder pins no `max_new_tokens`."""
    pinned = marker(folder).get("settings", {})
    if "candidates" in pinned and "max_new_tokens" not in pinned and has_work(folder):
        raise S3TError(
            f"An earlier release began {folder}. Its split could put copies of one video into both training and the"
            " test, so it can't go on. Nothing was changed: `s3t report` still opens it, and its adapters still work."
            " For a verdict on held-out videos, run the same command with a new --out."
        )


def check_folder(folder: Path, pinned: Json) -> None:
    """Refuse a folder that holds other work, without writing to it."""
    check_output_folder(folder, "tune")
    check_pinned(folder, pinned, started=has_work(folder))


def open_folder(folder: Path, pinned: Json, splits: Splits, *, needs_labels: bool) -> None:
    """Hold the folder to this experiment, and write what the runs train on."""
    pin(folder, pinned, started=has_work(folder))
    write_list(folder / CLIPS, splits.clips)
    if needs_labels:
        write_list(folder / LABELLED_CLIPS, splits.labelled.clips)
        write_prepared(folder / LABELLED_QUESTIONS, splits.labelled.asked)


def publish(verdict: Verdict, choice: str, folder: Path) -> None:
    """Write the verdict and its page, and the adapter if it is recommended."""
    adapter = load_adapter(choice)
    target = folder / "adapter"
    is_ours = _was_published(target, adapter)
    if verdict.adapter:
        if not is_ours and _is_occupied(target):
            raise S3TError(
                f"The adapter is recommended, but {target} holds something that `s3t tune` did not write. Move that"
                " away, and the same command finishes at once."
            )
        adapter.origin["verdict"] = {"sentence": verdict.sentence, "notes": verdict.notes, "frames": verdict.frames}
        adapter.save(target)
    elif is_ours:
        _withdraw(target)
    write_json(folder / VERDICT, verdict.to_json())
    report(folder)


def _was_published(target: Path, choice: Adapter) -> bool:
    """Whether this is the chosen adapter as `tune` wrote it, with a verdict."""
    with suppress(S3TError):
        found = Adapter.load(target)
        return not target.is_symlink() and "verdict" in found.origin and found.digest() == choice.digest()
    return False


def _is_occupied(target: Path) -> bool:
    """Whether saving an adapter here would replace something. Other files, such as notes, can stay beside it."""
    if target.is_symlink() or target.is_file():
        return True
    return any(os.path.lexists(target / name) for name in ADAPTER_FILES)


def _withdraw(target: Path) -> None:
    """Remove an adapter that an earlier verdict recommended. The run still has it."""
    if not was_edited(target / CARD):
        remove(target / CARD)
    for name in ADAPTER_FILES:
        remove(target / name)
    if not any(target.iterdir()):
        target.rmdir()
