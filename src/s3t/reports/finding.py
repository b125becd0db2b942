"""Finding the finished runs, evaluations, verdicts and studies below some folders."""

from collections.abc import Sequence
from pathlib import Path

from s3t.evaluation.records import SUMMARY
from s3t.messages import S3TError
from s3t.storage.folders import MARKER, kind_of

VERDICT = "verdict.json"
FILE_TO_SHOW = {"run": "config.yaml", "evaluation": SUMMARY, "tune": VERDICT, "study": "table.json"}


def find_results(roots: Sequence[Path]) -> dict[Path, str]:
    """Each folder that a report can show, with its kind."""
    found = {}
    for root in roots:
        if not root.is_dir():
            raise S3TError(f"{root} is not a folder. Name a run, an evaluation or a folder that holds them.")
        for folder in sorted(path.parent for path in root.rglob(MARKER)):
            kind = kind_of(folder)
            # Intervals on the videos that a choice was made on would flatter it. The verdict lists those scores.
            was_for_choosing = folder.parent.name == "validation" and kind_of(folder.parent.parent) == "tune"
            if kind in FILE_TO_SHOW and (folder / FILE_TO_SHOW[kind]).exists() and not was_for_choosing:
                found[folder.resolve()] = kind
    if not found:
        raise S3TError("There is nothing to report. Name a run, an evaluation or a folder that holds them.")
    return found
