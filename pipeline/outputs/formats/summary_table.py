"""summary.parquet."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.runs.layout import SUMMARY

_CURVE = pa.list_(pa.struct([("bandwidth", pa.float64()), ("log_likelihood", pa.float64())]))


def write_summary(run: FinishedRun, folder: Path) -> None:
    pq.write_table(summary_table(run), folder / SUMMARY)


def summary_table(run: FinishedRun) -> pa.Table:
    config, fit, moments = run.config, run.fit, run.fit.moments
    axes = len(config.axis_names)
    row, axis = run.published.repeat(axes), np.tile(np.arange(axes), len(run.published))
    group, adjust = np.divmod(row, len(fit.settings.adjust))
    sources = pa.array([fit.source, "all groups"], pa.string())
    columns: dict[str, Any] = {
        **{name: keys.take(row) for name, keys in zip(config.key_names, run.keys, strict=True)},
        "column": pa.array(config.axis_names).take(axis),
        "rows": moments.rows[group],
        "effective_rows": moments.effective_rows[group],
        "bandwidth": _or_null(fit.bandwidth[row, axis]),
        "bandwidth_from": sources.take(fit.borrowed[group, axis].astype(int)),
        "mass_in_grid": run.field.mass_in_grid[row]
        if run.field
        else pa.nulls(len(row), pa.float64()),
    }
    if fit.smoothings and fit.smoothing.correlation is not None:
        matrices = np.array([each.matrix for each in fit.smoothings])
        columns["bandwidth_matrix"] = matrices[adjust, group, axis].tolist()
    if fit.validated:
        chosen = fit.bandwidth[row, axis] / np.array(fit.settings.adjust)[adjust]
        curves = (fit.validated[own].curve for own in group.tolist())
        points = [
            list(zip(h * c[0], c[1], strict=True)) for h, c in zip(chosen, curves, strict=True)
        ]
        columns["cv_curve"] = pa.array(points, _CURVE)
    if config.estimate.transform:
        columns |= _transform_columns(run, group, axis)
    if fit.statistics.quartiles is not None:
        columns |= _shape_columns(run, row, group, axis)
    return pa.table(columns)


def _or_null(values: Floats) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))


def _transform_columns(run: FinishedRun, group: Ints, axis: Ints) -> dict[str, Any]:
    transform = run.fit.statistics.transform
    if transform is None:
        return {}
    parameters = [each.parameters() for each in transform.columns]
    return {
        "transform": pa.array([each.name for each in transform.columns], pa.string()).take(axis),
        "transform_parameters": pa.array(
            [
                [(key, own[min(g, len(own) - 1)]) for key, own in parameters[k].items()]
                for g, k in zip(group.tolist(), axis.tolist(), strict=True)
            ],
            pa.map_(pa.string(), pa.float64()),
        ),
    }


def _shape_columns(run: FinishedRun, row: Ints, group: Ints, axis: Ints) -> dict[str, Any]:
    statistics = run.fit.statistics
    assert statistics.quartiles is not None and statistics.outliers is not None
    moments, (q1, median, q3) = statistics.frame_moments, statistics.quartiles[group, axis].T
    modes = run.field and run.field.modes
    return {
        "mean": moments.mean[group, axis],
        "std": pa.array(moments.std[group, axis], mask=~moments.several[group]),
        "min": moments.min[group, axis],
        "q1": q1,
        "median": median,
        "q3": q3,
        "max": moments.max[group, axis],
        "iqr": q3 - q1,
        "skewness": _or_null(moments.skewness[group, axis]),
        "outliers": statistics.outliers[group, axis],
        "modes": pa.ListArray.from_arrays(*modes)
        if modes
        else pa.nulls(len(row), pa.list_(pa.float64())),
    }
