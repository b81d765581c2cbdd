"""Run a job for each as-of in a range, for `backfill`."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from pipeline.config import Config
from pipeline.engine.inputs import Inputs
from pipeline.errors import ConfigError, DataError, PipelineError
from pipeline.outputs.history.history import History
from pipeline.outputs.runs.result import Result
from pipeline.outputs.runs.retention import fingerprint_of
from pipeline.outputs.text.closing import closing_facts
from pipeline.outputs.text.wording import labelled_lines
from pipeline.progress import Progress
from pipeline.sources.time.clock import Window, bucket_starts
from pipeline.sources.time.zones import HOUR, moment_of

MAX_RUNS = 100_000
# From a bucket's start, so many hours lead into the next one, however the clocks change.
_HOURS_TO_NEXT = {"hour": 1.25, "day": 36, "week": 24 * 10, "month": 24 * 45, "year": 24 * 500}


def as_ofs(config: Config, first: str, last: str) -> list[str]:
    """Return the times from `first` to `last`, a bucket apart, each rounded down to a bucket."""
    time = config.input.time
    start, stop = (Window.of(time, end) for end in (first, last))
    if not (time and time.bucket and start and stop):
        raise ConfigError("backfill needs input.time.window and input.time.bucket.")
    if stop.end < start.end:
        raise ConfigError(f"--from {first} lies after --to {last}.")
    ends, step = [start.end], int(_HOURS_TO_NEXT[time.bucket] * HOUR)
    if (stop.end - start.end) / step > MAX_RUNS:
        raise ConfigError(f"That range has more than {MAX_RUNS:,} runs, which is the limit.")
    while ends[-1] < stop.end:
        ends.append(
            int(bucket_starts(np.array([ends[-1] + step]), time.bucket, time.timezone)[0][0])
        )
    return [moment_of(end, time.timezone).isoformat() for end in ends]


def backfill(
    config: Config,
    times: list[str],
    run: Callable[[str], Result | None],
    force: bool,
    progress: Progress,
) -> str:
    """Run the job for each time in turn, and return a summary. It stops at the first failure."""
    outcomes: Counter[object] = Counter()
    for number, as_of in enumerate(times, start=1):
        progress.log(f"Run {number:,} of {len(times):,}, as of {as_of}")
        try:
            is_done = not force and _is_in_history(config, as_of)
            outcomes["unchanged" if is_done else closing_facts(run(as_of))["status"]] += 1
        except PipelineError as error:
            error.args = (f"As of {as_of}: {error}",)
            raise
    counts = ", ".join(f"{count:,} {status}" for status, count in outcomes.items())
    lines = [("As of", f"{times[0]} to {times[-1]}"), ("Runs", counts)]
    return labelled_lines([*lines, ("Output", config.output.path)])


def _is_in_history(config: Config, as_of: str) -> bool:
    """Return whether the run has been made, though `keep_runs` may have left only its history."""
    if not (config.output.history and config.output.keep_runs):
        return False  # The job itself will find its earlier run.
    window = Window.of(config.input.time, as_of)
    try:
        inputs = Inputs.listed(config, window)
    except DataError:
        return False  # The job will say why, or skip it.
    fingerprint = fingerprint_of(config, window, inputs.files, inputs.polygons.checksums)
    versioned = all(file.entry.version for file in inputs.files)
    return versioned and History(config).has_entered(fingerprint)
