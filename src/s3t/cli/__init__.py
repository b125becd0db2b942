"""The command: parse, call the library, print. Heavy imports wait inside the commands, so that help is instant."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import s3t
from s3t.cli import adapters, data, evaluation, inspection, studies, tracking, training
from s3t.messages import Interrupted, S3TError, command_flags

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS: dict[str, Callable[..., None]] = {  # in the order of `s3t --help`
    "track": tracking.track,
    "review": tracking.review,
    "tune": studies.tune,
    "predict": evaluation.predict,
    "demo": studies.demo,
    "generate": data.generate,
    "check": data.check,
    "doctor": training.doctor,
    "train": training.train,
    "recipes": training.recipes,
    "soup": adapters.soup,
    "export": adapters.export,
    "eval": evaluation.evaluate,
    "compare": evaluation.compare,
    "report": evaluation.report,
    "ask": inspection.ask,
    "diagnose": inspection.diagnose,
    "events": inspection.events,
    "study": studies.study,
    "fetch": studies.fetch,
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
    _: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Teach a video LLM to track state without labels, and find out whether it helped."""
    from s3t import progress

    progress.show_with_messages()
    group: Any = context.command
    token = command_flags.set(
        {flag for parameter in group.commands[context.invoked_subcommand].params for flag in parameter.opts}
    )
    context.call_on_close(lambda: command_flags.reset(token))


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit: with 2 for a user's mistake, and 128 plus the signal if it was stopped."""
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
