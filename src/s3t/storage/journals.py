"""JSON Lines files that grow a line at a time, and survive a kill."""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from s3t.storage.files import Json, write_text
from s3t.storage.locking import check_lease
from s3t.storage.text import parse_json_lines


def read_journal(path: Path, most: int | None = None) -> list[Json]:
    """Read the lines that `append_line` finished. A kill can leave half a line at the end."""
    data = path.read_bytes() if path.exists() else b""
    finished = data[: data.rfind(b"\n") + 1]
    rows = parse_json_lines(finished.decode(errors="replace"), path)
    return [row for _, row in islice(rows, most)]


def append_line(path: Path, *rows: Mapping[str, Any]) -> None:
    """Add a JSON line for each row to a journal, which `read_journal` reads."""
    check_lease(path)
    with path.open("a", encoding="utf-8") as file:
        check_lease(path)  # a job that takes over after this and rewrites the journal leaves us the old file
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_lines(path: Path, rows: list[Json]) -> None:
    """Write a whole JSON Lines file, atomically."""
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
