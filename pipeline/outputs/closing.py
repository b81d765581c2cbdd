"""The few lines that close a run."""

from collections.abc import Sequence

from pipeline.outputs.layout import MANIFEST
from pipeline.outputs.result import Result


def value_range(values: Sequence[float], spec: str) -> str:
    """One value, or "least to greatest" if they differ as written."""
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def bandwidth_text(bandwidths: Sequence[Sequence[float]], axes: Sequence[str], sphere: bool) -> str:
    """From each axis's bandwidths over the groups."""
    ranges = [value_range(values, ",.5g" if max(values) >= 1e4 else ".4g") for values in bandwidths]
    if sphere or len(axes) == 1:
        return ranges[0] + (" km" if sphere else "")
    return ", ".join(f"{text} for {axis}" for text, axis in zip(ranges, axes, strict=True))


def closing_summary(result: Result) -> str:
    manifest, summary = result.manifest, result.summary.to_pydict()
    rows, grid, axes = manifest["rows"], manifest["grid"], manifest["grid"]["axes"]
    reasons = ", ".join(
        f"{count:,} {why.replace('_', ' ')}" for why, count in rows["dropped"].items()
    )
    groups = f" in {manifest['groups']['count']:,} groups" if manifest["groups"]["keys"] else ""
    bandwidth = bandwidth_text(
        [summary["bandwidth"][k :: len(axes)] for k in range(len(axes))], axes, grid["sphere"]
    )
    files = dict.fromkeys(name.split("/")[0] for name in (*manifest["checksums"], MANIFEST))
    lines = [
        (
            "Rows",
            f"{rows['used']:,} used{groups}, {rows['read'] - rows['used']:,} dropped"
            + (f" ({reasons})" if reasons else ""),
        ),
        ("Bandwidth", f"{bandwidth} ({', '.join(dict.fromkeys(summary['bandwidth_from']))})"),
        ("Grid", f"{' x '.join(map(str, grid['size']))} cells, {grid['value']} values"),
        ("Mass in grid", value_range(summary["mass_in_grid"], ".2%")),
        ("Output", str(result.path)),
        ("", ", ".join(files)),
        *(("Warning", warning) for warning in manifest["warnings"]),
    ]
    return "\n".join(f"{label:<14}{text}" for label, text in lines)
