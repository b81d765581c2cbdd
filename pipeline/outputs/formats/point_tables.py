"""Write scores.parquet and samples.parquet."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config import Config
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.estimator import Scores
from pipeline.outputs.finished import Estimates
from pipeline.outputs.runs.layout import SAMPLES, SCORES
from pipeline.sources.queries import QueryBatch, QueryTable


def write_scores(
    queries: QueryTable, scorer: Scores, config: Config, folder: Path
) -> dict[str, object]:
    """Stream the table through the scorer, and return the manifest's `score` entry."""
    names = [config.output.rename.get(name, name) for name in queries.keep]
    kept = zip(names, queries.kept_types, strict=True)
    schema = pa.schema([*kept, ("log_density", pa.float64())])
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    # Compressing the scores would double the time to write them, and save next to nothing.
    compression = {**dict.fromkeys(names, "snappy"), "log_density": "none"}
    rows = unscored = 0
    path = folder / SCORES
    with pq.ParquetWriter(path, schema, use_dictionary=texts, compression=compression) as writer:
        for number, chunk in enumerate(queries.chunks()):
            if number == 1:
                scorer.look_ahead(queries.points_after(1))
            scores = iter(scorer.score([batch.points for batch in chunk if batch.points]))
            batches = []
            for batch in chunk:
                column = _in_input_order(batch, next(scores) if batch.points else None)
                batches.append(pa.record_batch([*batch.kept, column], schema=schema))
            table = pa.Table.from_batches(batches)
            rows, unscored = rows + len(table), unscored + table["log_density"].null_count
            writer.write_table(table)
    dropped = dict(sorted((+queries.dropped).items()))
    if no_estimate := unscored - queries.dropped.total():
        dropped["no_estimate"] = no_estimate
    if no_estimate and rows == unscored:
        raise _nothing_scored(config, no_estimate)
    return {"rows": rows, "scored": rows - unscored, "dropped": dropped, **scorer.describe()}


def _nothing_scored(config: Config, rows: int) -> DataError:
    remedy = "Check score.path and input.group_by."
    if config.input.time and config.input.time.bucket:
        remedy = (
            "Each period has an estimate of its own, so to score later rows, leave out "
            "input.time.bucket."
        )
    return DataError(
        f"No row could be scored: all {rows:,} belong to groups ({', '.join(config.key_names)}) "
        f"that have no estimate. {remedy}"
    )


def _in_input_order(batch: QueryBatch, scores: Floats | None) -> pa.Array:
    if scores is None:
        return pa.nulls(batch.rows, pa.float64())
    if batch.places is not None:
        scores, sorted_by_group = np.full(batch.rows, np.nan), scores
        scores[batch.places] = sorted_by_group
    missing = np.isnan(scores)
    return pa.array(scores, mask=missing if missing.any() else None)


def write_samples(draws: Floats, estimates: Estimates, folder: Path) -> None:
    """Write the draws, which are indexed by published estimate, draw and column."""
    config = estimates.config
    rows = estimates.published.repeat(draws.shape[1])
    columns = [keys.take(rows) for keys in estimates.keys.values()]
    columns += [draws[:, :, axis].ravel() for axis in range(draws.shape[2])]
    table = pa.table(columns, names=config.key_names + config.axis_names)
    pq.write_table(table, folder / SAMPLES, use_dictionary=config.key_names)
