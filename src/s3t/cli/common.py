"""Options that several commands share, and printing."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from s3t.cli import early
from s3t.messages import S3TError, printable

if TYPE_CHECKING:
    from s3t.settings import ModelSettings

Clips = Annotated[str, Argument(metavar="CLIPS", help="A folder, searched recursively, or a list file.")]
Model = Annotated[str, Option(metavar="M", help="A hub id or a folder.")]
ModelOrBase = Annotated[str | None, Option(metavar="M", help="A hub id or a folder. By default, the adapter's base.")]
AdapterOption = Annotated[str | None, Option(metavar="A", help="A PEFT folder, a run, or RUN@STEP.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the code that comes with the checkpoint.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Frames = Annotated[int | None, Option(help="How many the model is shown: 64, or an adapter's or export's own.")]
Fps = Annotated[float | None, Option(help="The rate of folders of frames.")]
Window = Annotated[float | None, Option(help="Cut recordings into clips of this many seconds.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="List unusable clips and go on without them.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Leave out broken rows, and videos that can't be used.")]
Questions = Annotated[Path, Option(metavar="FILE", help="A sheet, or StateGen's questions.json.")]
Column = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Take a table's column NAME as video, question, answer, choices, start, end, duration, window, fps,"
        " task or group. May be repeated.",
    ),
]
Videos = Annotated[Path | None, Option(metavar="FOLDER", help="Where the sheet's videos are. By default, beside it.")]
Subject = Annotated[str | None, Option(help='What the probe asks about, such as "cups".')]


def settings_from(assignments: list[str] | None, **flags: object) -> dict[str, Any]:
    """The `--set` values, and over them the flags that were given."""
    from s3t.schema import parse_assignments

    given = {key: value for key, value in flags.items() if value is not None and value is not False}
    return parse_assignments(assignments or []) | given


def columns_from(assignments: list[str] | None) -> dict[str, list[str]]:
    """The names that `--column` gives to each role."""
    columns: dict[str, list[str]] = {}
    for assignment in assignments or []:
        role, _, name = assignment.partition("=")
        if not name.strip():
            raise S3TError(f"--column needs ROLE=NAME, as in start=offset, and not '{assignment}'.")
        columns.setdefault(role.strip().lower(), []).append(name)
    return columns


def model_from(model: str | None, adapter: str | None, values: dict[str, Any]) -> "ModelSettings | None":
    """The named model or else the adapter's base, with these settings.

    None if there is nothing to say: the library then takes the adapter's base by itself, and loads the adapter once.
    """
    from s3t.settings import ModelSettings

    early.check_adapters(adapter)
    early.check_model(model)
    if model is not None:
        return ModelSettings.build(values, {"model": model})
    if not values:
        return None
    if adapter is None:
        raise S3TError(f"'{next(iter(values))}' is a model's setting, so it needs --model.")

    from s3t.adapters.loading import base_of, load_adapter

    base = base_of(load_adapter(adapter), None)
    return ModelSettings.build(base.model_dump(exclude_unset=True), values)


def required_model_from(model: str | None, adapter: str | None, values: dict[str, Any]) -> "ModelSettings | None":
    """`model_from`, for a command that needs one of `--model` and `--adapter`."""
    if model is None and adapter is None:
        raise S3TError("Name a model with --model: a hub id or a folder.")
    return model_from(model, adapter, values)


def say(*lines: object) -> None:
    """Print lines once, however many processes there are."""
    if os.environ.get("RANK", "0") == "0":
        for line in lines:
            print(printable(str(line)))


def say_json(value: object) -> None:
    say(json.dumps(value, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print plain columns: nothing is wrapped, cut or read as markup, and `grep` works."""
    from rich.cells import cell_len

    from s3t.reports.tables import shown

    rows = list(rows)
    numeric = [any(isinstance(row[column], int | float) for row in rows) for column in range(len(header))]
    texts = [[printable(shown(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = []
        for text, width, is_numeric in zip(row, widths, numeric, strict=True):
            padding = " " * (width - cell_len(text))  # `str.ljust` would miscount wide characters
            cells.append(padding + text if is_numeric else text + padding)
        say("  ".join(cells).rstrip())
