"""Tell the user how far a run has come."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_HEARTBEAT_SECONDS = 10
_LOGGER = logging.getLogger("pipeline")


@dataclass
class _Step:
    label: str
    total: int | None  # Pieces of work, if they are known.
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def advance(self) -> None:
        self.done += 1

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


class Progress:
    """Log a plain line as each step ends, and one now and then for as long as a stage lasts."""

    def __init__(self, log: Callable[[str], None] = _LOGGER.info) -> None:
        self.log = log
        self._steps: list[_Step] = []  # Those under way, with the innermost last.

    @contextlib.contextmanager
    def stage(self, label: str) -> Iterator[None]:
        """Report by the clock, so that even a single long task, or a wait, is not silent."""
        self._steps.append(_Step(label, None))
        ended = threading.Event()
        threading.Thread(target=self._report_until, args=[ended], daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            self._steps.pop()

    @contextlib.contextmanager
    def step(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Yield the function to call as each of `total` pieces of work ends."""
        with contextlib.nullcontext() if self._steps else self.stage(label):
            self._steps.append(step := _Step(label, total))
            try:
                yield step.advance
            finally:
                self._steps.pop()
        self.log(f"{label}: done in {step.seconds:.2f} s")

    def _report_until(self, ended: threading.Event) -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            for step in self._steps[-1:]:
                count = "under way" if step.total is None else f"{step.done} of {step.total}"
                self.log(f"{step.label}: {count}, after {step.seconds:.0f} s")


class Silence(Progress):
    def stage(self, label: str) -> Any:
        return contextlib.nullcontext()

    def step(self, label: str, total: int) -> Any:
        return contextlib.nullcontext(lambda: None)


class ProgressBar(Progress):
    """Draw bars in a terminal. They clear themselves, so that only the closing summary remains."""

    def __init__(self) -> None:
        import rich.console
        import rich.progress

        super().__init__()
        self._bars = rich.progress.Progress(
            console=rich.console.Console(stderr=True), transient=True
        )

    def stage(self, label: str) -> Any:
        return self.step(label, None)

    @contextlib.contextmanager
    def step(self, label: str, total: int | None) -> Iterator[Callable[[], None]]:
        with contextlib.nullcontext() if self._bars.tasks else self._bars:
            task = self._bars.add_task(label, total=total)
            try:
                yield lambda: self._bars.advance(task)
            finally:
                self._bars.remove_task(task)
