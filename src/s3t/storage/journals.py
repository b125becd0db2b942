"""JSON Lines files that grow a line at a time, and survive a kill."""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from s3t.storage.files import Json, write_text
from s3t.storage.text import parse_json_lines


def read_journal(path: Path, most: int | None = None) -> list[Json]:
    """Read the lines that `append_line` finished. A kill can leave half a line at the end."""
    data = path.read_bytes() if path.exists() else b""
    finished = data[: data.rfind(b"\n") + 1]
    rows = parse_json_lines(finished.decode(errors="replace"), path)
    return [row for _, row in islice(rows, most)]


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    """Add one JSON line to a journal, which `read_journal` reads."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def write_lines(path: Path, rows: list[Json]) -> None:
    """Write a whole JSON Lines file, atomically."""
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
