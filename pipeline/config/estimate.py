"""Define the `estimate` and `grid` sections, which jobs and the in-memory functions share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from pipeline.config import values
from pipeline.config.section import Section
from pipeline.config.values import AnyCase, Count, Number, listed, not_a_flag, one_of, plain
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.bandwidth.selectors import SELECTORS
from pipeline.kde.kernels.profiles import PROFILES

KERNEL_NAMES = tuple(PROFILES)
RULE_NAMES = (*RULES, *SELECTORS)
# These are named again here, so that checking a config loads no NumPy.
TRANSFORM_NAMES = ("log", "sqrt", "square", "boxcox", "student_t")


Factor = Annotated[Number, Field(ge=1e-6, le=1e6)]
_FACTORS: TypeAdapter[list[float]] = TypeAdapter(
    Annotated[list[Factor], Field(min_length=1, max_length=64)], config={"defer_build": True}
)


def _factors(value: Any) -> float | list[float]:
    """Parse `adjust`. One number stays one, since only a list adds that key to the outputs."""
    try:
        factors = _FACTORS.validate_python(listed(value))
    except ValidationError:
        raise ValueError("expected a number from 1e-6 to 1e6, or a list of up to 64") from None
    if len(set(factors)) < len(factors):
        raise ValueError("a factor is listed twice")
    return factors if isinstance(plain(value), list | tuple) else factors[0]


def _sizes(value: Any, words: Sequence[str] = ()) -> str | list[float]:
    """Parse one of the `words`, a length, or positive numbers."""
    if isinstance(value, str):
        text = values.lower_case(value)
        if text in words or 0 < (values.kilometres(text) or 0) < 1e12:
            return str(text)
    try:
        numbers = [float(not_a_flag(number)) for number in listed(value)]
    except (TypeError, ValueError):
        rule = f" {values.suggest(value, words)}" if words and isinstance(value, str) else ""
        raise ValueError(
            f"expected {'a rule, ' if words else ''}a positive number, one per column, or on a "
            f'map a length such as "50km".{rule}'
        ) from None
    if not numbers or not all(1e-150 < number < 1e150 for number in numbers):
        raise ValueError("must be positive and finite")
    return numbers


def _bandwidth(value: Any) -> str | list[float] | list[list[float]]:
    rows = [plain(row) for row in listed(value)]
    if not any(isinstance(row, list | tuple) for row in rows):
        return _sizes(value, RULE_NAMES)
    try:
        if all(len(row) == len(rows) for row in rows):
            return [[float(not_a_flag(entry)) for entry in row] for row in rows]
    except TypeError:
        pass
    raise ValueError("a matrix must be square, and hold only numbers")


def _pairs(value: Any) -> Any:
    """Return a list of pairs. One column's pair may be written without the outer list."""
    value = [plain(pair) for pair in listed(value)]
    bare = not any(isinstance(v, list | tuple) for v in value)
    return [value] if bare else value


def _transforms(value: Any) -> list[str | dict[str, float] | None]:
    """Parse names, nulls, and Box-Cox exponents written as {boxcox: 0.3}."""
    entries: list[str | dict[str, float] | None] = []
    for entry in map(values.lower_case, listed(value)):
        if isinstance(entry, dict) and [values.lower_case(key) for key in entry] == ["boxcox"]:
            (exponent,) = entry.values()
            if not isinstance(not_a_flag(exponent), Real | None) or not abs(exponent or 0) <= 20:
                raise ValueError("the Box-Cox exponent must be a number from -20 to 20")
            entries.append("boxcox" if exponent is None else {"boxcox": float(exponent)})
        else:
            entries.append(None if entry in (None, "none") else one_of(str(entry), TRANSFORM_NAMES))
    return entries


def _limits(value: Any) -> Any:
    """Parse pairs in which an infinite end, a null end and a null pair all mean no limit."""
    entries = listed(value)
    if any(isinstance(plain(entry), list | tuple) for entry in entries):
        entries = [[None, None] if entry is None else entry for entry in entries]
    limits = _pairs(entries)
    for column, pair in enumerate(limits):
        if isinstance(pair, list | tuple) and len(pair) == 2:
            low, high = pair
            limits[column] = [None if low == -math.inf else low, None if high == math.inf else high]
    return limits


def _periods(value: Any) -> Any:
    """Return a pair for each circular column, and None for each straight one."""
    return [None if pair == [None, None] else pair for pair in _limits(value)]


Bandwidth = Annotated[str | list[float] | list[list[float]], BeforeValidator(_bandwidth)]
Transforms = Annotated[list[str | dict[str, float] | None], BeforeValidator(_transforms)]
Limits = Annotated[list[tuple[Number | None, Number | None]], BeforeValidator(_limits)]


class Adaptive(Section):
    """These keys give each row a bandwidth of its own, from a pilot estimate at that row."""

    pilot: Bandwidth | None = None
    trim: Annotated[Number, Field(ge=1, le=100)] = 5.0


class Estimate(Section):
    """These keys choose the estimator, its kernel, its bandwidth and its accuracy."""

    method: Annotated[Literal["kde", "histogram", "knn"], AnyCase] = "kde"
    neighbors: Annotated[Count, Field(le=10_000)] = 10
    kernel: Annotated[str, AnyCase, AfterValidator(lambda v: one_of(v, KERNEL_NAMES))] = "gaussian"
    product: bool = False
    bandwidth: Bandwidth = "auto"
    adjust: Annotated[float | list[float], BeforeValidator(_factors)] = 1.0
    adaptive: Annotated[Adaptive | None, BeforeValidator(values.switch)] = None
    covariance: Annotated[Literal["auto", "diagonal", "isotropic", "full"], AnyCase] = "auto"
    shared_bandwidth: bool = False
    transform: Transforms | None = None
    support: Limits | None = None
    wrap: Annotated[list[tuple[Number, Number] | None], BeforeValidator(_periods)] | None = None
    edge: Annotated[Literal["diggle", "uniform", "none"], AnyCase] = "diggle"
    quantity: Annotated[Literal["density", "intensity"], AnyCase] = "density"
    tolerance: Annotated[Number, Field(ge=0, le=1e-2)] = 1e-4

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.bandwidth, list) and isinstance(self.bandwidth[0], list)

    @property
    def pilot(self) -> "Estimate | None":
        """This is the fixed estimate behind adaptive bandwidths, if it has one of its own."""
        if not (self.adaptive and self.adaptive.pilot):
            return None
        changes = {"bandwidth": self.adaptive.pilot, "adjust": 1.0, "adaptive": None}
        return self.model_copy(update=changes)

    @property
    def adjust_is_list(self) -> bool:
        """This is true if `adjust` is a list, which makes it a key of the outputs."""
        return isinstance(self.adjust, list)

    def transform_names(self, axes: int) -> list[str | None]:
        entries = self.transform or [None]
        return ["boxcox" if isinstance(e, dict) else e for e in entries] * (axes // len(entries))

    def periods(self, axes: int) -> list[tuple[float, float] | None]:
        """Return the ends of each column's period, or None for a straight column."""
        given = self.wrap or [None]
        return given * (axes // len(given))

    def limits(self, axes: int) -> list[tuple[float, float]]:
        """Return the support of each column."""
        given = self.support or [(None, None)]
        return [
            (-math.inf if low is None else low, math.inf if high is None else high)
            for low, high in given * (axes // len(given))
        ]


class GridOptions(Section):
    """These keys lay out the grid. The data decide whatever is left out."""

    bounds: Annotated[list[tuple[Number, Number]], BeforeValidator(_pairs)] | None = None
    size: Annotated[list[Count], BeforeValidator(listed)] | None = None
    cell: Annotated[str | list[float], BeforeValidator(_sizes)] | None = None
    value: Annotated[Literal["auto", "center", "mean"], AnyCase] = "auto"
