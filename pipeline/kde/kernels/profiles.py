"""Define each kernel's shape once. Its norm, variance, integrals and draws derive from that.

A shape takes the squared distance, in bandwidths. It may use +, -, * and **, so that it serves
NumPy arrays and compiled loops alike. The config takes its names from here, so this module loads no
NumPy. A new kernel must be compact: `kernel.py` knows only the Gaussian and exponential tails.
Silverman (1986) describes the usual kernels; the parabolic one is from Epanechnikov (1969).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.kde.compiled.arrays import Floats

Shape = Callable[[Any], Any]

# Within this share of the edge a point counts as on it, so that 0.3 - 0.1 lies 0.2 away.
_EDGE = 1e-11
_COSINE_SERIES = tuple(
    (-((math.pi / 2) ** 2)) ** k / math.factorial(2 * k) for k in range(11, -1, -1)
)


@dataclass(frozen=True)
class Profile:
    """A profile gives a kernel's value as a function of the distance from its centre."""

    index: int
    shape: Shape  # The value inside the support or, where that is infinite, minus its logarithm.
    support: float
    cube: bool  # The support is a cube, edge included, in place of a ball without its edge.

    @property
    def name(self) -> str:
        return self.shape.__name__

    @property
    def compact(self) -> bool:
        return self.support < math.inf

    @property
    def edge(self) -> float:
        """The kernel is 0 from this squared distance on."""
        return self.support**2 * (1 + _EDGE if self.cube else 1 - _EDGE)

    @property
    def has_cusp(self) -> bool:
        """This is true if an odd power of the distance gives the kernel a cusp at its centre."""
        return isinstance(self.shape(-0.1), complex)

    @property
    def jumps(self) -> bool:
        """This is true if the kernel ends in a step."""
        return self.compact and self.shape(self.support**2) > 1e-9

    @property
    def has_sharp_edge(self) -> bool:
        """This is true if the kernel ends in a step or a corner."""
        return self.compact and self.shape(self.support**2 * (1 - 1e-6)) > 1e-9

    def log_at(self, r: "Floats") -> "Floats":
        """Return the log of the kernel at distances inside the support."""
        import numpy as np

        with np.errstate(divide="ignore"):
            return np.log(np.maximum(self.shape(r * r), 0)) if self.compact else -self.shape(r * r)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


PROFILES: dict[str, Profile] = {}


def _named(name: str) -> Profile:
    return PROFILES[name]


def _profile(support: float, cube: bool = False) -> Callable[[Shape], Profile]:
    def register(shape: Shape) -> Profile:
        return PROFILES.setdefault(shape.__name__, Profile(len(PROFILES), shape, support, cube))

    return register


@_profile(support=math.inf)
def gaussian(r2: Any) -> Any:
    return 0.5 * r2


@_profile(support=math.inf)
def exponential(r2: Any) -> Any:
    return r2**0.5


@_profile(support=1.0)
def tophat(r2: Any) -> Any:
    return 1.0 + 0.0 * r2


@_profile(support=1.0)
def epanechnikov(r2: Any) -> Any:
    return 1.0 - r2


@_profile(support=1.0)
def linear(r2: Any) -> Any:
    return 1.0 - r2**0.5


@_profile(support=1.0)
def cosine(r2: Any) -> Any:
    even = odd = 0.0 * r2  # cos(pi r / 2), by its series; in halves, which a compiler unrolls.
    for k in range(0, len(_COSINE_SERIES), 2):
        odd, even = odd * (r2 * r2) + _COSINE_SERIES[k], even * (r2 * r2) + _COSINE_SERIES[k + 1]
    return even + odd * r2


@_profile(support=1.0)
def quartic(r2: Any) -> Any:
    return (1.0 - r2) * (1.0 - r2)


@_profile(support=1.0)
def triweight(r2: Any) -> Any:
    return (1.0 - r2) * (1.0 - r2) * (1.0 - r2)


@_profile(support=0.5, cube=True)
def boxcar(r2: Any) -> Any:
    return 1.0 + 0.0 * r2
