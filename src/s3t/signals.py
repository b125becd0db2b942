"""Letting work reach a point where it can be saved, after Ctrl-C or SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals(*, may_repeat: bool = False) -> Iterator[list[int]]:
    """Yield a list that collects SIGINT and SIGTERM, for the caller to act on when it can.

    A second Ctrl-C stops at once, unless a launcher `may_repeat` the first.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received and not may_repeat:
            raise KeyboardInterrupt
        received.append(number)

    may_set_handlers = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_set_handlers else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
