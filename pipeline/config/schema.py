"""The config's keys, and the checks between them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pipeline.config.values import (
    AnyCase,
    Count,
    ExplainedError,
    LocalPath,
    Name,
    Names,
    Number,
    kilometres,
    listed,
    pairs,
    scheduler_address,
    sizes,
    suggest,
)

RULE_NAMES = ("auto", "silverman", "normal", "scott")
MAX_GRID_COLUMNS = 3

# The output tables' own columns, which no coordinate or group key may be named like.
VALUE_COLUMNS = ("density", "intensity")
SUMMARY_COLUMNS = (
    *("column", "rows", "effective_rows", "bandwidth", "bandwidth_from", "mass_in_grid"),
    *("mean", "std", "min", "q1", "median", "q3", "max", "iqr", "skewness", "outliers", "modes"),
)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """A key left empty counts as not given."""
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                homes = [name for name, kind in _SECTIONS.items() if key in kind.model_fields]
                hint = (
                    f"It belongs under {homes[0]!r}."
                    if homes
                    else suggest(key, list(cls.model_fields))
                )
                raise ExplainedError(f"unknown key {key!r}. {hint}")
        return {key: value for key, value in data.items() if value is not None}


class Input(_Section):
    path: Annotated[list[LocalPath], BeforeValidator(listed), Field(min_length=1)]
    columns: Names | None = None
    lon: Name | None = None
    lat: Name | None = None
    weight: Name | None = None
    weight_kind: Annotated[Literal["importance", "count"], AnyCase] = "importance"
    group_by: Names = []
    on_invalid: Annotated[Literal["error", "drop"], AnyCase] = "error"

    @property
    def sphere(self) -> bool:
        return self.lon is not None

    @property
    def coordinates(self) -> list[str]:
        return [self.lon, self.lat] if self.lon and self.lat else self.columns or []

    @model_validator(mode="after")
    def _one_space(self) -> Self:
        if (self.lon is None) != (self.lat is None) or self.sphere == bool(self.columns):
            raise ExplainedError("give either `columns`, or both `lon` and `lat`")
        used = self.coordinates + self.group_by
        if twice := [name for name in used if used.count(name) > 1]:
            raise ExplainedError(f"column {twice[0]!r} is named twice")
        if len(self.coordinates) > MAX_GRID_COLUMNS:
            raise ExplainedError(
                f"a grid has at most {MAX_GRID_COLUMNS} columns, not {len(self.coordinates)}"
            )
        return self


class Estimate(_Section):
    method: Annotated[Literal["kde"], AnyCase] = "kde"
    kernel: Annotated[Literal["gaussian"], AnyCase] = "gaussian"
    bandwidth: Annotated[str | list[float], BeforeValidator(lambda v: sizes(v, RULE_NAMES))] = (
        "auto"
    )
    adjust: Annotated[Number, Field(ge=1e-6, le=1e6)] = 1.0
    quantity: Annotated[Literal["density", "intensity"], AnyCase] = "density"
    tolerance: Annotated[Number, Field(ge=1e-8, le=1e-2)] = 1e-4


class GridOptions(_Section):
    bounds: Annotated[list[tuple[Number, Number]], BeforeValidator(pairs)] | None = None
    size: Annotated[list[Count], BeforeValidator(listed)] | None = None
    cell: Annotated[str | list[float], BeforeValidator(lambda v: sizes(v, ()))] | None = None
    value: Annotated[Literal["auto", "center", "mean"], AnyCase] = "auto"


class Output(_Section):
    path: LocalPath
    formats: Annotated[
        list[Annotated[Literal["parquet", "png"], AnyCase]],
        BeforeValidator(listed),
        Field(min_length=1),
    ] = ["parquet", "png"]
    statistics: bool = False
    rename: dict[Name, Name] = {}


class Cluster(_Section):
    address: Annotated[Name, AfterValidator(scheduler_address)] | None = None
    workers: Annotated[Count, Field(le=1024)] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    timeout: Annotated[Number, Field(gt=0)] = 60.0

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.address and (self.workers or self.threads):
            raise ExplainedError(
                "`address` joins a running cluster; leave out `workers` and `threads`"
            )
        return self


class Config(_Section):
    input: Input
    estimate: Estimate = Field(default_factory=Estimate)
    grid: GridOptions = Field(default_factory=GridOptions)
    output: Output
    cluster: Cluster = Field(default_factory=Cluster)

    @property
    def axis_names(self) -> list[str]:
        """The coordinates, as the output tables name them."""
        if self.input.sphere:
            return ["lon", "lat"]
        return [self.output.rename.get(name, name) for name in self.input.coordinates]

    @property
    def key_names(self) -> list[str]:
        """The group keys, as the output tables name them."""
        return [self.output.rename.get(name, name) for name in self.input.group_by]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_bandwidth(self.estimate.bandwidth, self.input)
        _check_grid(self.grid, self.input)
        self._check_names()
        return self

    def _check_names(self) -> None:
        renamable = (self.input.columns or []) + self.input.group_by
        if strangers := [name for name in self.output.rename if name not in renamable]:
            raise ExplainedError(
                f"output.rename: {strangers[0]!r} is not in input.columns or input.group_by"
            )
        taken = set(VALUE_COLUMNS)
        sources = self.input.coordinates + self.input.group_by
        for source, name in zip(sources, self.axis_names + self.key_names, strict=True):
            if name in taken or (source in self.input.group_by and name in SUMMARY_COLUMNS):
                raise ExplainedError(
                    f"column {source!r} would collide with the output's column {name!r}. Publish "
                    f"it under another name, with output.rename: {{{source}: {source}_}}"
                )
            taken.add(name)


_SECTIONS: dict[str, type[_Section]] = {
    "input": Input,
    "estimate": Estimate,
    "grid": GridOptions,
    "output": Output,
    "cluster": Cluster,
}


def _check_per_axis(key: str, value: object, source: Input) -> None:
    axes = len(source.coordinates)
    if isinstance(value, list) and len(value) not in (1, axes):
        raise ExplainedError(
            f"{key} has {len(value)} values for {axes} column(s); give one, or one for each"
        )
    if isinstance(value, str) and kilometres(value) and not source.sphere:
        raise ExplainedError(
            f"{key}: {value!r} is a length, which needs input.lon and input.lat. For "
            "input.columns, give a number in the columns' own units"
        )


def _check_bandwidth(bandwidth: str | list[float], source: Input) -> None:
    if source.sphere and not isinstance(bandwidth, str):
        raise ExplainedError(
            "estimate.bandwidth: on the sphere a bare number has no unit. Write it as a length, "
            'such as "50km" or "300m"'
        )
    _check_per_axis("estimate.bandwidth", bandwidth, source)


def _check_grid(grid: GridOptions, source: Input) -> None:
    if grid.size and grid.cell:
        raise ExplainedError("give grid.size or grid.cell, not both")
    _check_per_axis("grid.size", grid.size, source)
    _check_per_axis("grid.cell", grid.cell, source)
    if grid.bounds is None:
        return
    if len(grid.bounds) != len(source.coordinates):
        raise ExplainedError(
            f"grid.bounds needs one [low, high] pair for each of: {', '.join(source.coordinates)}"
        )
    for low, high in grid.bounds[source.sphere :]:
        if not 0 < high - low < 1e300:
            raise ExplainedError(f"grid.bounds: [{low:g}, {high:g}] must run from low to high")
    if source.sphere:
        (west, east), (south, north) = grid.bounds
        if south < -90 or north > 90:
            raise ExplainedError(
                f"grid.bounds: latitudes [{south:g}, {north:g}] are outside [-90, 90]. The order "
                "is [[west, east], [south, north]]"
            )
        span = east - west if east > west else east - west + 360
        if min(west, east) < -180 or max(west, east) > 360 or west == east or not 0 < span <= 360:
            raise ExplainedError(
                f"grid.bounds: longitudes [{west:g}, {east:g}] must lie in [-180, 360], and span "
                "more than 0 and at most 360 degrees"
            )
