"""Tell the user how far a run has come."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

_HEARTBEAT_SECONDS = 10
_LOGGER = logging.getLogger("pipeline")


class Progress:
    """Log a plain line as each step ends, and one now and then while it lasts."""

    def __init__(self, log: Callable[[str], None] = _LOGGER.info) -> None:
        self.log = log

    @contextlib.contextmanager
    def step(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Yield the function to call as each of `total` pieces of work ends."""
        started = reported = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, reported
            done += 1
            if time.monotonic() - reported > _HEARTBEAT_SECONDS:
                reported = time.monotonic()
                self.log(f"{label}: {done} of {total}")

        yield advance
        self.log(f"{label}: done in {time.monotonic() - started:.2f} s")


class Silence(Progress):
    def step(self, label: str, total: int) -> Any:
        return contextlib.nullcontext(lambda: None)


class ProgressBar(Progress):
    """Draw a bar in a terminal. It clears itself, so that only the closing summary remains."""

    @contextlib.contextmanager
    def step(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        import rich.console
        import rich.progress

        console = rich.console.Console(stderr=True)
        with rich.progress.Progress(console=console, transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
