"""Say which files a run holds and what its manifest tells: for one estimate, or for `each`."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pipeline.config import Config
from pipeline.config.formats import FORMATS
from pipeline.config.schema import EACH_AXIS, EACH_KEY
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.formats.region_table import write_region
from pipeline.outputs.formats.summary_table import write_each_summary, write_summary
from pipeline.outputs.formats.writers import module_of
from pipeline.outputs.formats.zone_table import write_zones
from pipeline.outputs.runs.manifest import describe_estimate
from pipeline.outputs.text.wording import by_column

Writer = Callable[[Path], None]

# In a manifest, these entries are given again for each column under `each`.
_OF_A_COLUMN = "rows", "groups", "grid", "method", "bandwidth", "transform"


class Contents(Protocol):
    """These are the contents of a run that is ready to be published."""

    def writers(self) -> list[Writer]:
        """Return functions that each write some files into the run's folder."""

    def describe(self) -> dict[str, Any]:
        """Return the manifest's entries, once the writers have run."""


def _formats(config: Config) -> list[str]:
    return [name for name in FORMATS if name in config.output.formats] if config.grid else []


@dataclass(frozen=True)
class OneEstimate:
    """This run estimates one set of coordinates, in any number of groups."""

    run: FinishedRun

    def writers(self) -> list[Writer]:
        run, field = self.run, self.run.field
        run.remarks.clear()  # This may be a second attempt.
        writers: list[Writer] = [partial(write_summary, run)]
        if field and field.region:
            writers.append(partial(write_region, field.region))
        if field and run.polygons.zones:
            writers.append(partial(write_zones, run, field, run.polygons.zones))
        return writers + [partial(module_of(f).write, run, field) for f in _formats(run.config)]

    def describe(self) -> dict[str, Any]:
        return describe_estimate(self.run)


@dataclass(frozen=True)
class EachColumn:
    """This run holds a one-column estimate for each name under `input.each`."""

    config: Config
    runs: Mapping[str, FinishedRun]
    empty: Mapping[str, str]  # Why each of the other columns has no rows.

    def writers(self) -> list[Writer]:
        runs = list(self.runs.values())
        formats = [module_of(name).write_each for name in _formats(self.config)]
        return [partial(write, self.config, runs) for write in (write_each_summary, *formats)]

    def describe(self) -> dict[str, Any]:
        """Count rows, groups and scans over all the columns, as if the table had been melted."""
        parts = {run.config.axis_names[0]: describe_estimate(run) for run in self.runs.values()}
        first, all_parts = next(iter(parts.values())), parts.values()
        for grid in (part["grid"] for part in all_parts if part["grid"]):
            grid["axes"] = [EACH_AXIS]
        rows = {key: sum(part["rows"][key] for part in all_parts) for key in ("read", "used")}
        dropped = sum((Counter(part["rows"]["dropped"]) for part in all_parts), Counter())
        scans = sum(part["method"]["scans"] for part in all_parts)
        left_out = [f"Column {name!r} is left out. {why}" for name, why in self.empty.items()]
        return first | {
            "config": self.config.recorded(),
            "files_read": max(part["files_read"] for part in all_parts),
            "rows": rows | {"dropped": dict(sorted(dropped.items()))},
            "groups": {
                "keys": [EACH_KEY, *self.config.key_names],
                "count": sum(part["groups"]["count"] for part in all_parts),
            },
            "grid": None,
            "method": first["method"] | {"scans": scans, "parts": [], "reason": None},
            "transform": None,
            "each": {name: {key: parts[name][key] for key in _OF_A_COLUMN} for name in parts},
            "warnings": left_out + by_column({name: parts[name]["warnings"] for name in parts}),
            "hints": by_column({name: parts[name]["hints"] for name in parts}),
        }
