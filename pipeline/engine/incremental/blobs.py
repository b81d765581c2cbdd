"""Store tables in the cache. A file is written once, under a new name, and checked when read."""

import secrets

import numpy as np

from pipeline.errors import PipelineError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.summary.cached.cache import Tables
from pipeline.storage import Place

Blob = str  # Its name, which ends with its checksum.


def _checksum(words: np.ndarray) -> str:
    """Return a checksum that only catches damage: a hash would dominate a small update's time."""
    return f"{int(words.sum()) ^ (int(np.bitwise_xor.reduce(words)) >> 1) ^ len(words):x}"


def save(cache: Place, tables: Tables) -> Blob:
    """Write a blob, in which a nearly constant field is one value and its exceptions."""
    arrays = [np.array([len(tables)], float)]
    for table in tables:
        arrays.append(np.array(table.shape))
        for field in table:
            usual = field[len(field) // 2 :][:1]
            (exceptions,) = (field != usual).nonzero()
            if len(exceptions) < len(field) // 4:  # Groups and weights are often nearly constant.
                arrays += [np.array([len(exceptions)]), usual, exceptions, field[exceptions]]
            else:
                arrays += [np.array([-1]), field]
    content = np.concatenate(arrays)
    name = f"{secrets.token_hex(5)}-{_checksum(content.view(np.uint64))}"
    with cache.failing_as(PipelineError, "write the cache in"):
        (cache / name).write(content.data.cast("B"))
    return name


def load(cache: Place, name: Blob) -> Tables | None:
    """Return a blob's tables, or None if it is missing or damaged."""
    with cache.failing_as(PipelineError, "read the cache in"):
        try:
            content = (cache / name).read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
    if len(content) % 8 or not name.endswith(f"-{_checksum(np.frombuffer(content, np.uint64))}"):
        return None
    rest = np.frombuffer(content)

    def take(count: int) -> Floats:
        nonlocal rest
        taken, rest = rest[:count], rest[count:]
        return taken

    tables = []
    for _ in range(int(take(1)[0])):
        tables.append(np.empty(take(2).astype(int)))
        for field in tables[-1]:
            exceptions = int(take(1)[0])
            field[:] = take(len(field) if exceptions < 0 else 1)
            indices = take(max(exceptions, 0)).astype(np.int64)
            field[indices] = take(len(indices))
    return tables
