"""Files on a disk or in an object store, behind one small interface."""

from collections.abc import Mapping
from typing import Any

from pipeline.storage.place import Entry, Place


def place_at(path: str, options: Mapping[str, Any] | None = None) -> Place:
    """`options` go to fsspec, if the path is a URL."""
    if "://" not in path:
        return Place(path)
    from pipeline.storage.remote import RemotePlace

    return RemotePlace(path.rstrip("/"), options or {})


__all__ = ["Entry", "Place", "place_at"]
