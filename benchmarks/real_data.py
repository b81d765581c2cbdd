"""Selectors, transforms and histograms beside the `silverman` job, and `cv` beside statsmodels."""

import argparse
import tempfile
from functools import partial

import datasets
import numpy as np
from timing import measure, measure_compiled

ONE_COLUMN = {
    "`silverman`": {"bandwidth": "silverman"},
    "`sheather_jones`": {"bandwidth": "sheather_jones"},
    "`cv`": {"bandwidth": "cv"},
    "`transform: log`": {"transform": "log"},
    "`transform: boxcox`": {"transform": "boxcox"},
    "`transform: student_t`": {"transform": "student_t"},
    "`support`": {"support": [0, None]},
    "`adjust: [0.5, 1, 2]`": {"adjust": [0.5, 1, 2]},
    "`method: histogram`": {"method": "histogram"},
    "`method: knn`": {"method": "knn", "neighbors": 100},
}


def job(source, scratch, estimate):
    import pipeline

    result = pipeline.run(
        {
            "input": {"path": source, "columns": ["amount"]},
            "estimate": estimate,
            "output": {"path": scratch, "formats": ["parquet"]},
        },
        force=True,
    )
    return result.manifest["method"]["scans"]


def cv(library, columns):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5000, columns)) + 3 * (rng.random((5000, 1)) < 0.3)
    if library == "statsmodels":
        from statsmodels.nonparametric.kernel_density import KDEMultivariate

        return KDEMultivariate(rows, "c" * columns, bw="cv_ml").bw
    import pipeline

    return pipeline.KernelDensity(bandwidth="cv").fit(rows).bandwidth_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["jobs", "cv"])
    parser.add_argument("--rows", type=int, default=50_000_000)
    arguments, base = parser.parse_args(), None
    print("| job | s | MB | scans | times the `silverman` job |\n" + "| --- " * 5 + "|")
    for name, estimate in ONE_COLUMN.items() if "jobs" in arguments.parts else ():
        with tempfile.TemporaryDirectory() as scratch:
            call = partial(job, datasets.events(arguments.rows), scratch, estimate)
            seconds, megabytes, scans = measure_compiled(call, 3)
        base = base or seconds
        print(f"| {name} | {seconds:.2f} | {megabytes:.0f} | {scans} | {seconds / base:.1f} |")
    print("\n| `cv` on 5,000 rows | s | statsmodels, s | bandwidths differ by | times as fast |")
    print("| --- " * 5 + "|")
    for columns in (1, 2) if "cv" in arguments.parts else ():
        mine = measure_compiled(partial(cv, "kde-pipeline", columns), 3)
        theirs = measure(partial(cv, "statsmodels", columns), 1)
        print(
            f"| {columns} column(s) | {mine.seconds:.3f} | {theirs.seconds:.1f} | "
            f"{np.abs(mine.result / theirs.result - 1).max():.2%} | "
            f"{theirs.seconds / mine.seconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
