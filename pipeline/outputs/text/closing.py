"""Write the few lines that close a run."""

from collections import Counter
from typing import Any

from pipeline.outputs.runs.layout import MANIFEST
from pipeline.outputs.runs.result import Result
from pipeline.outputs.text import wording


def closing_facts(result: Result | None) -> dict[str, object]:
    """Return what `run --json` prints."""
    manifest: dict[str, Any] = result.manifest if result else {"rows": {"used": 0}, "warnings": []}
    return {
        "status": "empty" if result is None else "unchanged" if result.reused else "published",
        "path": result and str(result.path),
        "latest": bool(result and not result.superseded),
        "rows": manifest["rows"]["used"],
        "warnings": manifest["warnings"],
        "alerts": [],
    }


def closing_summary(result: Result | None) -> str:
    if result is None:
        return wording.labelled_lines([("Empty", "There are no rows, so nothing was published.")])
    manifest, config = result.manifest, result.manifest["config"]
    groups = f" in {manifest['groups']['count']:,} groups" if manifest["groups"]["keys"] else ""
    lines = []
    if result.reused:
        advice = "Same inputs, config and version: nothing to do. --force runs it again."
        lines.append(("Unchanged", advice))
    dropped = wording.dropped_text(manifest["rows"]["dropped"])
    lines.append(("Rows", f"{manifest['rows']['used']:,} used{groups}, {dropped}"))
    if read := manifest.get("table"):
        step = "snapshot" if read["format"] == "iceberg" else "version"
        lines.append(("Table", f"{read['format'].capitalize()}, {step} {read['version']}"))
    if window := manifest.get("window"):
        lines.append(("Window", f"{window['start']} to {window['as_of']}"))
    if config.get("incremental"):
        lines.append(("Files", f"{manifest['files_read']:,} of {len(manifest['inputs']):,} read"))
    for name, column in result.each.items():
        facts = "; ".join(f"{label.lower()} {text}" for label, text in _estimate_lines(column))
        lines.append(("Column", f"{name}: {column.manifest['rows']['used']:,} rows; {facts}"))
    lines += [] if result.each else _estimate_lines(result)
    if score := manifest["score"]:
        dropped = wording.dropped_text(score["dropped"])
        lines.append(("Scores", f"{score['scored']:,} rows, {dropped}"))
    if sample := config["sample"]:
        lines.append(("Samples", f"{sample['rows']:,} rows{' for each group' if groups else ''}"))
    files = dict.fromkeys(name.split("/")[0] for name in (*manifest["checksums"], MANIFEST))
    lines += [("Output", str(result.path)), ("", ", ".join(files))]
    if result.superseded and result.standing.is_premature:
        lines.append(("", "latest.json stays as it is, since this run's as-of has not yet come."))
    elif result.superseded:
        lines.append(("", "latest.json stays on a run of a later window."))
    if deleted := result.deleted_runs:
        text = f"{len(deleted):,} older run(s), by keep_runs: {wording.listed(deleted)}"
        lines.append(("Deleted", text))
    lines += [("Warning", warning) for warning in manifest["warnings"]]
    lines += [("Hint", hint) for hint in manifest.get("hints", ())]
    return wording.labelled_lines(lines)


def _estimate_lines(result: Result) -> list[tuple[str, str]]:
    """Return the lines on the bandwidth and the grid."""
    manifest, config, lines = result.manifest, result.manifest["config"], []
    # Leave out the keys, which may be dates that Python cannot hold.
    summary = result.summary.drop_columns(manifest["groups"]["keys"]).to_pydict()
    axes = list(dict.fromkeys(summary["column"]))
    if (method := config["estimate"]["method"]) == "knn":
        lines.append(("Neighbours", f"{config['estimate']['neighbors']:,}"))
    else:
        per_axis = [summary["bandwidth"][k :: len(axes)] for k in range(len(axes))]
        sphere = manifest.get("sphere", bool(config["input"]["lon"]))
        unit = "km" if sphere else manifest["bandwidth"].get("unit") or ""
        text = wording.bandwidth_text(per_axis, axes, unit)
        sources = ", ".join(dict.fromkeys(summary["bandwidth_from"]))
        if stops := Counter(summary.get("bandwidth_stop", ())):
            (stop, count), *others = stops.most_common()
            among = f", in {count // len(axes):,} of the groups" if others else ""
            sources += f": {wording.STOPS[stop]}{among}"
        lines.append(("Bandwidth" if method == "kde" else "Bin width", f"{text} ({sources})"))
    if "least_bandwidth" in summary:
        extremes = summary["least_bandwidth"] + summary["greatest_bandwidth"]
        per_axis = [extremes[k :: len(axes)] for k in range(len(axes))]
        lines.append(("Adaptive", f"{wording.bandwidth_text(per_axis, axes, unit)} among the rows"))
    if transforms := manifest.get("transform"):
        lines.append(("Transform", ", ".join(map(wording.transform_text, transforms))))
    if grid := manifest["grid"]:
        text = f"{' x '.join(map(str, grid['size']))} cells, {grid['value']} values"
        if grid.get("sparse"):
            text += "; sparse, so the table leaves out negligible cells (output.sparse)"
        lines.append(("Grid", text))
    if grid and method != "knn":
        lines.append(("Mass in grid", wording.value_range(summary["mass_in_grid"], ".2%")))
    return lines
