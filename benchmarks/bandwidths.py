"""The integrated squared error of each selector and transform, on densities that are known."""

import argparse
import warnings

import numpy as np
from scipy import stats

import pipeline

MIXTURE = stats.Mixture([stats.Normal(mu=-10), stats.Normal(mu=10)])
DENSITIES = {
    "normal": (stats.Normal(), (-8, 8), None),
    "mixture": (MIXTURE, (-40, 40), None),
    "lognormal": (stats.exp(stats.Normal()), (-4, 60), [0, None]),
    "uniform": (stats.Uniform(a=0, b=1), (-1, 3), [0, 1]),
}
ESTIMATES = {
    **{
        f"`{r}`": {"bandwidth": r} for r in ("silverman", "normal", "scott", "sheather_jones", "cv")
    },
    **{f"`{t}`": {"transform": t} for t in ("log", "sqrt", "square", "boxcox", "student_t")},
    "`support`": {"support": True},
    "`support`, `sheather_jones`": {"support": True, "bandwidth": "sheather_jones"},
    "`histogram`": {"method": "histogram"},
}


def squared_error(truth, bounds, x, options):
    if options.get("method"):
        found = pipeline.density(x, **options)
        at = np.linspace(*bounds, 16_001)[1::2]
        cells = np.searchsorted(found.grid.edges(0), at, "right")
        values = np.pad(found.values, 1)[cells]
    else:
        found = pipeline.density(x, bounds=bounds, size=8000, value="mean", **options)
        at, values = found.axes[0], found.values
    return ((values - truth.pdf(at)) ** 2).mean() * np.ptp(bounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for rows in arguments.rows:
        print(f"\n| {rows:,} rows | {' | '.join(DENSITIES)} |\n" + "| --- " * 5 + "|")
        draws = {
            name: [truth.sample(rows, rng=seed) for seed in range(arguments.draws)]
            for name, (truth, _, _) in DENSITIES.items()
        }
        for label, options in ESTIMATES.items():
            cells = []
            for name, (truth, bounds, support) in DENSITIES.items():
                needs_limit = (
                    options.get("support") or options.get("transform", "student_t") != "student_t"
                )
                if needs_limit and not support:
                    cells.append("")
                    continue
                own = options | ({"support": support} if options.get("support") else {})
                errors = [squared_error(truth, bounds, x, own) for x in draws[name]]
                cells.append(f"{np.mean(errors):.1e}".replace("e-0", "e-"))
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
