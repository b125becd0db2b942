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
from s3t.storage.hashes import digest, file_digest
from s3t.storage.hub import SETTINGS_FILES, WEIGHT_FILES
from s3t.video.clip import READER_VERSION

LARGE_FILE = 10**8  # bytes


def weights_digest(folder: Path) -> str:
    """A hash of a model's safetensors files."""
    return _files_digest(folder, WEIGHT_FILES)


def settings_digest(folder: Path) -> str:
    """A hash of a model's config, tokenizer, processor and code."""
    return _files_digest(folder, SETTINGS_FILES)


def code_of(family: Family) -> str:
    """A hash of the code that turns a video into the model's inputs: the family's source, and the decoders."""
    classes: list[type] = [each for each in type(family).__mro__ if issubclass(each, Family)]
    classes.append(PatchGrid)
    if family.own_model:
        classes.append(family.own_model)
    names = [each.__qualname__ for each in classes]
    sources = [_source_digest(each) for each in classes]
    return digest(names, family.settings.trust_remote_code, sources, av.__version__, PIL.__version__, READER_VERSION)


def _source_digest(cls: type) -> str:
    """A class that was typed into an interpreter has no file. It gets a random hash, so nothing cached is reused."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and Path(file).is_file():
        return file_digest(Path(file))
    return uuid.uuid4().hex


def _files_digest(folder: Path, patterns: Iterable[str]) -> str:
    files = sorted(path for pattern in patterns for path in folder.glob(pattern) if not path.name.startswith("."))
    return digest([(path.name, _remembered_digest(path)) for path in files])


def _remembered_digest(path: Path) -> str:
    """A large file's hash is kept in the cache until the file changes."""
    stat = path.stat()
    if stat.st_size < LARGE_FILE:
        return file_digest(path)
    stamp = digest("file", path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    stored = Cache().remember(stamp, lambda: {"hash": torch.tensor(list(bytes.fromhex(file_digest(path))))})
    return bytes(stored["hash"].tolist()).hex()
