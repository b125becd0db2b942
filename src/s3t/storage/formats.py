"""The base of every stored format. A file is read through its schema, so damage gets a message that names it.

Each package defines the formats that it writes. A schema lists only what some reader relies on.
Other keys are kept as they are.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from s3t.messages import S3TError
from s3t.storage.files import Json
from s3t.storage.text import check_version, read_journal, read_json

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]


class Stored(BaseModel):
    """Readers get plain dictionaries back, so that nothing that a file holds is lost on its way through."""

    model_config = ConfigDict(
        strict=True, extra="allow", allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )
    version: ClassVar[int] = 0
    """The newest `format_version` that can be read, and the one that is written. 0 if the format has none."""
    remedy: ClassVar[str] = "Restore the file from a copy."

    @classmethod
    def check(cls, value: Any, source: object) -> Json:
        """Return `value` itself if it has this shape, and otherwise raise an error that names `source`."""
        if not isinstance(value, dict):
            raise S3TError(f"{source} is damaged: it must hold an object with named fields. {cls.remedy}")
        if cls.version:
            check_version(value, cls.version, source)
        try:
            cls.model_validate(value)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = ".".join(map(str, error["loc"])) or "this line"
            fault = "is missing" if error["type"] == "missing" else f"can't be {error['input']!r:.60}"
            raise S3TError(f"{source} is damaged: '{key}' {fault}. {cls.remedy}") from None
        return value

    @classmethod
    def read(cls, path: Path) -> Json:
        return cls.check(read_json(path), path)

    @classmethod
    def read_journal(cls, path: Path, most: int | None = None) -> list[Json]:
        """Read the finished lines of a JSON Lines file, or the first so many. A file that doesn't exist has none."""
        return [cls.check(line, f"{path}, line {number}") for number, line in enumerate(read_journal(path, most), 1)]
