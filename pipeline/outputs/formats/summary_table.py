"""Write summary.parquet, which has a row for each estimate and column."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.schema import EACH_KEY, Config
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.runs.layout import SUMMARY

_CURVE = pa.list_(pa.struct([("bandwidth", pa.float64()), ("log_likelihood", pa.float64())]))


def write_summary(run: FinishedRun, folder: Path) -> None:
    pq.write_table(summary_table(run), folder / SUMMARY)


def write_each_summary(config: Config, runs: Sequence[FinishedRun], folder: Path) -> None:
    pq.write_table(pa.concat_tables(summaries_alike(runs)), folder / SUMMARY)


def summaries_alike(runs: Sequence[FinishedRun]) -> list[pa.Table]:
    """Return the summaries of the columns under `each`, in one schema that has `column` first."""
    tables = [summary_table(run) for run in runs]
    whole = pa.concat_tables(tables, promote_options="permissive")
    whole = whole.select([EACH_KEY, *(name for name in whole.column_names if name != EACH_KEY)])
    starts = itertools.accumulate(map(len, tables), initial=0)
    return [whole.slice(start, len(table)) for start, table in zip(starts, tables, strict=False)]


def summary_table(run: FinishedRun) -> pa.Table:
    config, fit, moments, field = run.config, run.fit, run.fit.moments, run.field
    axes = len(config.axis_names)
    row, axis = run.published.repeat(axes), np.tile(np.arange(axes), len(run.published))
    group, adjust = np.divmod(row, len(fit.settings.adjust))
    sources = pa.array([fit.source, "all groups"], pa.string())
    columns: dict[str, Any] = {
        **{name: keys.take(row) for name, keys in run.keys.items()},
        "column": pa.array(config.axis_names).take(axis),
        "rows": moments.rows[group],
        "effective_rows": moments.effective_rows[group],
        "bandwidth": _or_null(fit.bandwidth[row, axis]),
        "bandwidth_from": sources.take(fit.borrowed[group, axis].astype(int)),
        "mass_in_grid": field.mass_in_grid[row] if field else pa.nulls(len(row), pa.float64()),
    }
    if fit.smoothings and fit.smoothing.correlation is not None:
        matrices = np.array([smoothing.matrix for smoothing in fit.smoothings])
        columns["bandwidth_matrix"] = matrices[adjust, group, axis].tolist()
    if local := fit.local:
        greatest, least = local.factors(local.level_ranges)[group].T * fit.bandwidth[row, axis]
        columns["pilot_bandwidth"] = local.pilot.bandwidth[group, axis]
        columns |= {"least_bandwidth": least, "greatest_bandwidth": greatest}
    if fit.stops:
        columns["bandwidth_stop"] = pa.array(fit.stops).take(group)
    if fit.validated:
        chosen = fit.bandwidth[row, axis] / np.array(fit.settings.adjust)[adjust]
        curves = zip(chosen, (fit.validated[g].curve for g in group.tolist()), strict=True)
        points = [list(zip(h * curve[0], curve[1], strict=True)) for h, curve in curves]
        columns["cv_curve"] = pa.array(points, _CURVE)
    if config.estimate.transform and (transform := fit.statistics.transform):
        parameters = [column.parameters() for column in transform.columns]
        entries = [
            [(key, values[min(g, len(values) - 1)]) for key, values in parameters[k].items()]
            for g, k in zip(group.tolist(), axis.tolist(), strict=True)
        ]
        names = pa.array([column.name for column in transform.columns], pa.string())
        columns["transform"] = names.take(axis)
        columns["transform_parameters"] = pa.array(entries, pa.map_(pa.string(), pa.float64()))
    if fit.statistics.quartiles is not None:
        columns |= _shape_columns(run, group, axis)
    if fit.statistics.quantiles is not None:
        columns["quantiles"] = fit.statistics.quantiles[group, axis].tolist()
    return pa.table(columns)


def _or_null(values: Floats) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))


def _shape_columns(run: FinishedRun, group: Ints, axis: Ints) -> dict[str, Any]:
    statistics = run.fit.statistics
    assert statistics.quartiles is not None and statistics.outliers is not None
    moments, (q1, median, q3) = statistics.frame_moments, statistics.quartiles[group, axis].T
    modes = run.field and run.field.modes
    no_modes = pa.nulls(len(group), pa.list_(pa.float64()))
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
        "modes": pa.ListArray.from_arrays(*modes) if modes else no_modes,
    }
