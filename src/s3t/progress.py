"""Progress bars with the time remaining. The library is silent until `show` is called, as the command does."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.text import Text

from s3t.messages import log, printable

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=True)
SECONDS_BETWEEN_LINES = 20


def show(visible: bool = True) -> None:
    """Turn the bars and the messages on or off, for the whole process."""
    console.quiet = not visible


def show_with_messages() -> None:
    """Show bars and messages as the command does: only in a job's first process, and with other libraries quiet."""
    show(os.environ.get("RANK", "0") == "0")
    log.handlers = [_ConsoleHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class _ConsoleHandler(logging.Handler):
    """Each warning is printed once, since a study or `tune` reads the same settings many times."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if message in self._warned:
            return
        if record.levelno >= logging.WARNING:
            self._warned.add(message)
            console.print(f"Warning: {message}", style="yellow")
        else:
            console.print(message)


def with_progress(
    items: Iterable[T], label: str, total: int, done: int = 0, status: Callable[[], str] = lambda: ""
) -> Iterator[T]:
    """Yield `items` under a bar, or with a line now and then in a log. `done` of `total` were finished earlier.

    `status` is called after each item, and its text is shown with the bar.
    """
    if console.quiet or done >= total:
        yield from items
    elif console.is_terminal:
        columns = [TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()]
        times = [TimeElapsedColumn(), TextColumn("elapsed"), TimeRemainingColumn(), TextColumn("left")]
        with _Bar(*columns, *times, console=console, refresh_per_second=2, speed_estimate_period=600) as bar:
            task = bar.add_task(label, total=total, completed=done)
            for item in items:
                yield item
                bar.status = printable(status())
                bar.advance(task)
    else:
        yield from _in_lines(items, label, total, done, status)


class _Bar(Progress):
    status = ""

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        if self.status:
            yield Text(self.status, no_wrap=True, overflow="ellipsis")


def _in_lines(items: Iterable[T], label: str, total: int, done: int, status: Callable[[], str]) -> Iterator[T]:
    """Print a line of progress now and then, since a bar can't redraw itself in a log file."""
    start = printed = time.monotonic()
    for count, item in enumerate(items, done + 1):
        yield item
        now = time.monotonic()
        if now - printed > SECONDS_BETWEEN_LINES or count == total:
            seconds_per_item = (now - start) / (count - done)
            left = timedelta(seconds=round(seconds_per_item * max(0, total - count)))
            times = f"{timedelta(seconds=round(now - start))} elapsed, {left} left"
            console.print(f"{label}: {count}/{total}, {times}  {printable(status())}".rstrip())
            printed = now
