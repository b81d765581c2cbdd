"""What curves and images have in common: the slide's size, and cropping to the mass."""

import numpy as np

from pipeline.kde.arrays import Floats

SLIDE = (12.8, 7.2)  # Inches, 16:9.


def occupied(profile: Floats, tail: float) -> slice:
    """The cells between two tails of the mass, and a margin. Far outliers would squash the rest."""
    share = np.cumsum(profile)
    if not share[-1] > 0:
        return slice(0, len(profile))
    first, last = np.searchsorted(share, np.array([tail, 1 - tail]) * share[-1]).tolist()
    margin = (last - first) // 8 + 2
    return slice(max(first - margin, 0), min(last + margin + 1, len(profile)))
