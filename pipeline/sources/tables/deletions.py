"""Read which rows of a file are deleted, on the worker that reads the file."""

import base64
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.storage import Place

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_B85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
_MAGIC = bytes.fromhex("d1d33964")  # Of a portable 64-bit Roaring bitmap, in both formats.
_FILES_AT_A_TIME = 16


def from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(str.maketrans(_Z85, _B85)))


class Deletions(ABC):
    """Deletions are named by where they are stored, and read when they are first needed."""

    @property
    def identity(self) -> str:
        return repr(self)

    def among(self, first_row: int, rows: int) -> Ints:
        positions = _positions_of(self)
        first, stop = positions.searchsorted([first_row, first_row + rows])
        return positions[first:stop] - first_row

    @abstractmethod
    def positions(self) -> Ints:
        """Return all the deleted rows, in ascending order."""


@lru_cache(_FILES_AT_A_TIME)
def _positions_of(deletions: Deletions) -> Ints:
    return deletions.positions()


def _bitmap(content: bytes, origin: object) -> Ints:
    from pyroaring import BitMap64

    try:
        if content.startswith(_MAGIC):
            return np.asarray(BitMap64.deserialize(content[len(_MAGIC) :]).to_array()).astype(
                np.int64
            )
    except ValueError:
        pass
    raise DataError(f"The deletion vector in {origin} is damaged, or of a kind that is not known.")


@dataclass(frozen=True)
class StoredVector(Deletions):
    """This deletion vector lies in a file, between its length and its checksum."""

    place: Place
    offset: int
    size: int

    def positions(self) -> Ints:
        with self.place.failing_as(DataError, "read the deletion vector"):
            stored = self.place.read(self.offset + 4, self.size + 4)
        is_sound = zlib.crc32(stored[:-4]).to_bytes(4) == stored[self.size :]
        return _bitmap(stored[:-4] if is_sound else b"", self.place)


@dataclass(frozen=True)
class InlineVector(Deletions):
    """This deletion vector lies in a Delta table's log."""

    text: str
    size: int

    def positions(self) -> Ints:
        return _bitmap(from_z85(self.text)[: self.size], "the table's log")


@dataclass(frozen=True)
class DeleteFiles(Deletions):
    """These are Iceberg's files of position deletes, or its Puffin files, that may name a file."""

    places: tuple[tuple[Place, bool], ...]  # Each with whether it is a Puffin file.
    data_file: str  # As the table spells it.

    def positions(self) -> Ints:
        listed = (_deletes_by_file(*place).get(self.data_file) for place in self.places)
        parts = [rows for rows in listed if rows is not None]
        return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


@lru_cache(_FILES_AT_A_TIME)
def _deletes_by_file(place: Place, is_puffin: bool) -> dict[str, Ints]:
    with place.failing_as(DataError, "read the deletes in"):
        content = place.read()
    try:
        return _puffin_vectors(content, place) if is_puffin else _position_deletes(content)
    except (ValueError, KeyError, OSError) as error:
        raise DataError(f"The deletes in {place} are damaged: {error}") from None


def _puffin_vectors(content: bytes, place: Place) -> dict[str, Ints]:
    from pyiceberg.table.puffin import PuffinFile

    file = PuffinFile(content)
    return {
        blob.properties["referenced-data-file"]: _bitmap(file.get_blob_payload(blob)[4:-4], place)
        for blob in file.footer.blobs
    }


def _position_deletes(content: bytes) -> dict[str, Ints]:
    with pq.ParquetFile(pa.py_buffer(content), read_dictionary=["file_path"]) as file:
        table = file.read(["file_path", "pos"], use_threads=False).unify_dictionaries()
    paths = table["file_path"].combine_chunks()
    numbers = paths.indices.to_numpy()
    ends = np.bincount(numbers, minlength=len(paths.dictionary)).cumsum()
    by_file = np.split(table["pos"].to_numpy()[numbers.argsort(kind="stable")], ends[:-1])
    return dict(zip(paths.dictionary.to_pylist(), by_file, strict=False))
