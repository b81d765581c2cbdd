"""Write report.html, with its contents as JSON inside. Its script sets text, and never markup."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pyarrow as pa
from ruamel.yaml import YAML

from pipeline.config.schema import EACH_KEY, Config
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.field import Field
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region, masked
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.formats.summary_table import summaries_alike, summary_table
from pipeline.outputs.geo.georeference import projection_of
from pipeline.outputs.plots.coastlines import coastlines
from pipeline.outputs.plots.colours import COLOURS, colour_scale
from pipeline.outputs.plots.curves import visible_cells
from pipeline.outputs.plots.framing import finite, occupied, planes, recentred
from pipeline.outputs.report.facts import group_facts, run_facts, summary_rows
from pipeline.outputs.report.packing import FAINTEST, STEPS, packed
from pipeline.outputs.runs.layout import REPORT
from pipeline.outputs.runs.manifest import versions
from pipeline.outputs.text.hints import hints
from pipeline.outputs.text.labels import label_of
from pipeline.outputs.text.run_warnings import warnings
from pipeline.outputs.text.wording import axis_labels, by_column, title, unit

MAX_GROUPS = 1000  # The page keeps those with the most weight.
_DENSITY_BYTES, _CONFIG_LETTERS, _OUTLINE_POINTS = 5_000_000, 50_000, 50_000
_SCRIPTS = ("drawing.js", "image.js", "curve.js", "main.js")


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    contents = _contents(run, field, summary_table(run), share=1)
    _write_page(contents | {"config": _config_text(run.config)}, folder)


def write_each(config: Config, runs: Sequence[FinishedRun], folder: Path) -> None:
    """Write a page that lists the columns as it would groups."""
    parts, groups = {}, []
    for run, summary in zip(runs, summaries_alike(runs), strict=True):
        assert run.field is not None
        name, summary = run.config.axis_names[0], summary.drop_columns(EACH_KEY)
        parts[name] = part = _contents(run, run.field, summary, share=1 / len(runs))
        for group in part["groups"]:
            label = ", ".join(filter(None, [name, group["label"]]))
            groups.append(group | {"label": label, "facts": group["facts"] + part["facts"]})
    words = config.estimate.quantity, FLAT, config.input.weight
    overall = {
        "title": title(["each column"], *words, ", ".join(config.key_names)),
        "unit": unit(["the column"], *words),
        "groups": groups,
        "keys": ", ".join([EACH_KEY, *config.key_names]),
        "facts": [],
        "warnings": by_column({name: part["warnings"] for name, part in parts.items()}),
        "config": _config_text(config),
    }
    _write_page(next(iter(parts.values())) | overall, folder)


def _write_page(data: dict[str, Any], folder: Path) -> None:
    files = resources.files("pipeline.outputs.report")
    script = "".join((files / name).read_text("utf-8") for name in _SCRIPTS)
    contents = json.dumps(data, separators=(",", ":"), allow_nan=False)
    substitutions = {
        "hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "script": script,
        "data": contents.replace("<", "\\u003c"),
    }
    page = (files / "page.html").read_text("utf-8")
    for name, text in substitutions.items():  # The users' own text goes in last.
        page = page.replace(f"{{{{{name}}}}}", text, 1)
    (folder / REPORT).write_text(page, "utf-8")


def _contents(run: FinishedRun, field: Field, summary: pa.Table, share: float) -> dict[str, Any]:
    """Return what the page shows of an estimate, within this share of the page's limits."""
    config, grid, shown = run.config, field.grid, np.sort(run.heaviest[: int(share * MAX_GROUPS)])
    most_bytes = int(share * _DENSITY_BYTES) // len(shown)
    words = config.axis_names, config.estimate.quantity, grid.space, config.input.weight
    columns, by_estimate = summary_rows(run, summary, shown)
    groups = []
    for estimate, rows in zip(shown.tolist(), by_estimate, strict=True):
        view_grid, values = field.view(estimate)
        values = masked(field.region, view_grid, view_grid.whole, values, 0.0)
        views = _views(run, estimate, view_grid, finite(values), most_bytes)
        for view in views:
            view["averaged"] |= bool((view_grid.cell > 1.001 * grid.cell).any())
        label = label_of(run, estimate, 100) if run.keys else ""
        groups.append({"label": label, "views": views, **group_facts(run, estimate, rows)})
    return {
        "title": title(*words, ", ".join(config.key_names)),
        "unit": unit(*words),
        "sphere": grid.space.geographic,
        "isMap": config.is_map,
        "stepped": run.estimator.stepped,
        "scale": {"steps": STEPS, "faintest": FAINTEST},
        "colours": mpl.colormaps[COLOURS](np.arange(256), bytes=True).ravel().tolist(),
        "coast": _coast(run, grid),
        "outline": field.region and _outline(field.region),
        "groups": groups,
        "first": int(shown.searchsorted(run.heaviest[0])),
        "keys": ", ".join(config.key_names),
        "columns": columns,
        "facts": run_facts(run, field, len(shown)),
        "warnings": [*warnings(run), *hints(run)],
        "version": versions()["kde-pipeline"],
    }


def _views(
    run: FinishedRun, estimate: int, grid: Grid, values: Floats, most_bytes: int
) -> list[dict[str, Any]]:
    names, crop = (
        run.config.axis_names,
        not (run.fit.settings.grid and run.fit.settings.grid.bounds),
    )
    if len(names) == 1:
        cells = visible_cells(values[None]) if crop else grid.whole[0]
        cropped = grid.subgrid([cells])  # The page has no use for a tail that is off its axis.
        view, _ = packed(cropped, values[cells], min(most_bytes // 2, 8000))
        rows = Sampled.of(run.fit.statistics, int(run.fit.group_of[estimate]))
        home = cropped.bounds
        bars = None if run.estimator.stepped else rows.histogram(*home[0])
        view["bars"] = bars and {
            "heights": [float(f"{height:.3g}") for height in bars[0]],
            "ends": bars[1][[0, -1]].tolist(),
        }
        return [view | {"names": names, "home": home, "quartiles": rows.quartiles_drawn.tolist()}]
    if crop:
        grid, (values,) = recentred(grid, values[None])
    views, pairs = [], list(planes(grid, values))
    for x, y, image in pairs:
        plane = Grid((grid.bounds[x], grid.bounds[y]), image.shape, grid.space)
        view, means = packed(plane, image, most_bytes // len(pairs))
        mass = [occupied(image.sum(axis=1 - axis), 0.002) for axis in range(2)]
        view["home"] = plane.subgrid(mass).bounds if crop else plane.bounds
        low, _ = colour_scale([means], run.config.is_map)
        views.append(view | {"names": axis_labels([names[x], names[y]], grid.space), "low": low})
    return views


def _coast(run: FinishedRun, grid: Grid) -> dict[str, Any] | None:
    if not run.config.is_map:
        return None
    to_plane = projection_of(run.config)
    if to_plane:
        low, high = grid.low, grid.high
    elif np.ptp(grid.bounds[0]) > 120:
        low, high = np.array([-180.0, -90]), np.array([179.999, 90])
    else:
        margin = grid.high - grid.low  # A wide screen shows more than the grid.
        low, high = np.maximum(grid.low - margin, [-180, -90]), grid.high + margin
    points = coastlines(tuple(zip(low.tolist(), high.tolist(), strict=True)), to_plane)
    return _as_steps(points, float((high - low).max()) / 36_000)


def _outline(region: Region) -> dict[str, Any]:
    step = float(np.ptp(region.bounds, axis=1).min()) / 10_000
    stride = len(region.points) // _OUTLINE_POINTS + 1
    rings = np.split(region.points, region.starts[1:-1])
    lines = [np.vstack([ring[:-1:stride], ring[-1:], [np.nan] * 2]) for ring in rings]
    return _as_steps(np.vstack(lines), step)


def _as_steps(points: Floats, step: float) -> dict[str, Any]:
    """Encode lines, which have NaN between them, as whole steps from point to point."""
    drawn = ~np.isnan(points[:, 0])
    steps = np.diff(np.rint(points[drawn] / step), axis=0, prepend=0).astype(np.int64)
    starts = np.flatnonzero(~np.append(False, drawn[:-1])[drawn])
    return {"step": step, "steps": steps.ravel().tolist(), "starts": starts.tolist()}


def _config_text(config: Config) -> str:
    text, yaml = io.StringIO(), YAML(typ="safe")
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(config.recorded(exclude_none=True), text)
    if len(whole := text.getvalue()) > _CONFIG_LETTERS:
        return whole[:_CONFIG_LETTERS] + "…\n(manifest.json has the rest)"
    return whole
