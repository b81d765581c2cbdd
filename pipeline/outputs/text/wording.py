"""Put numbers and choices into words, for captions and the closing summary."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.estimation import estimator_of
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.space import Space

NAMED = 5  # How many things a message names.
# What kept a map's `auto` bandwidth from being narrower.
STOPS = {
    "quartiles": "the quartile rule's, as held-out rows gain nothing by a narrower one",
    "likelihood": "narrowed until held-out rows gained no more",
    "rounding": "narrowed down to the coordinates' rounding",
    "picture": "narrowed down to what a picture can show",
}


def value_range(values: Sequence[float], spec: str) -> str:
    """Return one value, or "least to greatest" if the two differ as written."""
    return " to ".join(dict.fromkeys(format(value, spec) for value in (min(values), max(values))))


def listed(names: Sequence[str], count: int | None = None) -> str:
    """Name the first few, and count the rest. Give the total `count` if `names` has only some."""
    more = (len(names) if count is None else count) - NAMED
    return "; ".join(names[:NAMED]) + (f"; and {more:,} more" if more > 0 else "")


def labelled_lines(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<14}{text}" for label, text in lines)


def by_column(remarks: Mapping[str, Sequence[str]]) -> list[str]:
    """Merge the remarks on several columns. Each names its column, unless all of them share it."""
    shared = [
        text for text in next(iter(remarks.values())) if all(text in r for r in remarks.values())
    ]
    return shared + [
        text if repr(name) in text else f"Column {name!r}: {text}"
        for name, texts in remarks.items()
        for text in texts
        if text not in shared
    ]


def bytes_text(count: float) -> str:
    power = min(int(math.log10(max(count, 1)) // 3), 5)
    number = f"{count / 1000**power:.3g}".replace("1e+03", "1000")
    return f"{number} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def dropped_text(reasons: Mapping[str, int]) -> str:
    causes = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in reasons.items())
    return f"{sum(reasons.values()):,} dropped" + (f" ({causes})" if causes else "")


def title(names: Sequence[str], quantity: str, space: Space, weight: str | None, by: str) -> str:
    subject = weight or "points" if space.is_map else ", ".join(names)
    weighted = f" (weight: {weight})" if weight and not space.is_map else ""
    return f"{quantity.capitalize()} of {subject}{weighted}" + (f" by {by}" if by else "")


def unit(names: Sequence[str], quantity: str, space: Space, weight: str | None) -> str:
    what = "share" if quantity == "density" else weight or "rows"
    flat = f"unit of {names[0]}" if len(names) == 1 else "unit area"
    return f"{quantity.capitalize()} ({what} per {f'{space.unit}²' if space.is_map else flat})"


def axis_labels(names: Sequence[str], space: Space) -> list[str]:
    if space.geographic:
        return ["Longitude", "Latitude"]
    return [f"{name} ({space.unit})" if space.is_map else name for name in names]


def bandwidth_text(bandwidths: Sequence[Sequence[float]], axes: Sequence[str], unit: str) -> str:
    """Return the range of each axis's bandwidths over the groups. A map's have a `unit`."""
    if len(axes) > 3:
        return value_range([value for values in bandwidths for value in values], ".4g")
    ranges = [value_range(values, ",.5g" if max(values) >= 1e4 else ".4g") for values in bandwidths]
    ranges = [f"{text} {unit}".strip() for text in ranges]
    if len(axes) == 1 or (unit and ranges[0] == ranges[1]):
        return ranges[0]
    return ", ".join(f"{text} for {axis}" for text, axis in zip(ranges, axes, strict=True))


def transform_text(transform: Mapping[str, Any] | None) -> str:
    """Describe a column's transform, given its entry in the manifest."""
    if transform is None:
        return "none"
    parameters = [f"{key} {value:.4g}" for key, value in transform.items() if key != "name"]
    return transform["name"] + (f" ({', '.join(parameters)})" if parameters else "")


def method_text(fit: Fit, widths: str = "") -> str:
    """Name the estimator with its widths, if they are given, its transforms and its limits."""
    settings, transform = fit.settings, fit.statistics.transform
    estimator = estimator_of(settings)
    text = estimator.title(settings)
    if widths and estimator.width_name:
        text += f", {estimator.width_name.lower()} {widths}"
    if transforms := transform and transform.describe():
        text += f" after {', '.join(map(transform_text, transforms))}"
    if np.isfinite(settings.support).any():
        text += " · reflected at the limits"
    if settings.region and estimator.has_kernel and settings.edge != "none":
        text += f" · {settings.edge} edge correction".replace("diggle", "Diggle's")
    if transform and any(transform.periodic):
        text += " · wrapped"
    return text


def caption(fit: Fit, rows: int, bandwidths: Floats) -> str:
    """Return the line under a picture. `bandwidths` is indexed by estimate and axis."""
    settings = fit.settings
    widths = bandwidth_text(bandwidths.T.tolist(), settings.names, settings.space.unit)
    return f"{rows:,} rows · {method_text(fit, widths)}"
