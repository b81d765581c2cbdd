"""Offer scikit-learn's `KernelDensity` estimator, computed with this package's sums."""

import math
import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pipeline.api.conventions import Estimator, NotFittedError, as_matrix, feature_names
from pipeline.api.fitting import as_table, scanning, settings_from
from pipeline.config.estimate import Estimate
from pipeline.config.values import suggest
from pipeline.errors import ConfigError, DataError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import BATCH_ROWS, Points
from pipeline.kde.estimators.estimation import estimator_of, fit_rows
from pipeline.kde.fit import Fit
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.scoring import sampling
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.great_circles import RADIUS_KM, wrap_longitude
from pipeline.sources.memory import as_numbers

_METRICS = {
    **dict.fromkeys(("euclidean", "l2", "minkowski", "p"), "euclidean"),
    **dict.fromkeys(("manhattan", "l1", "cityblock"), "manhattan"),
    **dict.fromkeys(("chebyshev", "infinity"), "chebyshev"),
    "haversine": "haversine",
}


class KernelDensity(Estimator):
    """Estimate a kernel density, with scikit-learn's interface.

    Parameters
    ----------
    bandwidth : number, sequence, matrix or str
        A number, one per feature, a covariance matrix, or a rule: "silverman", "scott", "normal",
        "auto", "sheather_jones" or "cv". Rules scale with the data.
    kernel : str
        "gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine", "quartic",
        "triweight" or "boxcar".
    metric : str
        "euclidean", "manhattan", "chebyshev" or "haversine". The last takes (lat, lon) and the
        bandwidth in radians, and gives density per steradian.
    product, covariance, adjust, adaptive, support, wrap, tolerance
        As in a config's `estimate` section, but exact by default.
    transformation
        The config's `transform`; scikit-learn keeps that name for a method.
    weight_kind : "count" or "importance"
        How a rule reads `sample_weight`. A fixed bandwidth gives the same estimate for both.
    rtol : float
        scikit-learn's relative tolerance, which allows what `tolerance = rtol / 10` does.
    atol, algorithm, breadth_first, leaf_size
        Accepted so that existing code runs. They tune scikit-learn's tree and have no effect.
    metric_params : dict
        Only `p`, of 1, 2 or infinity, for the "minkowski" metric.

    Attributes
    ----------
    bandwidth_ : float or array
        The bandwidth in use: one number if all features share it, else one for each.
    bandwidth_matrix_ : array
        The same as a matrix, with the features' correlations if they were asked for.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = 1.0,
        kernel: str = "gaussian",
        metric: str = "euclidean",
        product: bool = False,
        covariance: str = "auto",
        adjust: float = 1.0,
        adaptive: Any = False,
        transformation: Any = None,
        support: Any = None,
        wrap: Any = None,
        tolerance: float = 0.0,
        weight_kind: str = "importance",
        rtol: float = 0.0,
        atol: float = 0.0,
        algorithm: str = "auto",
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth, self.kernel, self.metric = bandwidth, kernel, metric
        self.product, self.covariance, self.adjust = product, covariance, adjust
        self.tolerance, self.weight_kind, self.rtol, self.atol = tolerance, weight_kind, rtol, atol
        self.algorithm, self.breadth_first, self.leaf_size = algorithm, breadth_first, leaf_size
        self.metric_params = metric_params
        self.support, self.wrap, self.adaptive = support, wrap, adaptive
        self.transformation = transformation

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of the rows, and choose the bandwidth."""
        matrix, names = as_matrix(X), feature_names(X)
        settings, estimate = self._settings(names or [f"x{k}" for k in range(matrix.shape[1])])
        sphere = settings.space.geographic
        if sample_weight is not None:
            sample_weight = as_numbers(sample_weight, "sample_weight").copy()
            if sample_weight.ndim == 0:
                sample_weight = np.full(len(matrix), sample_weight)
            if np.isnan(sample_weight).any() or not sample_weight.any():
                raise DataError("sample_weight must hold no NaN, and at least one non-zero weight.")
        columns = dict(zip(settings.names, _columns(matrix, sphere), strict=True))
        table = as_table(columns, sample_weight, settings, estimate)
        with scanning(table) as scanner:
            self._fit, _ = fit_rows(scanner, settings)
        self._table = table

        smoothing = self._fit.smoothing
        h = smoothing.bandwidth[0] / RADIUS_KM if sphere else smoothing.bandwidth[0]
        self.bandwidth_ = float(h[0]) if (h == h[0]).all() else h
        self.bandwidth_matrix_ = np.diag(h * h) if sphere else smoothing.matrix[0]
        self.n_features_in_ = matrix.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def score_samples(self, X: Any) -> Floats:
        """Return the log density at each row.

        It is finite however far out, or -inf beyond a compact kernel, the support or the
        transform's domain.
        """
        sphere, matrix = self._fitted().smoothing.space.geographic, as_matrix(X)
        names, fitted_names = feature_names(X), list(getattr(self, "feature_names_in_", ()))
        if names and fitted_names and names != fitted_names:
            raise DataError(
                "The feature names should match those that were passed during fit, in the same "
                f"order: expected {fitted_names}, got {names}."
            )
        if matrix.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        columns = self._table.check.wrapped(_columns(matrix, sphere))
        scores = np.full(len(matrix), -np.inf)
        (inside,) = self._table.check.in_domain(columns).nonzero()
        batches = [
            Points(tuple(column[rows] for column in columns), None, np.array([0, len(rows)]), 0)
            for rows in np.split(inside, range(BATCH_ROWS, len(inside), BATCH_ROWS))
        ]
        with scanning(self._table) as scanner:
            scorer = estimator_of(self._fit.settings).scorer(self._fit, scanner, len(inside), False)
            scores[inside] = np.concatenate(scorer.score(batches))
        return scores + 2 * math.log(RADIUS_KM) if sphere else scores

    def score(self, X: Any, y: Any = None) -> float:
        """Return the total log-likelihood of the rows."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Draw rows. `random_state` is a seed, a NumPy generator or a `RandomState`."""
        fit = self._fitted()
        if not isinstance(n_samples, numbers.Integral) or n_samples < 0:
            raise ConfigError(f"n_samples must be a whole number of 0 or more, not {n_samples!r}.")
        # With no state given, scikit-learn follows np.random.seed.
        generator = np.random if random_state is None else np.random.default_rng(random_state)
        seed = int.from_bytes(generator.bytes(16))
        with scanning(self._table) as scanner:
            (draws,) = sampling.draw(scanner, fit, int(n_samples), seed)
        return np.radians(draws[:, ::-1]) if fit.smoothing.space.geographic else draws

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_table")

    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    def _metric(self) -> str:
        if self.metric not in _METRICS:
            advice = suggest(self.metric, list(_METRICS))
            raise ConfigError(f"Unknown metric {self.metric!r}. {advice}")
        if not self.metric_params:
            return _METRICS[self.metric]
        by_power = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
        metric = by_power.get(self.metric_params.get("p", 0))
        if metric is None or len(self.metric_params) > 1 or self.metric not in ("minkowski", "p"):
            raise ConfigError("metric_params takes only p of 1, 2 or inf, for metric='minkowski'.")
        return metric

    def _settings(self, names: list[str]) -> tuple[Settings, Estimate]:
        metric, bandwidth, adaptive = self._metric(), self.bandwidth, self.adaptive
        sphere = metric == "haversine"
        if sphere and len(names) != 2:
            raise DataError(f"The haversine metric takes 2 features, (lat, lon), not {len(names)}.")
        if sphere:
            bandwidth = _as_length(bandwidth)
        if sphere and isinstance(adaptive, dict):
            adaptive = adaptive | {"pilot": _as_length(adaptive.get("pilot"))}
        keywords = {
            **{name: getattr(self, name) for name in ("kernel", "product", "covariance", "adjust")},
            "bandwidth": bandwidth,
            "transform": self.transformation,
            "support": self.support,
            "wrap": self.wrap,
            "adaptive": adaptive,
            "tolerance": self.tolerance or min(self.rtol / 10, 1e-2),
        }
        axes = names[::-1] if sphere else names
        settings, estimate = settings_from(keywords, axes, sphere, self.weight_kind, on_grid=False)
        if estimate.adjust_is_list:
            raise ConfigError("adjust takes one number here. pipeline.density compares several.")
        if metric in ("euclidean", "haversine"):
            return settings, estimate
        correlated = self.covariance == "full" or settings.correlation is not None
        if self.product or correlated or estimate.adaptive or settings.kernel.profile.cube:
            raise ConfigError(
                f"The {metric} metric cannot be combined with product, boxcar, adaptive or a "
                "full covariance. Use the euclidean metric for those."
            )
        kernel = Kernel.named(settings.kernel.profile.name, len(names), metric)
        return replace(settings, kernel=kernel), estimate


def _as_length(radians: Any) -> Any:
    return f"{float(radians) * RADIUS_KM!r}km" if isinstance(radians, numbers.Real) else radians


def _columns(matrix: Floats, sphere: bool) -> list[Floats]:
    if not sphere:
        return list(np.array(matrix.T, order="C"))
    lat, lon = np.degrees(matrix.T)
    if np.abs(lat).max() > 90 + 1e-5:  # float32's pi / 2 is a little past the pole.
        raise DataError(
            f"A latitude of {matrix[np.abs(lat).argmax(), 0]:g} radians is past the pole. The "
            "haversine metric takes (lat, lon), in that order and in radians."
        )
    return [wrap_longitude(lon).clip(-180, 180), lat.clip(-90, 90)]
