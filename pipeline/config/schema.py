"""Define a job's keys, and the checks between them."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    field_serializer,
    model_validator,
)

from pipeline.config.checks import check_estimate, check_formats, one_entry
from pipeline.config.estimate import Estimate, GridOptions
from pipeline.config.formats import FORMATS
from pipeline.config.paths import PathOrUrl, StorageOptions, scheduler_address
from pipeline.config.section import Section
from pipeline.config.selection import Schedule
from pipeline.config.source import Input, Paths
from pipeline.config.values import (
    AnyCase,
    Count,
    ExplainedError,
    Name,
    Names,
    Number,
    listed,
    switch,
)
from pipeline.config.variables import Variables
from pipeline.errors import ConfigError

if TYPE_CHECKING:
    from pipeline.kde.spaces.region.polygon import Region

    FormatName = str
else:
    FormatName = Annotated[Literal[tuple(sorted(FORMATS))], AnyCase]

# The output tables' own columns, which no coordinate or group key may be named like.
VALUE_COLUMNS = ("density", "intensity")
SUMMARY_COLUMNS = (
    *("column", "rows", "effective_rows", "bandwidth", "bandwidth_from", "bandwidth_matrix"),
    *("mass_in_grid", "mean", "std", "min", "q1", "median", "q3", "max", "iqr", "skewness"),
    *("outliers", "modes"),
)


# With `input.each`, the outputs name a row's column under this key, and its coordinate thus.
EACH_KEY, EACH_AXIS = "column", "value"

Formats = Annotated[list[FormatName], BeforeValidator(listed), Field(min_length=1)]
Share = Annotated[Number, Field(ge=0, le=1)]
Level = Annotated[Number, Field(gt=0, lt=1)]
Levels = Annotated[list[Level], BeforeValidator(listed), Field(min_length=1, max_length=100)]


class Score(Section):
    """These keys ask for the log density at the input's rows, or at those under `path`."""

    path: Paths | None = None
    keep: Names = Field(default_factory=list)
    leave_one_out: bool = False

    @model_validator(mode="after")
    def _leaves_out_input_rows(self) -> Self:
        if self.path and self.leave_one_out:
            raise ExplainedError("leave_one_out is for the input's own rows; leave out `path`")
        return self


class Sample(Section):
    """These keys ask for random draws from the estimate."""

    rows: Count = 1000
    seed: Annotated[int, Field(ge=0)] = 0


class Zones(Section):
    """These keys ask for the mass in each polygon of a file, which its column `key` names."""

    path: PathOrUrl
    key: Name


class Output(Section):
    """These keys say what is written, and where."""

    path: PathOrUrl
    formats: Formats = Field(default_factory=lambda: ["parquet", "png"], validate_default=True)
    levels: Levels = Field(default_factory=lambda: [0.5, 0.95])
    h3_resolution: Annotated[int, Field(ge=0, le=15, strict=True)] = 6
    zones: Zones | None = None
    sparse: Annotated[bool | Literal["auto"], AnyCase] = "auto"
    statistics: bool = False
    quantiles: Annotated[list[Share], BeforeValidator(listed), Field(max_length=100)] = Field(
        default_factory=list
    )
    rename: dict[Name, Name] = Field(default_factory=dict)
    history: bool = False
    keep_runs: Count | None = None
    storage_options: StorageOptions = Field(default_factory=dict)


class Cluster(Section):
    """These keys say where the work runs."""

    address: Annotated[Name, AfterValidator(scheduler_address)] | None = None
    workers: Annotated[Count, Field(le=1024)] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    timeout: Annotated[Number, Field(gt=0)] = 60.0

    @property
    def distributed(self) -> bool:
        return bool(self.address or self.workers)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.address and (self.workers or self.threads):
            raise ExplainedError(
                "`address` joins a running cluster; leave out `workers` and `threads`"
            )
        return self


class Config(Section):
    """A config describes one job."""

    input: Input
    estimate: Estimate = Field(default_factory=Estimate)
    grid: Annotated[GridOptions | None, BeforeValidator(switch)] = Field(
        default_factory=GridOptions
    )
    score: Annotated[Score | None, BeforeValidator(switch)] = None
    sample: Annotated[Sample | None, BeforeValidator(switch)] = None
    output: Output
    incremental: bool = False
    cluster: Cluster = Field(default_factory=Cluster)
    schedule: Schedule | None = None
    _variables: Variables = PrivateAttr(default_factory=Variables)

    @field_serializer("grid", mode="wrap")
    def _no_grid_is_false(self, grid: GridOptions | None, serialise: Any) -> Any:
        return serialise(grid) if grid else False

    @property
    def axis_names(self) -> list[str]:
        """The output tables give the coordinates these names."""
        if self.input.sphere:
            return ["lon", "lat"]
        return self._renamed(self.input.coordinates)

    @property
    def key_names(self) -> list[str]:
        """The output tables give the group keys these names."""
        return self._renamed(self.input.group_by) + self._added_keys

    @property
    def zone_name(self) -> str:
        """The table of zones gives their key this name. A group key of that name keeps its own."""
        assert self.output.zones is not None
        (name,) = self._renamed([self.output.zones.key])
        return f"zone_{name}" if self.output.zones.key in self.input.group_by else name

    @property
    def is_map(self) -> bool:
        return self.input.sphere or bool(self.input.flat_crs)

    @property
    def _added_keys(self) -> list[str]:
        keys = ["period"] if self.input.time and self.input.time.bucket else []
        return [*keys, "adjust"] if self.estimate.adjust_is_list else keys

    def _renamed(self, names: Sequence[str]) -> list[str]:
        return [self.output.rename.get(name, name) for name in names]

    def by_column(self) -> dict[str, Self]:
        """Return the one-column job for each name under `input.each`."""
        names = self.input.each or []
        return {name: self._for_column(k, names) for k, name in enumerate(names)}

    def _for_column(self, k: int, names: Sequence[str]) -> Self:
        source = self.input.model_copy(update={"each": None, "columns": [names[k]]})
        source._is_one_of_each = True
        others = set(names) - {names[k]}
        rename = {old: new for old, new in self.output.rename.items() if old not in others}
        estimate = one_entry(self.estimate, "estimate", k, len(names))
        if adaptive := estimate.adaptive:
            adaptive = one_entry(adaptive, "estimate.adaptive", k, len(names))
        sections = {
            "input": source,
            "estimate": estimate.model_copy(update={"adaptive": adaptive}),
            "grid": self.grid and one_entry(self.grid, "grid", k, len(names)),
            "output": self.output.model_copy(update={"rename": rename}),
        }
        return self.model_copy(update=sections)

    def with_variables(self, variables: Variables) -> Self:
        self._variables = variables
        return self

    @property
    def variables(self) -> Variables:
        return self._variables

    def recorded(self, **options: Any) -> dict[str, Any]:
        """Return the config as it may be stored or shown, with no secret in it."""
        return dict(self._variables.as_written(self.model_dump(mode="json", **options)))

    def in_space(self, sphere: bool, crs: str | None) -> Self:
        """Return the config for a geometry whose space and CRS have been read from its files."""
        try:
            return self._in_space(sphere, crs)
        except ExplainedError as error:
            where = "on the sphere" if sphere else "in flat space"
            raise ConfigError(f"input.geometry is {where}, by its CRS. There, {error}.") from None

    def within(self, outline: "Region") -> Self:
        """Return the config with the outline that its `input.region` has been found to hold."""
        source = self.input.model_copy()
        source._outline = outline
        return self.model_copy(update={"input": source})

    def _in_space(self, sphere: bool, crs: str | None) -> Self:
        source = self.input.model_copy()
        source._space = sphere, crs
        return self.model_copy(update={"input": source})._check()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if each := self.input.each:
            for column in self.by_column().values():
                column._check()
            _check_table(each, self._renamed(each), [])
            _check_table(self.input.group_by, self._renamed(self.input.group_by), [EACH_AXIS])
            return self
        if self.input.geometry:  # Either space may do, until the files say which.
            with contextlib.suppress(ExplainedError):
                self._in_space(True, None)
                return self
            self._in_space(False, "some projection")
            return self
        return self._check()

    def _check(self) -> Self:
        source, axes = self.input, len(self.input.coordinates)
        others: dict[str, object] = {
            "crs": source.flat_crs,
            "score": self.score,
            "sample": self.sample,
        }
        others |= {"region": source.region, "zones": self.output.zones}
        others |= {"each": source.is_one_of_each, "zarr": "zarr" in self.output.formats}
        given = [key for key, value in others.items() if value]
        check_estimate(self.estimate, self.grid, axes, source.sphere, given)
        if not (
            self.grid
            or self.score
            or self.sample
            or self.output.statistics
            or self.output.quantiles
        ):
            raise ExplainedError(
                "with `grid: false` there is nothing to do; add `score` or `sample`"
            )
        check_formats(self.output.formats if self.grid else (), axes, self.is_map, self.estimate)
        self._check_names()
        if self.output.history:
            self._check_history()
        return self

    def _check_history(self) -> None:
        if not (self.input.time and self.input.time.bucket):
            raise ExplainedError("output.history keeps periods, so it needs input.time.bucket")
        if self.grid and "parquet" not in self.output.formats:
            raise ExplainedError("output.history needs parquet among output.formats")
        if self.grid and self.grid.size and not (self.grid.bounds or self.input.region):
            raise ExplainedError(
                "output.history keeps one size of cell, so grid.size needs grid.bounds. Or give "
                "grid.cell in its place"
            )
        if (
            self.grid
            and self.estimate.method == "histogram"
            and not (self.grid.cell or self.grid.size)
        ):
            raise ExplainedError("output.history keeps one size of bin, so give grid.cell")
        names = [*self.axis_names, *self.key_names]
        _check_table(names, names, ["run_id"])

    def _check_names(self) -> None:
        source, rename = self.input, self.output.rename
        keep = self.score.keep if self.score else []
        zone_key = [self.output.zones.key] if self.output.zones else []
        if unknown := set(rename) - {*(source.columns or ()), *source.group_by, *keep, *zone_key}:
            raise ExplainedError(
                f"output.rename: {min(unknown)!r} is not in input.columns, input.group_by or "
                "score.keep"
            )
        keys = self._renamed(source.group_by)
        values = [*(VALUE_COLUMNS if self.grid else ()), *self._added_keys]
        _check_table(source.coordinates + source.group_by, self.axis_names + keys, values)
        optional = [column for name in self.output.formats for column in FORMATS[name].mass_columns]
        if self.estimate.transform:
            optional += ["transform", "transform_parameters"]
        if self.estimate.bandwidth == "auto" and self.is_map:
            optional.append("bandwidth_stop")
        if self.output.quantiles:
            optional.append("quantiles")
        if self.estimate.adaptive:
            optional += ["pilot_bandwidth", "least_bandwidth", "greatest_bandwidth"]
        if self.estimate.bandwidth == "cv":
            optional.append("cv_curve")
        _check_table(source.group_by, keys, [*SUMMARY_COLUMNS, *optional])
        if zones := self.output.zones:
            columns = ["mass", "area_km2", *self._added_keys]
            _check_table([*source.group_by, zones.key], [*keys, self.zone_name], columns)
        _check_table(keep, self._renamed(keep), ["log_density"])


def _check_table(sources: Sequence[str], names: Sequence[str], reserved: Sequence[str]) -> None:
    taken = set(reserved)
    for source, name in zip(sources, names, strict=True):
        if name in taken:
            raise ExplainedError(
                f"column {source!r} would collide with the output's column {name!r}. Publish it "
                f"under another name, with output.rename: {{{source}: {source}_}}"
            )
        taken.add(name)
