"""Output folders: each belongs to one kind of command, one set of settings and one job at a time."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from s3t.errors import S3TError, listing
from s3t.storage.files import PARTIAL, Json, remove, write_json
from s3t.storage.formats import Marker
from s3t.storage.locking import locked

FORMAT_VERSION = 1
MARKER = ".s3t.json"
LOCK = ".s3t.lock"
WAIT_SECONDS = 300


def cache_dir() -> Path:
    """`S3T_CACHE_DIR`, or `s3t` in the system's place for caches."""
    if chosen := os.environ.get("S3T_CACHE_DIR"):
        return Path(chosen).expanduser()
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "s3t"


def marker(folder: Path) -> Json:
    """What s3t noted about a folder; empty if the folder isn't one of its own."""
    if not (folder / MARKER).is_file():
        return {}
    return Marker.read(folder / MARKER)


def kind_of(folder: Path) -> str | None:
    """Such as `run` or `evaluation`. None for a folder that s3t didn't write."""
    return marker(folder).get("kind")


def check_output_folder(folder: Path, kind: str) -> None:
    """Refuse a folder unless it is new, empty, or left by the same kind of command."""
    parent = next(each for each in folder.absolute().parents if each.exists()) if not folder.exists() else None
    if parent and not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise S3TError(f"{folder} can't be made: {parent} is a file or read-only. Check the path and its permissions.")
    if folder.exists() and not folder.is_dir():
        raise S3TError(f"{folder} is a file. Name a new or empty folder.")
    if folder.is_dir() and kind_of(folder) != kind:
        visible = (path for path in folder.iterdir() if not path.name.startswith((PARTIAL, LOCK, ".DS_Store")))
        if any(visible):
            raise S3TError(f"{folder} is not empty and is not an s3t {kind} folder. Name a new or empty folder.")


@contextmanager
def lock_folder(folder: Path, kind: str, *, wait: bool = False) -> Iterator[Path]:
    """Hold `folder` for writing. It must be new, empty, or left by the same kind of command.

    If another job holds it, this is refused, unless it may `wait` a few minutes. Then other jobs may be
    at work in its subfolders.
    """
    check_output_folder(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / LOCK, WAIT_SECONDS if wait else 0))
        except Timeout:
            raise S3TError(f"Another job is writing to {folder}. Wait for it, or name another folder.") from None
        for leftover in [*folder.glob(f"{PARTIAL}*"), *(() if wait else folder.glob(f"*/{PARTIAL}*"))]:
            if leftover.parent == folder or kind_of(leftover.parent) is None:
                remove(leftover)
        if kind_of(folder) is None:
            write_json(folder / MARKER, {"format_version": FORMAT_VERSION, "kind": kind})
        yield folder


def pin(
    folder: Path, settings: Mapping[str, Any], *, defaults: Mapping[str, Any] | None = None, started: bool = True
) -> Json:
    """Note the settings behind a folder's contents, and return all that are noted. Once work has `started`, they stay.

    A setting that the folder predates counts as its value in `defaults`, so a new setting's default must keep
    the old behaviour.
    """
    pinned = check_pinned(folder, settings, defaults=defaults, started=started)
    write_json(folder / MARKER, marker(folder) | {"settings": pinned})
    return pinned


def check_pinned(
    folder: Path, settings: Mapping[str, Any], *, defaults: Mapping[str, Any] | None = None, started: bool = True
) -> Json:
    """Refuse what `pin` would refuse, and return what it would note, without writing anything."""
    pinned: Json = marker(folder).get("settings", {}) if started else {}
    settings, defaults = json.loads(json.dumps([settings, defaults or {}]))
    before = _over(defaults, pinned) if pinned else {}
    shared = [key for key in settings if key in before]
    if changes := differences({key: before[key] for key in shared}, {key: settings[key] for key in shared}):
        raise S3TError(
            f"{folder} was made with other settings. Use the same ones, or another folder.{listing(changes)}"
        )
    return pinned | {key: value for key, value in settings.items() if key not in shared}


def _over(defaults: Json, values: Json) -> Json:
    nested = (key for key in values if isinstance(values[key], dict) and isinstance(defaults.get(key), dict))
    return defaults | values | {key: _over(defaults[key], values[key]) for key in nested}


def differences(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A line for each value that differs, by its dotted key."""
    changes = []
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            changes += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            changes.append(
                f"{prefix}{key}: was {'absent' if old is None else old}, now {'absent' if new is None else new}"
            )
    return changes
