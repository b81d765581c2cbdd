"""A kernel and each group's bandwidth are all that defines the estimate, apart from the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.spaces.space import Space


@dataclass(frozen=True)
class Smoothing:
    """The bandwidth matrix is `correlation`, scaled on both sides by `bandwidth`."""

    kernel: Kernel
    space: Space
    bandwidth: Floats  # Per group and axis, as the user would write it: km on the sphere.
    correlation: Floats | None = None  # Per group; None where the axes are independent.

    def of(self, groups: Ints) -> "Smoothing":
        """Return the smoothing of the given groups only."""
        correlation = None if self.correlation is None else self.correlation[groups]
        return Smoothing(self.kernel, self.space, self.bandwidth[groups], correlation)

    def is_like(self, other: "Smoothing") -> bool:
        """Return whether another smoothing of the same groups has the same bandwidths."""
        straight = self.correlation is None and other.correlation is None
        return bool((self.h == other.h if straight else self.root == other.root).all())

    @cached_property
    def h(self) -> Floats:
        """Return the bandwidth in the coordinates' units: degrees of arc on the sphere."""
        return self.bandwidth / self.space.length_per_unit

    @cached_property
    def narrowest(self) -> Floats:
        """Return the widest uncorrelated bandwidths that fit inside the matrix."""
        if self.correlation is None:
            return self.h
        return self.h * np.sqrt(np.linalg.eigvalsh(self.correlation)[:, :1])

    @cached_property
    def root(self) -> Floats:
        """Return each group's Cholesky factor, which takes the unit kernel to the data's units."""
        if self.correlation is None:
            return self.h[:, :, None] * np.eye(self.h.shape[1])
        return self.h[:, :, None] * np.linalg.cholesky(self.correlation)

    @cached_property
    def whitening(self) -> Floats:
        return np.tril(np.linalg.inv(self.root / self.h[:, :, None])) / self.h[:, None, :]

    @property
    def matrix(self) -> Floats:
        return self.root @ self.root.transpose(0, 2, 1)

    @cached_property
    def log_mass(self) -> Floats:
        """Return the log of each group's kernel integral at a peak of 1, in km² on the sphere."""
        return self.space.log_kernel_mass(self)
