"""Follow scikit-learn's estimator conventions, whether or not it is installed."""

import inspect
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse

from pipeline.errors import ConfigError, DataError
from pipeline.kde.compiled.arrays import Floats
from pipeline.sources.memory import as_numbers


class _Parameters:
    """This replaces `BaseEstimator` where scikit-learn is not installed."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise ConfigError(f"Invalid parameter {min(unknown)!r} for {type(self).__name__}.")
        vars(self).update(parameters)
        return self


if TYPE_CHECKING:
    Estimator = _Parameters
    NotFittedError = ValueError
else:
    try:
        from sklearn.base import BaseEstimator as Estimator
        from sklearn.exceptions import NotFittedError
    except ImportError:
        Estimator, NotFittedError = _Parameters, ValueError

__all__ = ["Estimator", "NotFittedError", "as_matrix", "feature_names"]


def feature_names(table: Any) -> list[str] | None:
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_matrix(table: Any) -> Floats:
    """Return a row per sample. The errors keep the phrases that scikit-learn's tools look for."""
    if scipy.sparse.issparse(table):
        raise TypeError("Sparse data was passed, but dense data is required. Use X.toarray().")
    matrix = as_numbers(table, "X")
    if matrix.ndim != 2:
        raise DataError(
            f"Expected a 2D array with a row per sample, got shape {matrix.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    for count, what in zip(matrix.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise DataError(
                f"Found array with 0 {what}(s) (shape={matrix.shape}) while a minimum of 1 is "
                f"required."
            )
    if not np.isfinite(matrix).all():
        row = np.isfinite(matrix).all(axis=1).argmin()
        message = f"Input X contains NaN or infinity, first in row {row}. Drop or fill such rows."
        raise DataError(message)
    return matrix
