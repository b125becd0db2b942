"""Output folders: each belongs to one kind of command, one set of settings and one job at a time."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from s3t.messages import S3TError, listing
from s3t.storage.files import PARTIAL, Json, remove, write_json
from s3t.storage.formats import Positive, Stored
from s3t.storage.locking import locked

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
    """Every output folder has this file, as `.s3t.json`."""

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
    """Read what s3t noted about a folder. That is nothing if the folder isn't one of its own."""
    return Marker.read(folder / MARKER) if (folder / MARKER).is_file() else {}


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
        leftovers = list(folder.glob(f"{PARTIAL}*"))  # which a killed job left half-written
        if not wait:  # a subfolder that is an output folder itself has its own lock
            leftovers += [path for path in folder.glob(f"*/{PARTIAL}*") if kind_of(path.parent) is None]
        for leftover in leftovers:
            remove(leftover)
        if kind_of(folder) is None:
            write_json(folder / MARKER, {"format_version": Marker.version, "kind": kind})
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
    now, usual = json.loads(json.dumps([settings, defaults or {}]))  # as they are stored, where tuples are lists
    shared = [key for key in now if key in pinned or key in usual] if pinned else []
    if changes := list(_differences(pinned, now, usual, shared)):
        raise S3TError(
            f"{folder} was made with other settings. Use the same ones, or another folder.{listing(changes)}"
        )
    return pinned | {key: value for key, value in now.items() if key not in shared}


def _differences(before: Json, now: Json, defaults: Json, keys: Iterable[str], prefix: str = "") -> Iterator[str]:
    """Yield a line for each value that differs, by its dotted key. One that `before` lacks counts as its default."""
    for key in keys:
        default = defaults.get(key)
        old, new = before.get(key, default), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            inner_defaults = default if isinstance(default, dict) else {}
            yield from _differences(old, new, inner_defaults, inner_defaults | old | new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key}: was {'absent' if old is None else old}, now {'absent' if new is None else new}"
