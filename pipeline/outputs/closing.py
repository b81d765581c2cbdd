"""The few lines that close a run."""

from collections.abc import Mapping, Sequence

from pipeline.outputs.layout import MANIFEST
from pipeline.outputs.result import Result


def value_range(values: Sequence[float], spec: str) -> str:
    """One value, or "least to greatest" if they differ as written."""
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def bandwidth_text(bandwidths: Sequence[Sequence[float]], axes: Sequence[str], sphere: bool) -> str:
    """From each axis's bandwidths over the groups."""
    if len(axes) > 3:
        return value_range([value for values in bandwidths for value in values], ".4g")
    ranges = [value_range(values, ",.5g" if max(values) >= 1e4 else ".4g") for values in bandwidths]
    if sphere or len(axes) == 1:
        return ranges[0] + (" km" if sphere else "")
    return ", ".join(f"{text} for {axis}" for text, axis in zip(ranges, axes, strict=True))


def _dropped(reasons: Mapping[str, int]) -> str:
    listed = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in reasons.items())
    return f"{sum(reasons.values()):,} dropped" + (f" ({listed})" if listed else "")


def closing_summary(result: Result) -> str:
    manifest, summary = result.manifest, result.summary.to_pydict()
    rows, config, axes = (
        manifest["rows"],
        manifest["config"],
        list(dict.fromkeys(summary["column"])),
    )
    groups = f" in {manifest['groups']['count']:,} groups" if manifest["groups"]["keys"] else ""
    per_axis = [summary["bandwidth"][k :: len(axes)] for k in range(len(axes))]
    bandwidth = bandwidth_text(per_axis, axes, sphere=bool(config["input"]["lon"]))
    lines = [
        ("Rows", f"{rows['used']:,} used{groups}, {_dropped(rows['dropped'])}"),
        ("Bandwidth", f"{bandwidth} ({', '.join(dict.fromkeys(summary['bandwidth_from']))})"),
    ]
    if grid := manifest["grid"]:
        lines.append(
            ("Grid", f"{' x '.join(map(str, grid['size']))} cells, {grid['value']} values")
        )
        lines.append(("Mass in grid", value_range(summary["mass_in_grid"], ".2%")))
    if score := manifest["score"]:
        lines.append(("Scores", f"{score['scored']:,} rows, {_dropped(score['dropped'])}"))
    if sample := config["sample"]:
        lines.append(("Samples", f"{sample['rows']:,} rows" + " for each group" * bool(groups)))
    files = dict.fromkeys(name.split("/")[0] for name in (*manifest["checksums"], MANIFEST))
    lines += [("Output", str(result.path)), ("", ", ".join(files))]
    lines += [("Warning", warning) for warning in manifest["warnings"]]
    return "\n".join(f"{label:<14}{text}" for label, text in lines)
