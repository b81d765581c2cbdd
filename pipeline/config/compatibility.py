"""Say which methods, kernels, spaces and options go together.

Any two features may be combined unless a row of `CONFLICTS` forbids it. The refusals, the table in
docs/config.md and the tests of every pair all come from here.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from pipeline.config.estimate import Estimate, GridOptions
from pipeline.config.values import ExplainedError

_SMOOTH_KERNELS = "gaussian", "quartic", "triweight"


class Request(NamedTuple):
    """A request holds the parts of a config in which `FEATURES` are looked for."""

    estimate: Estimate
    grid: GridOptions | None
    axes: int
    sphere: bool
    others: Collection[str]  # The keys of other sections that are given, such as `region`.

    @property
    def correlated(self) -> bool:
        """This is true if the bandwidth matrix may have entries off its diagonal."""
        by_rule = isinstance(self.estimate.bandwidth, str) and self.estimate.covariance == "full"
        return self.axes > 1 and (self.estimate.is_matrix or by_rule)

    @property
    def corrects_edge(self) -> bool:
        return self.estimate.method == "kde" and self.estimate.edge != "none"

    def transforms_with(self, *names: str) -> bool:
        return any(name in names for name in self.estimate.transform_names(self.axes))


FEATURES: dict[str, Callable[[Request], object]] = {
    "the sphere": lambda r: r.sphere,
    "several columns": lambda r: r.axes > 1 and not r.sphere,
    "`method: kde`": lambda r: r.estimate.method == "kde",
    "`method: histogram`": lambda r: r.estimate.method == "histogram",
    "`method: knn`": lambda r: r.estimate.method == "knn",
    "`neighbors`": lambda r: r.estimate.neighbors != 10,
    "`kernel`": lambda r: r.estimate.kernel != "gaussian",
    "the `boxcar` kernel": lambda r: r.estimate.kernel == "boxcar",
    "`product`": lambda r: r.estimate.product,
    "a non-Gaussian `product`": lambda r: r.estimate.product and r.estimate.kernel != "gaussian",
    "`bandwidth`": lambda r: r.estimate.bandwidth != "auto",
    "`sheather_jones`": lambda r: r.estimate.bandwidth == "sheather_jones",
    "`covariance`": lambda r: r.estimate.covariance not in ("auto", "diagonal"),
    "a bandwidth matrix or `covariance: full`": lambda r: r.correlated,
    "`adjust`": lambda r: r.estimate.adjust != 1,
    "a list under `adjust`": lambda r: r.estimate.adjust_is_list,
    "`adaptive`": lambda r: r.estimate.adaptive,
    "over two columns": lambda r: r.axes > 2,
    "a kernel with a corner": lambda r: r.estimate.kernel not in _SMOOTH_KERNELS,
    "`edge: uniform`": lambda r: r.estimate.edge == "uniform",
    "`shared_bandwidth`": lambda r: r.estimate.shared_bandwidth,
    "`transform`": lambda r: any(r.estimate.transform or ()),
    "`sqrt`, `square` or `boxcox`": lambda r: r.transforms_with("sqrt", "square", "boxcox"),
    "`support`": lambda r: r.estimate.support,
    "`wrap`": lambda r: any(r.estimate.wrap or ()),
    "one column, or over two": lambda r: r.axes != 2,
    "`region`": lambda r: "region" in r.others,
    "edge correction": lambda r: "region" in r.others and r.corrects_edge,
    "`edge: uniform` or `none`": lambda r: "region" in r.others and r.estimate.edge != "diggle",
    "`tolerance` below 1e-8": lambda r: r.estimate.tolerance < 1e-8 and r.estimate.method == "kde",
    "`value: mean`": lambda r: r.grid and r.grid.value == "mean",
    "`zones`": lambda r: "zones" in r.others,
    "`grid: false`": lambda r: r.grid is None,
    "`score`": lambda r: "score" in r.others,
    "`sample`": lambda r: "sample" in r.others,
    "`each`": lambda r: "each" in r.others,
    "`zarr`": lambda r: "zarr" in r.others,
}


class Conflict(NamedTuple):
    """A conflict forbids one feature together with any of those that it `refuses`."""

    feature: str
    refuses: tuple[str, ...]
    reason: str
    remedy: str


_FULL_MATRIX = "a bandwidth matrix or `covariance: full`"
_KERNEL_OPTIONS = (
    *("`kernel`", "`product`", "`bandwidth`", "`covariance`", "`adjust`", "`shared_bandwidth`"),
    *("`transform`", "`support`", "`adaptive`"),
)

CONFLICTS = (
    Conflict(
        "the sphere",
        ("the `boxcar` kernel", "`product`", _FULL_MATRIX, "`transform`", "`support`", "`wrap`"),
        "it has no straight axes",
        "Use a round kernel such as `tophat` with none of those options, or project the points and "
        "give them as `input.columns`",
    ),
    Conflict(
        "`sheather_jones`",
        ("several columns", "the sphere"),
        "it is defined for one column",
        "Use `bandwidth: cv`",
    ),
    Conflict(
        _FULL_MATRIX,
        ("the `boxcar` kernel", "a non-Gaussian `product`"),
        "those kernels lie along the columns' axes",
        "Use a radial kernel, or a bandwidth per column",
    ),
    Conflict(
        _FULL_MATRIX,
        ("`support`", "`sqrt`, `square` or `boxcox`"),
        "a mirror would turn a slanting kernel the other way",
        "Use a bandwidth per column, or the `log` transform",
    ),
    Conflict(
        "`adaptive`",
        ("a kernel with a corner", "a non-Gaussian `product`"),
        "rows are shared among classes of bandwidth, which takes a smooth, round kernel",
        "Use `gaussian`, `quartic` or `triweight`",
    ),
    Conflict(
        "`adaptive`",
        ("over two columns", "`transform`", "a list under `adjust`", "`edge: uniform`"),
        "its pilot is one table of one or two columns as they are, and no cell has a bandwidth",
        "Leave one of the two out",
    ),
    Conflict(
        "`region`",
        ("one column, or over two", "`transform`", "`support`", "`wrap`"),
        "a polygon bounds two columns as they are",
        "Use `support` or `input.filter` for limits along the columns",
    ),
    Conflict(
        "edge correction",
        ("the `boxcar` kernel", "a non-Gaussian `product`"),
        "it is defined for round kernels",
        "Use a round kernel such as `quartic`, or `edge: none`",
    ),
    Conflict(
        "`edge: uniform` or `none`",
        ("`sample`",),
        "the estimate does not integrate to 1 over the region",
        "Use `edge: diggle`",
    ),
    Conflict(
        "`zones`",
        ("one column, or over two", "`grid: false`", "`method: knn`"),
        "they share out the mass on a grid of two columns",
        "Leave out `output.zones`",
    ),
    Conflict(
        "`each`",
        ("`score`", "`sample`", "`zarr`"),
        "its columns share no grid and no rows",
        "Run a job with that column under `input.columns`",
    ),
    Conflict(
        "a list under `adjust`", ("`score`",), "a row has one score", "Run one job for each factor"
    ),
    Conflict(
        "`tolerance` below 1e-8",
        ("`value: mean`",),
        "exact sums give cell centres only",
        "Leave out `grid.value`, or raise the tolerance",
    ),
    Conflict(
        "`method: histogram`",
        _KERNEL_OPTIONS,
        "its bins are the grid's cells",
        "Set `grid.cell`, `grid.size` or `grid.bounds`",
    ),
    Conflict(
        "`method: histogram`",
        ("`grid: false`", "`score`", "`sample`"),
        "it exists only on its grid",
        "Use `method: kde`, whose `boxcar` kernel is a sliding bin",
    ),
    Conflict(
        "`method: knn`", _KERNEL_OPTIONS, "it has no kernel", "Set its smoothness with `neighbors`"
    ),
    Conflict(
        "`method: knn`",
        ("`sample`", "`value: mean`"),
        "it does not integrate to 1",
        "Use `method: kde`",
    ),
    Conflict(
        "`method: knn`",
        ("`wrap`",),
        "its search for neighbours knows only straight columns and the sphere",
        "Use `method: kde`",
    ),
    Conflict(
        "`neighbors`",
        ("`method: kde`", "`method: histogram`"),
        "only `knn` counts neighbours",
        "Set `method: knn`",
    ),
)


def check_compatible(request: Request) -> None:
    for feature, refuses, reason, remedy in CONFLICTS:
        if FEATURES[feature](request):
            for other in refuses:
                if FEATURES[other](request):
                    raise ExplainedError(f"{feature} cannot go with {other}: {reason}. {remedy}")
