"""How likely held-out rows are under a map's default bandwidth, beside the best fixed one.

A fifth of the rows are held out. Their density is summed over every pair, and 0.1% of a uniform
background over the rows' box is mixed in. The best is sought above the documented floor.
"""

import argparse

import datasets
import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import pipeline

RADIUS_KM = 6371.0088
HELD_OUT = 3000


def shapes(rng, earthquakes):
    """Yield each map's name, longitudes, latitudes and weights."""
    cities = pq.read_table(datasets.cities())
    yield "world cities", cities["lon"].to_numpy(), cities["lat"].to_numpy(), None
    towns = pq.read_table("configs/data/cities")
    yield (
        "large cities, by population",
        *(towns[c].to_numpy() for c in ("longitude", "latitude", "population")),
    )
    if earthquakes:
        quakes = pyarrow.csv.read_csv(earthquakes)
        yield "earthquakes", quakes["Longitude"].to_numpy(), quakes["Latitude"].to_numpy(), None
    rows = 200_000
    along, street = rng.normal(0, 3, rows), rng.normal(0, 3, rows) // 0.4 * 0.4
    street, swap = street + rng.normal(0, 0.015, rows), rng.random(rows) < 0.5
    x, y = np.where(swap, along, street), np.where(swap, street, along)
    yield "points along streets", 2.35 + x / 73, 48.85 + y / 111, None
    centres = np.array([[-74, 40.7], [-87.6, 41.9], [-118.2, 34], [-95.4, 29.8]])
    places = centres[rng.integers(4, size=rows)] + rng.normal(0, 0.12, (rows, 2))
    yield "four cities far apart", *places.T, None
    yield "one plain blob", rng.normal(10, 1, rows), rng.normal(45, 0.7, rows), None


def vectors(lon, lat):
    lon, lat = np.radians(lon), np.radians(lat)
    ring = np.cos(lat)
    return RADIUS_KM * np.column_stack([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])


def likelihoods(train, weights, test, test_weights, area, bandwidths):
    """The mean log density of the test rows at each bandwidth, from a histogram of distances."""
    shortest, bins = min(bandwidths) / 30, 1000
    step = np.log(2 * RADIUS_KM / shortest) / bins
    counts = np.empty((len(test), bins + 1))
    for row, place in zip(counts, test, strict=True):
        chords = np.sqrt(np.maximum(2 * (RADIUS_KM**2 - train @ place), shortest**2))
        row[:] = np.bincount(
            np.rint(np.log(chords / shortest) / step).astype(int), weights, bins + 1
        )
    halves = shortest * np.exp(step * np.arange(bins + 1)) / 2 / RADIUS_KM
    arcs = 2 * RADIUS_KM * np.arcsin(np.minimum(halves, 1))
    h = np.array(bandwidths)
    density = (
        counts @ (np.exp(-0.5 * (arcs[:, None] / h) ** 2) / (2 * np.pi * h**2)) / weights.sum()
    )
    return np.average(np.log(0.999 * density + 0.001 / area), axis=0, weights=test_weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earthquakes", help="a CSV file with Longitude and Latitude")
    rng = np.random.default_rng(0)
    print("| map | rows | `auto`, km | best, km | loss | `silverman`, km | loss |")
    print("| --- " * 7 + "|")
    for name, lon, lat, weights in shapes(rng, parser.parse_args().earthquakes):
        held = rng.random(len(lon)) < 0.2
        chosen = {
            rule: pipeline.density_map(
                lon[~held],
                lat[~held],
                weights=None if weights is None else weights[~held],
                bandwidth=rule,
            ).bandwidth
            for rule in ("auto", "silverman")
        }
        weights = np.ones(len(lon)) if weights is None else weights.astype(float)
        test = rng.permutation(np.flatnonzero(held))[:HELD_OUT]
        box = np.radians(np.ptp(lon)) * np.ptp(np.sin(np.radians(lat))) * RADIUS_KM**2
        floor = (
            111.2
            * max(
                np.ptp(np.quantile(c, [0.015, 0.985]))
                for c in (lon * np.cos(np.radians(np.abs(lat).min())), lat)
            )
            / 1500
        )
        ladder = np.geomspace(floor, 2 * chosen["silverman"], 60)
        places = vectors(lon, lat)
        auto, silverman, *fixed = likelihoods(
            places[~held],
            weights[~held],
            places[test],
            weights[test],
            box,
            [*chosen.values(), *ladder],
        )
        best = max(fixed)
        print(
            f"| {name} | {len(lon):,} | {chosen['auto']:.3g} | {ladder[np.argmax(fixed)]:.3g} | "
            f"{best - auto:.2f} | {chosen['silverman']:.3g} | {best - silverman:.2f} |"
        )


if __name__ == "__main__":
    main()
