"""The folder of a `tune`. It is held to one experiment, and nothing of the user's in it is replaced or removed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from s3t.adapters.adapter import CONFIG, ORIGIN, WEIGHTS, Adapter
from s3t.adapters.cards import CARD, was_edited
from s3t.adapters.locating import load_adapter
from s3t.errors import S3TError
from s3t.questions.prepared import write_prepared
from s3t.reports.page import VERDICT, report
from s3t.storage.files import Json, digest, write_json
from s3t.storage.folders import check_output_folder, check_pinned, differences, marker, pin
from s3t.tuning.candidates import CLIPS, LABELLED_CLIPS, LABELLED_QUESTIONS
from s3t.tuning.judging import QUESTIONS, READINGS
from s3t.tuning.split import Share, Split
from s3t.tuning.verdict import Verdict
from s3t.video.listfile import write_list

ADAPTER_FILES = (CONFIG, WEIGHTS, ORIGIN)


def has_work(folder: Path) -> bool:
    """Whether any recipe has saved or scored anything there."""
    return any(any(folder.glob(pattern)) for pattern in ("runs/*/checkpoints", "runs/*/adapter", "validation", VERDICT))


def predates_copies(folder: Path) -> bool:
    """Whether it was begun when copies were known by their bytes alone, and replies had a lower limit."""
    pinned = marker(folder).get("settings", {})
    return "candidates" in pinned and "max_new_tokens" not in pinned and has_work(folder)


def experiment(shares: Split, candidates: Sequence[str], answering: Json, *, needs_labels: bool) -> Json:
    """What the folder is held to. A second experiment would be a second look at the test videos."""

    def asked(share: Share) -> str:
        return digest([(clip.digest, each.prompt, each.answer) for clip, own in share.videos for each in own])[:16]

    return {
        "candidates": list(candidates),
        **answering,
        "training_clips": digest([clip.digest for clip in shares.clips])[:16],
        **({"training_questions": asked(shares.labelled)} if needs_labels else {}),
        "validation_questions": asked(shares.validation),
        "test_questions": asked(shares.test),
    }


def check_folder(folder: Path, pinned: Json) -> None:
    """Refuse a folder that holds other work, without writing to it."""
    check_output_folder(folder, "tune")
    check_pinned(folder, pinned, started=has_work(folder))


def open_folder(folder: Path, pinned: Json, shares: Split, *, needs_labels: bool) -> None:
    """Hold the folder to this experiment, and write what the runs train on."""
    if not has_work(folder) and differences(marker(folder).get("settings", {}), pinned):
        for name in (READINGS, QUESTIONS):  # they were made for another experiment, which never got to train
            (folder / name).unlink(missing_ok=True)
    pin(folder, pinned, started=has_work(folder))
    write_list(folder / CLIPS, shares.clips)
    if needs_labels:
        write_list(folder / LABELLED_CLIPS, [clip for clip, _ in shares.labelled.videos])
        write_training_questions(folder / LABELLED_QUESTIONS, shares)


def write_training_questions(path: Path, shares: Split) -> None:
    """Write the only labels that a recipe gets, so that none can read the held-out answers."""
    write_prepared(path, [question for _, asked in shares.labelled.videos for question in asked])


def publish(verdict: Verdict, choice: str, folder: Path) -> None:
    """Write the verdict and its page, and the adapter if it is recommended."""
    adapter = load_adapter(choice)
    place = folder / "adapter"
    is_ours = _was_published(place, adapter)
    if verdict.adapter:
        if not is_ours and _is_occupied(place):
            raise S3TError(
                f"The adapter is recommended, but {place} holds something that `s3t tune` did not write. Move that"
                " away, and the same command finishes at once."
            )
        adapter.origin["verdict"] = {"sentence": verdict.sentence, "notes": verdict.notes, "frames": verdict.frames}
        adapter.save(place)
    elif is_ours:
        _withdraw(place)
    write_json(folder / VERDICT, verdict.to_json())
    report(folder)


def _was_published(place: Path, choice: Adapter) -> bool:
    """Whether this is the chosen adapter as `tune` wrote it, with a verdict."""
    with suppress(S3TError):
        found = Adapter.load(place)
        return not place.is_symlink() and "verdict" in found.origin and found.digest() == choice.digest()
    return False


def _is_occupied(place: Path) -> bool:
    """A folder with other files, such as notes, isn't: an adapter is saved beside them."""
    if place.is_symlink() or place.is_file():
        return True
    return any(os.path.lexists(place / name) for name in ADAPTER_FILES)


def _withdraw(place: Path) -> None:
    """Remove an adapter that an earlier verdict recommended. The run still has it."""
    for name in ADAPTER_FILES if was_edited(place / CARD) else (*ADAPTER_FILES, CARD):
        (place / name).unlink(missing_ok=True)
    if not any(place.iterdir()):
        place.rmdir()
