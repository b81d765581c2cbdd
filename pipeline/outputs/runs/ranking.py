"""Decide which of two runs is the newer one. `latest` and `keep_runs` both go by this."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_CLOCK_SKEW = timedelta(minutes=5)  # Between this machine and the scheduler that gave the as-of.


def started_at(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%dT%H%M%S").replace(tzinfo=UTC)


class Standing(NamedTuple):
    """A run's rank follows from when it was made and when its window ends."""

    run_id: str  # It starts with the time at which the run was made.
    as_of: str | None

    @property
    def is_premature(self) -> bool:
        """A run made before its as-of is premature: it cannot have seen all of its window."""
        latest_known = started_at(self.run_id) + _CLOCK_SKEW
        return bool(self.as_of and datetime.fromisoformat(self.as_of) > latest_known)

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
