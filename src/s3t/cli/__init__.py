"""The command: parse, call the library, print. Heavy imports wait inside the commands, so that help is instant."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import s3t
from s3t.cli import data, evaluation, inspection, studies, tracking, training, tuning
from s3t.messages import Interrupted, S3TError, command_flags

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS: dict[str, Callable[..., None]] = {  # `s3t --help` keeps this order, in which the paper's workflow comes first
    "demo": tuning.demo,
    "doctor": training.doctor,
    "generate": data.generate,
    "check": data.check,
    "recipes": training.recipes,
    "train": training.train,
    "soup": training.soup,
    "eval": evaluation.evaluate,
    "compare": evaluation.compare,
    "report": evaluation.report,
    "study": studies.study,
    "fetch": studies.fetch,
    "track": tracking.track,
    "review": tracking.review,
    "tune": tuning.tune,
    "predict": evaluation.predict,
    "ask": inspection.ask,
    "export": training.export,
    "diagnose": inspection.diagnose,
    "events": inspection.events,
    "cache": data.cache,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(s3t.__version__)
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Teach a video LLM to track state over time without labels, and measure whether that helped.

    To run the paper's method (S3T, temporal self-distillation), use generate, train, eval and compare. The command
    study runs all four to reproduce one of the paper's tables.

    On your own footage, track finds the timeline of a state, and tune teaches it to a model.
    """
    from s3t import progress

    progress.show_with_messages()
    group: Any = context.command
    parameters = group.commands[context.invoked_subcommand].params
    token = command_flags.set({flag for parameter in parameters for flag in parameter.opts})
    context.call_on_close(lambda: command_flags.reset(token))


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit. The status is 2 for a user's mistake, and 128 plus the signal if it was stopped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has β, or every file name's letters
    try:
        app(arguments, prog_name="s3t")
    except Interrupted as stop:
        _exit(str(stop), 128 + stop.signal_number)
    except S3TError as error:
        _exit(f"Error: {error}", 2)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _exit(f"Error: {error.strerror or error}{where}. Check the path, its permissions and the free disk space.", 2)


def _exit(message: str, status: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(status)
