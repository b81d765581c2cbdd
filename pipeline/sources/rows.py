"""Turn Arrow columns into numbers, and decide which rows count."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.config.estimate import Estimate
from pipeline.config.translation import space_for
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points, read_only
from pipeline.kde.spaces.region.polygon import Region

TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
OUTSIDE_REGION = "outside_region"
_LARGEST = sys.float_info.max
_SMALLEST = 5e-324
_DOMAINS: dict[str | None, tuple[float, str]] = {
    **dict.fromkeys(("log", "boxcox"), (_SMALLEST, "x > 0")),
    **dict.fromkeys(("sqrt", "square"), (0.0, "x >= 0")),
}


def is_numeric(kind: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
    return any(check(kind) for check in checks)


def as_floats(column: pa.Array) -> Floats:
    """Convert a column to floats, with NaN for null."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64(), safe=False)
    return read_only(column.to_numpy(zero_copy_only=False))


@jit()
def _count_within(values: Floats, low: float, high: float) -> int:
    count = 0
    for i in range(len(values)):
        count += (values[i] >= low) & (values[i] <= high)
    return count


@dataclass(frozen=True)
class _Range:
    name: str
    role: str
    low: float = -_LARGEST
    high: float = _LARGEST
    limit: str = ""  # What sets the range of a flat column.

    def as_numbers(self, column: pa.Array) -> Floats:
        """Convert a column. A float32 that is the nearest to a limit becomes that limit."""
        values = as_floats(column)
        if self.limit and column.type == pa.float32():
            for end in (self.low, self.high):
                if 1e-38 < abs(end) < 1e38:
                    values = read_only(np.where(values == float(np.float32(end)), end, values))
        return values

    def complaint(self, value: float) -> str:
        if np.isinf(value):
            return "is infinite."
        if self.role == "weight":
            return "is a negative weight."
        if self.role == "flat":
            return f"is outside {self.limit}."
        problem = f"is outside [{self.low:g}, {self.high:g}]."
        if self.role == "lat" and -180 <= value <= 360:
            return f"{problem} Are lon and lat swapped?"
        return (
            f"{problem} Is it in degrees? Projected coordinates go under input.columns, and scaled "
            f"ones under input.derive, as in {self.name} / 1e7."
        )


def _flat_range(name: str, transform: str | None, low: float, high: float) -> _Range:
    least, needs = _DOMAINS.get(transform, (-_LARGEST, ""))
    limits = [f"the domain of the {transform} transform ({needs})"] if needs else []
    if np.isfinite([low, high]).any():
        limits.append(f"estimate.support, [{low:g}, {high:g}]")
    return _Range(name, "flat", max(low, least), min(high, _LARGEST), " or ".join(limits))


class RowCheck:
    """Check that each row's coordinates, and then its weight if any, lie in their ranges."""

    def __init__(
        self,
        coordinates: Sequence[str],
        sphere: bool,
        weight: str | None,
        on_invalid: str,
        estimate: Estimate,
        region: Region | None = None,
    ) -> None:
        self.region = region
        self.drop_invalid, self.weighted = on_invalid == "drop", weight is not None
        axes = len(coordinates)
        self.space, self.periods = space_for(estimate, axes, sphere), estimate.periods(axes)
        domains = zip(estimate.transform_names(axes), estimate.limits(axes), strict=True)
        self.ranges = [
            _flat_range(name, transform, *limits)
            for name, (transform, limits) in zip(coordinates, domains, strict=True)
        ]
        if sphere:
            lon, lat = coordinates
            self.ranges = [_Range(lon, "lon", -180.0, 360.0), _Range(lat, "lat", -90.0, 90.0)]
        if weight:
            self.ranges.append(_Range(weight, "weight", _SMALLEST))

    def as_numbers(self, columns: Sequence[pa.Array]) -> list[Floats]:
        """Convert the last of the checked columns: all of them, unless a geometry comes first."""
        ranges = self.ranges[len(self.ranges) - len(columns) :]
        return [limits.as_numbers(column) for column, limits in zip(columns, ranges, strict=True)]

    def wrapped(self, columns: Sequence[Floats]) -> list[Floats]:
        """Return the columns, with the values of each circular one brought into its period."""
        folded = list(columns)
        for axis in (axis for axis, ends in enumerate(self.periods) if ends):
            folded[axis] = read_only(self.space.wrapped(axis, columns[axis]))
        return folded

    def points(self, columns: Sequence[Floats], starts: Ints, position: int) -> Points:
        columns = self.wrapped(columns)
        if self.weighted:
            return Points(tuple(columns[:-1]), columns[-1], starts, position)
        return Points(tuple(columns), None, starts, position)

    def in_domain(self, coordinates: Sequence[Floats]) -> Flags:
        pairs = zip(coordinates, self.ranges, strict=False)
        return np.all([(x >= limits.low) & (x <= limits.high) for x, limits in pairs], axis=0)

    def usable(
        self,
        columns: Sequence[Floats],
        dropped: Counter[str],
        path: str,
        first_row: int,
        among: Flags | None = None,
    ) -> Flags | None:
        """Return a mask of the rows to use, or None for all, and count the others in `dropped`.

        If `among` is given, only those rows are considered.
        """
        sound = self._sound(columns, dropped, path, first_row, among)
        if self.region is None or (inside := self.region.contains(*columns[:2])).all():
            return sound
        inside = inside if sound is None else inside & sound
        before = len(inside) if sound is None else np.count_nonzero(sound)
        dropped[OUTSIDE_REGION] += int(before - np.count_nonzero(inside))
        return inside

    def _sound(
        self,
        columns: Sequence[Floats],
        dropped: Counter[str],
        path: str,
        first_row: int,
        among: Flags | None,
    ) -> Flags | None:
        """Do what `usable` does, for rows that are null, out of range or weightless."""
        flawed = [
            (values, limits)
            for values, limits in zip(columns, self.ranges, strict=True)
            if _count_within(values, limits.low, limits.high) < len(values)
        ]
        if not flawed:
            return among
        weightless, null, invalid = np.zeros((3, len(columns[0])), bool)
        for values, limits in flawed:
            null |= np.isnan(values)
            invalid |= (values < limits.low) | (values > limits.high)
            if limits.role == "weight":
                weightless = values == 0
        if among is not None:
            weightless, null, invalid = weightless & among, null & among, invalid & among
        null &= ~weightless
        invalid &= ~(weightless | null)
        if not self.drop_invalid and invalid.any():
            row = int(invalid.argmax())
            in_row = ((values[row], limits) for values, limits in reversed(flawed))
            value, limits = next((x, r) for x, r in in_row if not r.low <= x <= r.high)
            raise DataError(
                f"{path}, row {first_row + row + 1:,}: {limits.name!r} = {value:.10g} "
                f"{limits.complaint(value)} To leave such rows out, set on_invalid: drop."
            )
        for reason, rows in (("null", null), ("invalid", invalid), ("zero_weight", weightless)):
            dropped[reason] += int(np.count_nonzero(rows))
        return np.asarray(~(weightless | null | invalid) & (True if among is None else among))
