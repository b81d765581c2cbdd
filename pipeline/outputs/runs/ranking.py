"""Which of two runs is the newer one. `latest` and `keep_runs` both go by this."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_CLOCK_SKEW = timedelta(minutes=5)  # Between this machine and the scheduler that gave the as-of.


class Standing(NamedTuple):
    """What a run's rank follows from."""

    run_id: str  # It starts with the time at which the run was made.
    as_of: str | None

    @property
    def is_premature(self) -> bool:
        """Whether it was made before its as-of, and so cannot have seen all of its window."""
        made = datetime.strptime(self.run_id[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
        return bool(self.as_of and datetime.fromisoformat(self.as_of) > made + _CLOCK_SKEW)

    def outranks(self, later: "Standing") -> bool:
        """Return whether this run stays ahead of one that is made after it."""
        if not (self.as_of and later.as_of) or self.is_premature:
            return False
        theirs = datetime.fromisoformat(later.as_of)
        return later.is_premature or datetime.fromisoformat(self.as_of) > theirs


def newest_first(runs: Iterable[Standing]) -> list[Standing]:
    """Order runs as if each had been published in turn, behind those that outrank it."""
    ranked: list[Standing] = []
    for run in sorted(runs):
        ahead = (place + 1 for place, other in enumerate(ranked) if other.outranks(run))
        ranked.insert(max(ahead, default=0), run)
    return ranked
