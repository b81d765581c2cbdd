"""Define the `input` section: where the rows are, and which of them to use."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from pipeline.config.expressions import parsed
from pipeline.config.paths import PathOrUrl, StorageOptions
from pipeline.config.section import Section
from pipeline.config.selection import Filter, Time
from pipeline.config.values import (
    AnyCase,
    ExplainedError,
    Name,
    Names,
    listed,
    not_a_flag,
)

if TYPE_CHECKING:
    from pipeline.kde.spaces.region.polygon import Region

MAX_EACH = 256

Paths = Annotated[list[PathOrUrl], BeforeValidator(listed), Field(min_length=1)]


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError("expected one character, other than a quote or a line break")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("not a text encoding that Python knows, such as cp1252") from None
    return name


class Csv(Section):
    """These keys say how CSV files are written."""

    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    quote: Literal['"', ""] = '"'
    escape: Literal["\\"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AnyCase, AfterValidator(_encoding)] = "utf-8"


def _expression(text: str) -> str:
    return parsed(text).text


class CatalogTable(Section):
    """These keys name an Iceberg table in one of the catalogs of pyiceberg's own config."""

    catalog: Name = "default"
    name: Name


class Input(Section):
    """These keys say where the rows are, and which of them and of their columns to use."""

    path: Paths | None = None
    table: CatalogTable | None = None
    version: Annotated[int, BeforeValidator(not_a_flag), Field(ge=0)] | None = None
    derive: dict[Name, Annotated[Name, AfterValidator(_expression)]] = Field(default_factory=dict)
    columns: Names | None = None
    each: Annotated[Names, Field(max_length=MAX_EACH)] | None = None
    lon: Name | None = None
    lat: Name | None = None
    geometry: Name | None = None
    crs: Name | None = None
    region: PathOrUrl | None = None
    weight: Name | None = None
    weight_kind: Annotated[Literal["importance", "count"], AnyCase] = "importance"
    filter: Filter = Field(default_factory=list)
    group_by: Names = Field(default_factory=list)
    time: Time | None = None
    on_empty: Annotated[Literal["error", "skip"], AnyCase] = "error"
    on_invalid: Annotated[Literal["error", "drop"], AnyCase] = "error"
    csv: Csv = Field(default_factory=Csv)
    storage_options: StorageOptions = Field(default_factory=dict)

    # Whether a geometry is on the sphere, and its CRS, once its files have been read.
    _space: tuple[bool, str | None] | None = None
    _outline: "Region | None" = None
    _is_one_of_each: bool = False

    @property
    def is_one_of_each(self) -> bool:
        """This is true if the one column was taken out of a job's `each`."""
        return self._is_one_of_each

    @property
    def outline(self) -> "Region | None":
        """This is the region in the rows' coordinates, once its file has been read."""
        return self._outline

    @property
    def sphere(self) -> bool:
        return self._space[0] if self.geometry and self._space else self.lon is not None

    @property
    def locations(self) -> list[str]:
        """These are the paths. A catalog's table most often lies in a store, and is taken to."""
        return self.path or ["catalog://"]

    @property
    def space_is_known(self) -> bool:
        return not self.geometry or self._space is not None

    @property
    def flat_crs(self) -> str | None:
        return None if self.sphere else self._space[1] if self._space else self.crs

    @property
    def geographic_crs(self) -> str | None:
        """This is the CRS of a geometry on the sphere whose points must be moved into WGS 84."""
        return self._space[1] if self._space and self.sphere else None

    @property
    def coordinates(self) -> list[str]:
        if self.geometry:
            return ["lon", "lat"] if self.sphere else ["x", "y"]
        return [self.lon, self.lat] if self.lon and self.lat else self.columns or self.each or []

    @model_validator(mode="after")
    def _one_space(self) -> Self:
        if bool(self.path) == bool(self.table):
            raise ExplainedError(
                "give either `path` or `table`" if self.path else "`path` is required"
            )
        given = sum(map(bool, (self.columns, self.each, self.lon, self.geometry)))
        if (self.lon is None) != (self.lat is None) or given != 1:
            raise ExplainedError(
                "give either `columns`, or both `lon` and `lat`, or `geometry`, or `each`"
            )
        if self.crs and not (self.geometry or len(self.columns or ()) == 2):
            raise ExplainedError("`crs` is for two `columns`, x and then y, or for a `geometry`")
        used = ([self.geometry] if self.geometry else self.coordinates) + self.group_by
        if twice := [name for name in used if used.count(name) > 1]:
            raise ExplainedError(f"column {twice[0]!r} is named twice")
        return self
