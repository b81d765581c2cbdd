"""Reach files on a disk or in an object store through one small interface."""

from collections.abc import Mapping
from typing import Any

from pipeline.storage.place import Entry, Place


def place_at(path: str, options: Mapping[str, Any] | None = None) -> Place:
    """Return the place at a path or a URL. For a URL, `options` go to fsspec."""
    if "://" not in path:
        return Place(path)
    from pipeline.storage.remote import RemotePlace

    return RemotePlace(path.rstrip("/"), options or {})


__all__ = ["Entry", "Place", "place_at"]
