"""Telling the user how far a run has come."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

_HEARTBEAT_SECONDS = 10
_LOGGER = logging.getLogger("pipeline")


class Progress:
    """Plain log lines: one as each step ends, and one now and then while it lasts."""

    def __init__(self, log: Callable[[str], None] = _LOGGER.info) -> None:
        self._log = log

    def note(self, text: str) -> None:
        self._log(text)

    @contextlib.contextmanager
    def step(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Yields the function to call as each of `total` pieces of work ends."""
        started = reported = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, reported
            done += 1
            if time.monotonic() - reported > _HEARTBEAT_SECONDS:
                reported = time.monotonic()
                self._log(f"{label}: {done} of {total}")

        yield advance
        self._log(f"{label}: done in {time.monotonic() - started:.2f} s")


class Silence(Progress):
    def step(self, label: str, total: int) -> Any:
        return contextlib.nullcontext(lambda: None)


class ProgressBar(Progress):
    """For a terminal. The bar clears itself, leaving the closing summary alone on the screen."""

    @contextlib.contextmanager
    def step(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        import rich.console
        import rich.progress

        with rich.progress.Progress(
            console=rich.console.Console(stderr=True), transient=True
        ) as bar:
            task = bar.add_task(label, total=total)
            yield lambda: bar.advance(task)
