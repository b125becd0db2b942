"""What a study's stored table must hold."""

from s3t.storage.formats import Stored


class StudyTable(Stored):
    """A study's `table.json`."""

    version = 1
    remedy = "Delete it, and the same `s3t study` writes it again."

    title: str
    header: list[str]
    rows: list[list[str | int | float | None]]
    notes: list[str]
    runs: list[list[str]]
