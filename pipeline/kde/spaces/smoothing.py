"""A kernel with each group's bandwidth: all that defines the estimate, apart from the rows."""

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
        """These groups' alone."""
        correlation = None if self.correlation is None else self.correlation[groups]
        return Smoothing(self.kernel, self.space, self.bandwidth[groups], correlation)

    def is_like(self, other: "Smoothing") -> bool:
        """Of two for the same groups."""
        straight = self.correlation is None and other.correlation is None
        return bool((self.h == other.h if straight else self.root == other.root).all())

    @cached_property
    def h(self) -> Floats:
        """The bandwidth in the coordinates' units: degrees of arc on the sphere."""
        return self.bandwidth / self.space.length_per_unit

    @cached_property
    def thinnest(self) -> Floats:
        """The widest uncorrelated bandwidths that fit inside the matrix."""
        if self.correlation is None:
            return self.h
        return self.h * np.sqrt(np.linalg.eigvalsh(self.correlation)[:, :1])

    @cached_property
    def root(self) -> Floats:
        """Per group, the lower-triangular matrix that takes the unit kernel to the data's units."""
        shape = (
            np.eye(self.h.shape[1])
            if self.correlation is None
            else np.linalg.cholesky(self.correlation)
        )
        return self.h[:, :, None] * shape

    @cached_property
    def whitening(self) -> Floats:
        return np.tril(np.linalg.inv(self.root / self.h[:, :, None])) / self.h[:, None, :]

    @property
    def matrix(self) -> Floats:
        return self.root @ self.root.transpose(0, 2, 1)

    @cached_property
    def log_mass(self) -> Floats:
        """Per group, log of the kernel's integral with its peak at 1: in km² on the sphere."""
        return self.space.log_kernel_mass(self)
