"""Read arrays and data frames as if they were a table of one partition."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import BATCH_ROWS, Points, batch_rows, read_only
from pipeline.sources.rows import RowCheck


class NotNumbersError(DataError, TypeError):
    """The objects are not numbers at all, so scikit-learn's tools expect a `TypeError`."""


def as_numbers(values: Any, what: str) -> Floats:
    """Convert anything array-like to float64, with missing and masked values as NaN."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if _holds_times(array):
            raise DataError(f"{what} holds dates or times. Convert them to numbers, such as days.")
        if array.dtype == object and type(values).__module__.startswith("pandas"):
            array = values.astype("Float64").to_numpy(np.float64, na_value=np.nan)
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
        problem = f"{'Complex' if array.dtype.kind == 'c' else array.dtype} data not supported"
    except DataError:
        raise
    except TypeError as error:
        raise NotNumbersError(f"{what} must hold real numbers: {error}") from None
    except (ValueError, OverflowError) as error:
        problem = str(error)
    raise DataError(f"{what} must hold real numbers, in rows of equal length: {problem}")


def _holds_times(array: np.ndarray) -> bool:
    """Return whether it holds times, which pandas would silently turn into nanoseconds."""
    first = array.flat[0] if array.dtype == object and array.size else None
    return array.dtype.kind in "mM" or isinstance(first, date | timedelta)


def as_columns(data: Any) -> dict[str, Floats]:
    """Return the named columns of a vector, a matrix, a mapping, a data frame or a table."""
    names = getattr(data, "column_names", None) or getattr(data, "columns", None)
    if isinstance(data, dict):
        names = data
    if names is not None:
        columns = {str(name): as_numbers(data[name], f"Column {name!r}") for name in names}
    elif (array := as_numbers(data, "The data")).ndim == 2:
        columns = {f"x{k}": column for k, column in enumerate(array.T)}
    else:
        columns = {str(getattr(data, "name", None) or "x"): array}
    if not columns:
        raise DataError("The data has no columns.")
    return columns


class _InMemory(ABC):
    @property
    @abstractmethod
    def rows(self) -> int: ...

    def split(self, rows_per_task: int) -> list[range]:
        return [range(self.rows)[k : k + rows_per_task] for k in range(0, self.rows, rows_per_task)]

    @property
    def pilot(self) -> None:
        """There is no pilot, since another scan decodes nothing."""
        return None

    def start_of(self, row_range: range) -> float:
        return row_range.start / self.rows


@dataclass(frozen=True)
class Arrays(_InMemory):
    """The arrays hold the coordinates, and then the weight if `check` expects one."""

    columns: tuple[Floats, ...]
    check: RowCheck

    def __post_init__(self) -> None:
        shapes = [column.shape for column in self.columns]
        if len(set(shapes)) > 1 or len(shapes[0]) != 1:
            pairs = zip(self.check.ranges, shapes, strict=True)
            listed = ", ".join(f"{column.name} has {shape}" for column, shape in pairs)
            raise DataError(
                f"Wrong shape: {listed}. Give the data as (rows,) or (rows, columns), and each "
                "single column or weight as (rows,)."
            )
        if not self.rows:
            raise DataError("The data has no rows.")

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    @property
    def group_rows(self) -> Ints:
        return np.array([self.rows])

    def read(self, row_range: range, dropped: Counter[str]) -> Iterator[Points]:
        rows = batch_rows(len(self.columns))
        for first in row_range[::rows]:
            batch = slice(first, min(first + rows, row_range.stop))
            columns = [read_only(column[batch]) for column in self.columns]
            usable = self.check.usable(columns, dropped, "The data", first)
            if usable is not None:
                columns = [read_only(column[usable]) for column in columns]
            yield self.check.points(columns, np.array([0, len(columns[0])]), first)


@dataclass(frozen=True)
class CheckedPoints(_InMemory):
    """These points are already checked, and sorted by group."""

    points: Points

    @property
    def rows(self) -> int:
        return int(self.points.starts[-1])

    @property
    def group_rows(self) -> Ints:
        return np.diff(self.points.starts)

    def read(self, row_range: range, dropped: Counter[str]) -> Iterator[Points]:
        for first in row_range[::BATCH_ROWS]:
            yield self.points.between(first, min(first + BATCH_ROWS, row_range.stop))
