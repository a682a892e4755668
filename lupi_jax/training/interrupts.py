"""Ctrl-C and SIGTERM, put off until the train loop has saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from lupi_jax.errors import Interrupted


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Yields a list that collects stop signals. A second signal stops the program at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise Interrupted(number)
        received.append(number)

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        raise Interrupted(received[0])
