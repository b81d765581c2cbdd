"""Run tasks on threads that an interrupt does not have to wait for."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

_Work = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]
_this_thread = threading.local()


class Stopped(BaseException):
    """This ends a task whose pool is closing. Nobody is waiting for its result."""


def stop_if_abandoned() -> None:
    """Call this between batches of a long task, so that it ends soon after its job has."""
    if (closing := getattr(_this_thread, "closing", None)) and closing.is_set():
        raise Stopped


class ThreadPool:
    """The threads are daemons, which are left to end by themselves after an interrupt.

    A compiled loop cannot be interrupted, and `ThreadPoolExecutor` would wait for it even at exit.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: queue.SimpleQueue[_Work | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.closing = threading.Event()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((future, function, arguments))
        if len(self._threads) < self.size:
            thread = threading.Thread(target=self._serve, name="kde-pipeline", daemon=True)
            self._threads.append(thread)
            thread.start()
        return future

    def _serve(self) -> None:
        _this_thread.closing = self.closing
        while (work := self._queue.get()) and not self.closing.is_set():
            future, function, arguments = work
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
            del work, future, function, arguments  # An idle thread must not hold a task's state.

    def __enter__(self) -> Self:
        return self

    def abandon(self) -> None:
        """Have each thread end after its present task. Tasks that have not begun never will."""
        self.closing.set()
        for _thread in self._threads:
            self._queue.put(None)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.abandon()
        if kind is None or issubclass(kind, Exception):
            for thread in self._threads:
                thread.join()
