"""Show a map that goes round a pole from above, in the azimuthal equidistant projection."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.space import Bounds

_PIXELS = 900


class PolarView:
    """Distances from the pole are true. Greenwich is down in the north, and up in the south."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds, self.sign = bounds, np.sign(sum(bounds[1]))
        self.radius = 90 - min(map(abs, bounds[1]))
        self.extent = (-self.radius, self.radius) * 2

    @classmethod
    def suited_to(cls, bounds: Bounds) -> "PolarView | None":
        (west, east), (south, north) = bounds
        return cls(bounds) if east - west > 180 and (south >= 45 or north <= -45) else None

    def place(self, lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
        distance, angle = 90 - self.sign * lat, np.radians(lon)
        distance = np.where(distance <= self.radius, distance, np.nan)
        return distance * np.sin(angle), -self.sign * distance * np.cos(angle)

    def image(self, values: Floats) -> Floats:
        """Resample values by longitude and latitude into an image indexed by x and then y."""
        x, y = np.meshgrid(*[np.linspace(-self.radius, self.radius, _PIXELS)] * 2, indexing="ij")
        (west, east), (south, north) = self.bounds
        across = (np.degrees(np.arctan2(x, -self.sign * y)) - west) % 360 / (east - west)
        up = (self.sign * (90 - np.hypot(x, y)) - south) / (north - south)
        i = (across * values.shape[0]).astype(int).clip(0, values.shape[0] - 1)
        j = (up * values.shape[1]).astype(int).clip(0, values.shape[1] - 1)
        return np.where((across <= 1) & (up >= 0) & (up <= 1), values[i, j], np.nan)

    def label(self, axes: Axes) -> None:
        axes.set_axis_off()
        line: dict[str, Any] = {"color": "white", "alpha": 0.25, "linewidth": 0.6}
        for lon, name in ((0, "0°"), (90, "90°E"), (180, "180°"), (270, "90°W")):
            x, y = self.place(np.full(2, lon), self.sign * np.array([90, 90 - 0.999 * self.radius]))
            axes.plot(x, y, **line)
            axes.text(0.92 * x[1], 0.95 * y[1], name, color="0.8", size=9, ha="center", va="center")
        for distance in MaxNLocator(4).tick_values(0, self.radius)[1:]:
            if distance < 0.95 * self.radius:
                x, y = self.place(np.arange(361.0), np.full(361, self.sign * (90 - distance)))
                axes.plot(x, y, **line)
                name = f"{90 - distance:g}°{'N' if self.sign > 0 else 'S'}"
                axes.text(x[45], y[45], name, color="0.8", size=9)
