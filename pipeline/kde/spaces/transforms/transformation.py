"""A transformation holds every column's transform and limits together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.images import Images
from pipeline.kde.spaces.transforms.families import Transform

_ENDS = np.errstate(divide="ignore", over="ignore", invalid="ignore")  # Infinite, and meant so.
_ANY_GROUP = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Transformation:
    """Map the data's units to the kernel's. Arrays go by group first and by column last; those
    that are the same for all groups may have one entry in place of the groups."""

    columns: Sequence[Transform]
    support: Sequence[tuple[float, float]]  # In the data's units.
    periodic: Sequence[bool]  # Whether the support's ends meet, in place of being mirrors.
    groups: int

    def of(self, groups: Ints) -> "Transformation":
        """Return the transformation of the given groups only."""
        columns = [column.of(groups) for column in self.columns]
        return Transformation(columns, self.support, self.periodic, len(groups))

    @cached_property
    def transformed(self) -> bool:
        return any(transform.name for transform in self.columns)

    @cached_property
    def domain(self) -> Floats:
        """Return the least and the greatest value of each column, as two rows."""
        low, high = np.array(self.support).T
        return np.array([np.maximum(low, [column.least for column in self.columns]), high])

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """Return the domain in the kernel's units."""
        ends = self.forward(np.tile(self.domain, (self.groups, 1, 1)))
        # Rounding may have made an end finite, but too far away for any kernel to reach.
        unbounded = np.isinf(self.domain) & [column.least != 0 for column in self.columns]
        ends = np.where(unbounded | (np.abs(ends) > 1e99), [[-np.inf], [np.inf]], ends)
        return ends[:, 0], ends[:, 1]

    @_ENDS
    def __call__(self, points: Points) -> Points:
        if not self.transformed:
            return points
        group, pairs = self._groups_of(points), zip(self.columns, points.columns, strict=True)
        return points.with_columns([column.forward(x, group) for column, x in pairs])

    @_ENDS
    def log_jacobian(self, points: Points) -> Floats:
        group, pairs = self._groups_of(points), zip(self.columns, points.columns, strict=True)
        return np.sum([column.log_slope(x, group) for column, x in pairs], axis=0)

    def forward(self, x: Floats, groups: Ints | None = None) -> Floats:
        """`groups` names the groups along the first axis, if it does not have them all."""
        return self._by_column("forward", x, groups)

    def inverse(self, y: Floats, groups: Ints | None = None) -> Floats:
        """Return values in the data's units. Those beyond a limit are put on it."""
        shape = (-1, *[1] * (y.ndim - 2), y.shape[-1])
        low, high = (end[slice(None) if groups is None else groups] for end in self.limits)
        x = self._by_column("inverse", y.clip(low.reshape(shape), high.reshape(shape)), groups)
        return np.where(self.periodic, y, x.clip(*self.domain))

    @_ENDS
    def along(self, axis: int, x: Floats) -> tuple[Floats, Floats]:
        """Return transformed places on one axis, and the slope there. Outside the domain they lie
        on its edge, with a slope of 0."""
        transform, inside = self.columns[axis], x.clip(*self.domain[:, axis])
        group = np.arange(self.groups if transform.per_group else 1)[:, None]
        places = np.tile(inside, (len(group), 1))
        slopes = np.exp(transform.log_slope(places, group))
        # Kernels end short of a limit that they do not reflect at, however steep the slope there.
        places = transform.forward(places, group)
        return places, np.where((inside == x) & (np.abs(places) < 1e99), slopes, 0.0)

    def images(self, reach: Floats, far_rows_matter: bool) -> Images | None:
        """If `far_rows_matter`, an image counts while it is within reach of the row it mirrors."""
        low, high = self.limits
        if np.isinf(low).all() and np.isinf(high).all():
            return None
        with np.errstate(invalid="ignore"):
            reach = reach + (high - low) if far_rows_matter else reach
            return Images(low, high, reach, self.periodic)

    def describe(self) -> list[dict[str, Any] | None] | None:
        """Return each column's transform, with those of its parameters that all groups share."""
        described: list[dict[str, Any] | None] = [
            {"name": column.name}
            | {key: float(fits[0]) for key, fits in column.parameters().items() if len(fits) == 1}
            if column.name
            else None
            for column in self.columns
        ]
        return described if self.transformed else None

    def _groups_of(self, points: Points) -> Ints:
        per_group = any(column.per_group for column in self.columns)
        return points.per_row(np.arange(self.groups)) if per_group else _ANY_GROUP

    @_ENDS
    def _by_column(self, method: str, values: Floats, groups: Ints | None) -> Floats:
        group = np.arange(len(values)) if groups is None else groups
        group = group.reshape(-1, *[1] * (values.ndim - 2))
        columns = [
            getattr(column, method)(np.ascontiguousarray(values[..., axis]), group)
            for axis, column in enumerate(self.columns)
        ]
        return np.stack(columns, axis=-1)
