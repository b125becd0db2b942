"""Reading text and JSON as people save them."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from bytesense import from_bytes

from s3t.messages import S3TError, log
from s3t.storage.files import Json

MAX_TEXT_BYTES = 128 * 2**20
MAX_NESTING = 32
# These are what Windows and Excel write. Among all encodings, a short file is too often taken for a rare one.
ENCODINGS = ["utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "gb18030", "cp932"]


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a text file without any BOM, and with `\\n` line ends. An encoding that is only a guess gets a warning."""
    if not path.is_file():
        raise S3TError(f"{path} is {'not a file' if path.exists() else 'missing'}. Check the path.")
    size = path.stat().st_size
    if size > max_bytes:
        raise S3TError(f"{path} is {size / 2**20:.1f} MiB; the limit for this kind of file is {max_bytes >> 20} MiB.")
    data = path.read_bytes()
    encoding = from_bytes(data, cp_isolation=ENCODINGS, use_hints=False).encoding  # which decodes all of the data
    if encoding is None or "\0" in (text := data.decode(encoding)):
        raise S3TError(f"{path} is not a text file, or its encoding can't be told. Save it as UTF-8.")
    if not encoding.startswith("utf") and not text.isascii():
        _warn_of_encoding(path, encoding.replace("cp125", "Windows-125"))
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@cache
def _warn_of_encoding(path: Path, encoding: str) -> None:
    log.warning("%s is not UTF-8, and is read as %s. If its text comes out wrong, save it as UTF-8.", path, encoding)


def parse_json(text: str, source: object) -> Any:
    """Parse JSON, with errors that name `source`. Deep nesting is refused."""
    too_deep = f"{source} is nested more than {MAX_NESTING} levels deep. Flatten it."
    try:
        value = json.loads(text)
    except RecursionError:
        raise S3TError(too_deep) from None
    except ValueError as error:
        raise S3TError(f"{source} is not valid JSON: {error}.") from None
    level = [value] if text.count("{") + text.count("[") > MAX_NESTING else []  # the values at one depth
    depth = 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        if depth > MAX_NESTING:
            raise S3TError(too_deep)
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return value


def read_json(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    return parse_json(read_text(path, max_bytes), path)


def parse_json_lines(text: str, source: object) -> Iterator[tuple[int, Json]]:
    """Yield each line's object with the line's number."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            row = parse_json(line, f"{source}, line {number}")
            if not isinstance(row, dict):
                raise S3TError(f"{source}, line {number} must be a JSON object.")
            yield number, row


def read_journal(path: Path, most: int | None = None) -> list[Json]:
    """Read the lines that `append_line` finished. A kill can leave half a line at the end."""
    data = path.read_bytes() if path.exists() else b""
    finished = data[: data.rfind(b"\n") + 1]
    rows = parse_json_lines(finished.decode(errors="replace"), path)
    return [row for _, row in islice(rows, most)]


def check_version(stored: Mapping[str, Any], newest: int, source: object) -> None:
    """Refuse a format that is newer than this s3t."""
    version = stored.get("format_version")
    if type(version) is not int or version < 1:
        raise S3TError(f"{source} is damaged: its format_version can't be {version!r:.40}. Restore it from a copy.")
    if version > newest:
        raise S3TError(f"{source} has format version {version}; this s3t reads up to {newest}. Upgrade s3t.")
