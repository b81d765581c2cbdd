"""Tables in the cache's files. A file is written once, under a new name, and checked when read."""

import secrets
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.kde.kept.facet import Tables
from pipeline.storage import Place

Blob = list[Any]  # Its name, its checksum, and each table's form: plain JSON.


def _checksum(words: np.ndarray) -> int:
    """It need only catch damage, and a hash would take longer than the rest of a small update."""
    return int(words.sum()) ^ (int(np.bitwise_xor.reduce(words)) >> 1)


def save(cache: Place, tables: Tables) -> Blob:
    """A field that is nearly always the same, as groups and weights often are, is stored as that
    value and its exceptions."""
    parts, forms = [np.empty(0)], []
    for table in tables:
        exceptions = []
        for field in table:
            (odd,) = (field != field[len(field) // 2 :][:1]).nonzero()
            short = len(odd) < len(field) // 4
            parts += [field[len(field) // 2 :][:1], odd, field[odd]] if short else [field]
            exceptions.append(len(odd) if short else -1)
        forms.append([table.shape[1], exceptions])
    name, content = secrets.token_hex(10), np.concatenate(parts)
    with cache.failing_as(PipelineError, "write the cache in"):
        (cache / name).write(content.data.cast("B") if len(content) else b"")
    return [name, _checksum(content.view(np.uint64)), forms]


def load(cache: Place, blob: Blob) -> Tables | None:
    """None if it is missing or damaged."""
    name, checksum, forms = blob
    size = sum(entries if odd < 0 else 1 + 2 * odd for entries, each in forms for odd in each)
    with cache.failing_as(PipelineError, "read the cache in"):
        try:
            content = (cache / name).read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
    if len(content) != 8 * size or _checksum(np.frombuffer(content, np.uint64)) != checksum:
        return None
    rest, tables = np.frombuffer(content), []
    for entries, exceptions in forms:
        tables.append(np.empty((len(exceptions), entries)))
        for field, odd in zip(tables[-1], exceptions, strict=True):
            if odd < 0:
                field[:], rest = rest[:entries], rest[entries:]
            else:
                field[:] = rest[0]
                field[rest[1 : 1 + odd].astype(np.int64)] = rest[1 + odd : 1 + 2 * odd]
                rest = rest[1 + 2 * odd :]
    return tables
