"""What several commands share: options, checks of their arguments, and printing.

Looking up a function such as `s3t.train` imports torch, which takes seconds. So a command first builds its settings
and calls the `check_` functions here, which report common mistakes without torch.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from s3t.messages import S3TError, printable

if TYPE_CHECKING:
    from s3t.settings import ModelSettings

CLIPS_HELP = "Read the videos in this folder and its subfolders, or those that a list file names."
RESUMABLE_HELP = "Write the results here. The same command resumes unfinished work."
COLUMN_HELP = (
    "Give a table's column NAME a role: video, question, answer, choices, start, end, duration, window, fps, task or"
    " group. You can repeat this option."
)

Out = Annotated[Path, Option(metavar="DIR", help=RESUMABLE_HELP)]
Clips = Annotated[str, Option("--clips", metavar="CLIPS", help=CLIPS_HELP)]
OptionalClips = Annotated[str | None, Option("--clips", metavar="CLIPS", help=CLIPS_HELP)]
ModelName = Annotated[str, Option(metavar="M", help="Load the model from this Hugging Face id or folder.")]
ModelOrBase = Annotated[
    str | None, Option(metavar="M", help="Load this Hugging Face id or folder. The default is the adapter's base.")
]
AdapterName = Annotated[str | None, Option(metavar="A", help="Apply this adapter: a PEFT folder, a run or RUN@STEP.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. You can repeat this.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run the Python code that comes with the model.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Frames = Annotated[int | None, Option(help="Show this many frames. The default is the adapter's own number, or 64.")]
Fps = Annotated[float | None, Option(help="Read folders of frames at this many frames per second.")]
Window = Annotated[float | None, Option(help="Cut recordings into clips of this many seconds.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="List the unusable clips, and continue without them.")]
SkipMissing = Annotated[bool, Option("--skip-missing", help="Skip broken rows, and rows that lack a video or reply.")]
Column = Annotated[list[str] | None, Option("--column", metavar="ROLE=NAME", help=COLUMN_HELP)]
Videos = Annotated[Path | None, Option(metavar="DIR", help="Look for the videos here, not beside the question file.")]
Subject = Annotated[str | None, Option(help='Make the probe question ask about these objects, such as "cups".')]


def check_paths(*paths: str | Path | None) -> None:
    for path in paths:
        if path is not None and not Path(path).exists():
            raise S3TError(f"{path} doesn't exist. Check the path.")


def check_model(model: str | None) -> None:
    """Refuse a missing folder. A name that begins as a path does can't be a hub id, so no request is made."""
    if model and model.startswith(("/", ".", "~")) and not Path(model).expanduser().exists():
        from s3t.storage.hub import model_folder

        model_folder(model)


def check_recipe(recipe: str, model: str | None, settings: Mapping[str, Any]) -> None:
    """Check the recipe's name, and that the recipe, the settings or `--model` name a model."""
    from s3t.method.recipes import load_recipe
    from s3t.settings import ModelSettings

    check_model(model)
    ModelSettings.among(load_recipe(recipe).settings, settings, {} if model is None else {"model": model})


def check_adapters(*adapters: str | None) -> None:
    from s3t.adapters.paths import find_adapter

    for adapter in filter(None, adapters):
        find_adapter(adapter)


def settings_from(assignments: list[str] | None, column: list[str] | None = None, /, **flags: object) -> dict[str, Any]:
    """Merge the `--set` values with `--column` and the other flags that were given. A flag wins."""
    from s3t.schema import parse_assignments

    flags["columns"] = columns_from(column) or None
    given = {key: value for key, value in flags.items() if value is not None and value is not False}
    return parse_assignments(assignments or []) | given


def columns_from(assignments: list[str] | None) -> dict[str, list[str]]:
    """Parse the `--column` flags into the column names for each role."""
    columns: dict[str, list[str]] = {}
    for assignment in assignments or []:
        role, _, name = assignment.partition("=")
        if not name.strip():
            raise S3TError(f"--column needs ROLE=NAME, as in start=offset, and not '{assignment}'.")
        columns.setdefault(role.strip().lower(), []).append(name)
    return columns


def model_from(model: str | None, adapter: str | None, values: dict[str, Any]) -> "ModelSettings | None":
    """Build the settings of the named model, or else of the adapter's base.

    Without a name or any `values` this returns None, and the library finds the base when it loads the adapter.
    """
    from s3t.settings import ModelSettings

    check_adapters(adapter)
    check_model(model)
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
    """Call `model_from` for a command that needs one of `--model` and `--adapter`."""
    if model is None and adapter is None:
        raise S3TError("Name a model with --model, as a Hugging Face id or a folder.")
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
