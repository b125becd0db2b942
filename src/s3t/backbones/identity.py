"""Hashes that tell whether two models are the same."""

import sys
import uuid
from collections.abc import Iterable
from pathlib import Path

import av
import PIL
import torch

from s3t.backbones.family import Family
from s3t.backbones.pixels import PatchGrid
from s3t.storage.cache import Cache
from s3t.storage.files import digest, file_digest
from s3t.storage.hub import SETTINGS_FILES, WEIGHT_FILES
from s3t.video.clip import READER_VERSION

LARGE_FILE = 10**8


def weights_digest(folder: Path) -> str:
    """Of the safetensors files. A large one's hash is kept in the cache until the file changes."""
    return _digest(folder, WEIGHT_FILES)


def settings_digest(folder: Path) -> str:
    """Of the config, tokenizer, processor and code."""
    return _digest(folder, SETTINGS_FILES)


def code_of(family: Family) -> str:
    """Of what turns a video into the model's inputs: the family's source, a user's own included, and the decoders."""
    classes: list[type] = [each for each in type(family).__mro__ if issubclass(each, Family)]
    classes += [PatchGrid, *([family.own_model] if family.own_model else [])]
    files = [Path(getattr(sys.modules.get(each.__module__), "__file__", None) or "") for each in classes]
    sources = [file_digest(file) if file.is_file() else uuid.uuid4().hex for file in files]  # typed in: never reused
    names = [each.__qualname__ for each in classes]
    return digest(names, family.settings.trust_remote_code, sources, av.__version__, PIL.__version__, READER_VERSION)


def _digest(folder: Path, patterns: Iterable[str]) -> str:
    files = sorted(path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith("."))
    return digest([(path.name, _content(path)) for path in files])


def _content(path: Path) -> str:
    stat = path.stat()
    if stat.st_size < LARGE_FILE:
        return file_digest(path)
    stamp = digest("file", path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    stored = Cache().remember(stamp, lambda: {"hash": torch.tensor(list(bytes.fromhex(file_digest(path))))})
    return bytes(stored["hash"].tolist()).hex()
