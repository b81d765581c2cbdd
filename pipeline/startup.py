"""Spare a new process the work that a job does not need."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextlib.contextmanager
def quick_start() -> Iterator[None]:
    """Hold back the garbage collector and Arrow's import of pandas, and restore both afterwards.

    Searching the libraries' new objects for cycles outlasts a small job, and so does loading
    pandas, which Arrow does at its first conversion if pandas is installed.
    """
    with contextlib.ExitStack() as afterwards:
        if 0 < (threshold := gc.get_threshold()[0]) < _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            afterwards.callback(gc.set_threshold, threshold)
        if "pandas" not in sys.modules:
            import pyarrow as pa

            sys.meta_path.insert(0, finder := _WithoutPandas())
            try:
                pa.array([])  # Arrow looks for pandas once, and remembers the answer.
            finally:
                sys.meta_path.remove(finder)
            afterwards.callback(pa.lib._pandas_api.__init__)
        yield
