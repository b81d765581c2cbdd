"""The `estimate` and `grid` sections, which jobs and the in-memory functions share."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from pipeline.config.section import Section
from pipeline.config.values import (
    AnyCase,
    Count,
    Number,
    bandwidth,
    limits,
    listed,
    one_of,
    pairs,
    periods,
    plain,
    sizes,
    transforms,
)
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
    """One number stays one, since only a list adds the key `adjust` to the outputs."""
    try:
        factors = _FACTORS.validate_python(listed(value))
    except ValidationError:
        raise ValueError("expected a number from 1e-6 to 1e6, or a list of up to 64") from None
    if len(set(factors)) < len(factors):
        raise ValueError("a factor is listed twice")
    return factors if isinstance(plain(value), list | tuple) else factors[0]


class Estimate(Section):
    method: Annotated[Literal["kde", "histogram", "knn"], AnyCase] = "kde"
    neighbors: Annotated[Count, Field(le=10_000)] = 10
    kernel: Annotated[str, AnyCase, AfterValidator(lambda v: one_of(v, KERNEL_NAMES))] = "gaussian"
    product: bool = False
    bandwidth: Annotated[
        str | list[float] | list[list[float]], BeforeValidator(lambda v: bandwidth(v, RULE_NAMES))
    ] = "auto"
    adjust: Annotated[float | list[float], BeforeValidator(_factors)] = 1.0
    covariance: Annotated[Literal["diagonal", "isotropic", "full"], AnyCase] = "diagonal"
    shared_bandwidth: bool = False
    transform: (
        Annotated[
            list[str | dict[str, float] | None],
            BeforeValidator(lambda v: transforms(v, TRANSFORM_NAMES)),
        ]
        | None
    ) = None
    support: (
        Annotated[list[tuple[Number | None, Number | None]], BeforeValidator(limits)] | None
    ) = None
    wrap: Annotated[list[tuple[Number, Number] | None], BeforeValidator(periods)] | None = None
    quantity: Annotated[Literal["density", "intensity"], AnyCase] = "density"
    tolerance: Annotated[Number, Field(ge=0, le=1e-2)] = 1e-4

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.bandwidth, list) and isinstance(self.bandwidth[0], list)

    @property
    def compares(self) -> bool:
        """Whether `adjust` is a key of the outputs."""
        return isinstance(self.adjust, list)

    def transform_names(self, axes: int) -> list[str | None]:
        entries = self.transform or [None]
        return ["boxcox" if isinstance(e, dict) else e for e in entries] * (axes // len(entries))

    def periods(self, axes: int) -> list[tuple[float, float] | None]:
        """Return the ends of each column's period, or None for a straight column."""
        given = self.wrap or [None]
        return given * (axes // len(given))

    def limits(self, axes: int) -> list[tuple[float, float]]:
        """The support of each column."""
        given = self.support or [(None, None)]
        return [
            (-math.inf if low is None else low, math.inf if high is None else high)
            for low, high in given * (axes // len(given))
        ]


class GridOptions(Section):
    bounds: Annotated[list[tuple[Number, Number]], BeforeValidator(pairs)] | None = None
    size: Annotated[list[Count], BeforeValidator(listed)] | None = None
    cell: Annotated[str | list[float], BeforeValidator(lambda v: sizes(v, ()))] | None = None
    value: Annotated[Literal["auto", "center", "mean"], AnyCase] = "auto"
