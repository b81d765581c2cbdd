"""Write the report's words and its table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.fields.field import Field
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.text.wording import STOPS, bandwidth_text, dropped_text, method_text

_HOW = {
    "given": "as given in the config",
    "grid": "from the grid's cells",
    "freedman_diaconis": "by the Freedman-Diaconis rule, from the exact quartiles",
    "auto": "by Silverman's rule, from the exact quartiles, and never finer than the data's "
    "rounding",
    "silverman": "by Silverman's rule, from the exact quartiles",
    "normal": "by the normal reference rule, from the standard deviation",
    "scott": "by Scott's rule, from the standard deviation",
    "sheather_jones": "by the Sheather-Jones plug-in",
    "cv": "by the leave-one-out likelihood",
    "all groups": "from all groups together",
}
_NOT_IN_THE_TABLE = ("cv_curve", "bandwidth_stop", "bandwidth_matrix", "transform_parameters")

Row = dict[str, Any]


def summary_rows(
    run: FinishedRun, summary: pa.Table, shown: Ints
) -> tuple[list[str], Iterator[list[Row]]]:
    """Return the columns of the page's table, and the rows of each estimate that is shown."""
    axes = len(run.config.axis_names)
    places = run.published.searchsorted(shown)[:, None] * axes + np.arange(axes)
    rows = summary.drop_columns(run.config.key_names).take(places.ravel()).to_pylist()
    columns = [name.replace("_", " ") for name in rows[0] if name not in _NOT_IN_THE_TABLE]
    return columns, (rows[k : k + axes] for k in range(0, len(rows), axes))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value[:5])) + (", …" if len(value) > 5 else "")
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.5g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value[:60]


def group_facts(run: FinishedRun, estimate: int, rows: list[Row]) -> dict[str, Any]:
    config, facts = run.config, [("Rows", f"{rows[0]['rows']:,}")]
    if name := run.estimator.width_name:
        widths = run.fit.bandwidth[estimate, :, None].tolist()
        sources = [row["bandwidth_from"] for row in rows]
        phrases = (_HOW.get(source, f"by the rule {source}") for source in sources)
        how = " and ".join(dict.fromkeys(phrases))
        if stop := rows[0].get("bandwidth_stop"):
            how = STOPS[stop] if sources[0] == "auto" else how
        factor = run.fit.settings.adjust[estimate % len(run.fit.settings.adjust)]
        text = f"{bandwidth_text(widths, config.axis_names, run.fit.settings.space.unit)}, {how}"
        facts.append((name, text if factor == 1 else f"{text}, times {factor:g}"))
        facts.append(("Mass outside the grid", f"{max(1 - rows[0]['mass_in_grid'], 0):.2%}"))
    curve = [p for p in rows[0].get("cv_curve") or () if np.isfinite(p["log_likelihood"])]
    return {
        "facts": facts,
        "table": [[_cell(v) for k, v in row.items() if k not in _NOT_IN_THE_TABLE] for row in rows],
        "likelihood": [[float(f"{v:.6g}") for v in point.values()] for point in curve],
        "bandwidth": rows[0]["bandwidth"],
    }


def run_facts(run: FinishedRun, field: Field, shown: int) -> list[tuple[str, str]]:
    used = int(run.fit.moments.rows.sum())
    size, means = " x ".join(f"{n:,}" for n in field.grid.size), field.cell_means
    facts = [
        ("Method", method_text(run.fit)),
        ("Grid", f"{size} cells, {'means over them' if means else 'values at their centres'}"),
        ("All rows", f"{used:,} used, {dropped_text(run.reading.dropped)}"),
    ]
    if window := run.dataset.reader.selection.window:
        ends = window.describe(run.dataset.reader.selection.zone)
        facts.append(("Window", f"{ends['start']} to {ends['as_of']}"))
    if run.keys:
        left_out = f"; this page has the {shown:,} largest" if shown < len(run.published) else ""
        facts.append(("Groups", f"{len(run.published):,}{left_out}"))
    return facts
