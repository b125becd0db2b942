"""Output folders: each belongs to one kind of command, one set of settings and one job at a time."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from s3t.messages import S3TError, listing
from s3t.storage.files import PARTIAL, Json, remove, write_json
from s3t.storage.formats import Positive, Stored
from s3t.storage.locking import locked

FORMAT_VERSION = 1
MARKER = ".s3t.json"
LOCK = ".s3t.lock"
WAIT_SECONDS = 300


class Pinned(Stored):
    """The part of a marker's settings that is read back, and not only compared."""

    videos: dict[str, str] = {}
    model: dict[str, Any] = {}
    frames: Positive = 1
    max_new_tokens: Positive = 1


class Marker(Stored):
    """`.s3t.json`, in every output folder."""

    version = 1
    kind: str
    settings: Pinned = Pinned()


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
    """The kind of an output folder, such as `run` or `evaluation`. None for one that s3t didn't write."""
    return marker(folder).get("kind")


def check_output_folder(folder: Path, kind: str) -> None:
    """Refuse a folder unless it is new, empty, or left by the same kind of command."""
    if not folder.exists():
        parent = next(each for each in folder.absolute().parents if each.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise S3TError(
                f"{folder} can't be made: {parent} is a file or read-only. Check the path and its permissions."
            )
    elif not folder.is_dir():
        raise S3TError(f"{folder} is a file. Name a new or empty folder.")
    elif kind_of(folder) != kind:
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
        _remove_leftovers(folder, in_subfolders=not wait)
        if kind_of(folder) is None:
            write_json(folder / MARKER, {"format_version": FORMAT_VERSION, "kind": kind})
        yield folder


def _remove_leftovers(folder: Path, *, in_subfolders: bool) -> None:
    """Delete what a killed job left half-written. A subfolder that is an output folder itself has its own lock."""
    leftovers = list(folder.glob(f"{PARTIAL}*"))
    if in_subfolders:
        leftovers += [path for path in folder.glob(f"*/{PARTIAL}*") if kind_of(path.parent) is None]
    for leftover in leftovers:
        remove(leftover)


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
    now = _as_stored(settings)
    before = _with_defaults(pinned, _as_stored(defaults or {})) if pinned else {}
    shared = [key for key in now if key in before]
    changes = differences({key: before[key] for key in shared}, {key: now[key] for key in shared})
    if changes:
        raise S3TError(
            f"{folder} was made with other settings. Use the same ones, or another folder.{listing(changes)}"
        )
    return pinned | {key: value for key, value in now.items() if key not in shared}


def _as_stored(values: Mapping[str, Any]) -> Json:
    """The values as they would be read back from JSON, where a tuple has become a list."""
    stored: Json = json.loads(json.dumps(values))
    return stored


def _with_defaults(values: Json, defaults: Json) -> Json:
    filled = defaults | values
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            filled[key] = _with_defaults(value, defaults[key])
    return filled


def differences(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A line for each value that differs, by its dotted key."""
    changes = []
    for key in {**before, **after}:
        old = before.get(key)
        new = after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            changes += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            was = "absent" if old is None else old
            now = "absent" if new is None else new
            changes.append(f"{prefix}{key}: was {was}, now {now}")
    return changes
