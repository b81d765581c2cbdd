"""Seeded random jobs that cross the features, with every cell checked against brute force.

The rows are a few heaps, since one point is the hard case for the tolerance, and heaps are heavy
enough to make the planner choose its lattices. `make test-random` runs many more seeds.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from deltalake import write_deltalake
from logged_tables import delta_delete
from reference import RADIAL, SHAPES, cell_centres, edges_of
from reference_grids import FlatTruth, SphereTruth
from reference_maps import MapTruth, nodes_over, saved, scattered_in, star

import pipeline
from pipeline.kde.summation import coreset

MIRRORING = ["sqrt", "square", {"boxcox": 0.4}, {"boxcox": -0.5}, "boxcox"]
SMOOTH_EDGED = [name for name in RADIAL if name != "tophat"]  # Which quadrature can follow.


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def flat_job(rng, axes, kernel):
    """The heaps' places, and the options that belong to flat space."""
    places = rng.lognormal(0.7, 0.5, (rng.integers(axes + 3, 9), axes))
    options = {"product": axes > 1 and rng.random() < 0.25}
    may_slant = kernel != "boxcar" and (kernel == "gaussian" or not options["product"])
    slanted = axes > 1 and may_slant and rng.random() < 0.5
    # Mirror images multiply the brute force's work, so three columns get few.
    if rng.random() < 0.35:
        names = [None, "log", "student_t", *([] if slanted or axes == 3 else MIRRORING)]
        options["transform"] = [pick(rng, *names) for _ in range(axes)]
    if not slanted and rng.random() < 0.3:
        low, high = places[:, 0].min() * pick(rng, 0.5, 1), places[:, 0].max() * pick(rng, 1, 1.5)
        limits = pick(rng, [low, None], [None, high], *([[low, high]] if axes == 1 else []))
        options["support"] = [limits] + [None] * (axes - 1)
    h = rng.uniform(0.08, 0.35, axes) * (1 if kernel in ("gaussian", "exponential") else 3)
    if rng.random() < 0.4 or "transform" in options:
        options["bandwidth"] = pick(rng, "auto", "scott", "silverman")
        options["covariance"] = "full" if slanted else "diagonal"
    elif slanted:
        shape = np.eye(axes)
        shape[0, -1] = shape[-1, 0] = pick(rng, -1, 1) * pick(rng, 0.003, 0.03, 0.1, 0.5, 0.9)
        options["bandwidth"] = (shape * np.outer(h, h)).tolist()
    else:
        options["bandwidth"] = h.tolist()
    # Some bounds cut through the rows, and some reach far past them.
    beyond = rng.choice([-0.2, 0.1, 1.0, 2.5], (2, axes)) * np.ptp(places, axis=0)
    bounds = np.array([places.min(axis=0) - beyond[0], places.max(axis=0) + beyond[1]]).T
    straight = [options.get(key, [None])[-1] is None for key in ("transform", "support")]
    if all(straight) and rng.random() < 0.35:  # Some rows lie outside the period.
        period = pick(rng, [0, 3], [-1.5, 4.5], [1, 12])
        options["wrap"] = [None] * (axes - 1) + [period]
        bounds[-1] = pick(rng, period, [period[0], 2.5], [1.2, 2.9])
    return places, options | {"bounds": bounds.tolist()}


def sphere_job(rng):
    centre = pick(rng, (10, 45), (179, -20), (-60, 84), (0, 0))
    spread = pick(rng, 0.05, 3, 25)
    places = centre + spread * rng.normal(size=(rng.integers(4, 8), 2))
    places = np.column_stack([(places[:, 0] + 180) % 360 - 180, places[:, 1].clip(-90, 90)])
    places[0, 1] = np.clip(places[0, 1], -89, 89)  # Rows that all lie on a pole have no spread.
    half = spread * pick(rng, 1, 3, 5)
    west, east = (np.array([-half, half]) + centre[0] + 180) % 360 - 180
    bounds = [[west, east], [max(centre[1] - half, -90), min(centre[1] + half, 90)]]
    if half > 100:
        bounds[0] = [-180, 180]
    bandwidth = pick(rng, "auto", *[f"{111 * spread * rng.uniform(0.3, 1.0):.4g}km"] * 2)
    return places, {"bandwidth": bandwidth, "bounds": np.array(bounds).tolist()}


def random_job(rng):
    """The distinct rows as columns, how often each is repeated, and the job's options."""
    axes, sphere = pick(rng, (1, False), (2, False), (2, False), (3, False), (2, True), (2, True))
    kernel = pick(rng, "gaussian", pick(rng, *(RADIAL if sphere else SHAPES)))
    places, options = sphere_job(rng) if sphere else flat_job(rng, axes, kernel)
    options |= {"kernel": kernel, "quantity": pick(rng, "density", "intensity")}
    options["value"] = pick(rng, "center", "center", "mean")
    tolerances = [1e-2, 1e-3, 1e-4, 1e-4, 1e-6, 1e-8]
    sizes = rng.integers(*[(30, 400), (20, 90), (8, 26)][axes - 1], axes)
    if options["value"] == "center":
        tolerances.append(0)
    elif axes > 1:
        sizes = sizes // 3 + 3
        # The brute force's own quadrature is only so good.
        if kernel != "gaussian" and kernel != "boxcar" and not options.get("product"):
            tolerances = tolerances[: 2 if sphere or axes == 3 else 3]
        elif sphere or axes == 3:
            tolerances = tolerances[:4]
    options |= {"tolerance": pick(rng, *tolerances), "size": sizes.tolist()}
    if rng.random() < 0.15:
        del options["bounds"]
    if rng.random() < 0.1:
        options["adjust"] = [1, 1.5]

    groups = pick(rng, 1, 1, 3)
    places = np.vstack([places[rng.permutation(len(places))] for _ in range(groups)])
    columns = dict(zip(("lon", "lat") if sphere else "xyz", places.T, strict=False))
    if groups > 1:
        columns["g"] = np.arange(groups).repeat(len(places) // groups)
    if rng.random() < 0.4:
        columns["w"] = rng.lognormal(0, 0.7, len(places)) + 1
        options["weight_kind"] = pick(rng, "importance", "count")
    repeats = rng.integers(1, 4, len(places)) * pick(rng, 2, 100, 3000)
    return columns, repeats, options


def truth_of(result, options, summary, rows, weights):
    """From the bandwidths and transforms that the run reports; other tests check those."""
    h = np.array([row["bandwidth"] for row in summary])
    if result.manifest["sphere"]:
        return SphereTruth(rows, weights, options["kernel"], h[0])
    matrix = np.array([row["bandwidth_matrix"] for row in summary if "bandwidth_matrix" in row])
    transforms = [
        row.get("transform") and {"name": row["transform"], **dict(row["transform_parameters"])}
        for row in summary
    ]
    support = [limits or (None, None) for limits in options.get("support", [None] * len(h))]
    matrix = matrix if len(matrix) else np.diag(h * h)
    form = options["kernel"], options["product"]
    return FlatTruth(rows, weights, *form, matrix, transforms, support, options.get("wrap", ()))


def random_map(rng, folder):
    """Like `random_job`, with a region or adaptive bandwidths or both. It adds the shape."""
    space = pick(rng, "line", "plane", "projected", "sphere", "sphere")
    centre, radius = np.array(pick(rng, (10, 45), (179, -20), (-60, 80))), pick(rng, 0.05, 4)
    shape, sphere = star(rng, centre, radius), space == "sphere"
    adaptive = space == "line" or rng.random() < 0.5
    kernel = pick(
        rng, "gaussian", pick(rng, *(["quartic", "triweight"] if adaptive else SMOOTH_EDGED))
    )
    h = radius * rng.uniform(0.15, 0.5) * (1 if kernel in ("gaussian", "exponential") else 2.5)
    options = {"kernel": kernel, "quantity": pick(rng, "density", "intensity"), "value": "center"}
    options["bandwidth"] = pick(rng, "scott", *[f"{80 * h:.4g}km" if sphere else h] * 3)
    options |= {"size": rng.integers(12, 40), "tolerance": pick(rng, 1e-2, 1e-3, 1e-4, 1e-4)}
    if adaptive:
        options["adaptive"] = {"trim": pick(rng, 1.5, 5), "pilot": pick(rng, None, None, "normal")}
    elif rng.random() < 0.2:
        options["adjust"] = [1, 1.5]
    groups = pick(rng, 1, 1, 2)
    places = scattered_in(rng, shape, 8 * groups)
    places[::3] = places[1] + 1e-3 * radius * rng.normal(size=places[::3].shape) * [1, 0.3]
    places = places[shapely.contains_xy(shape, *places.T)]
    if space != "line" and (not adaptive or rng.random() < 0.5):
        options["crs"] = "EPSG:32615" if space == "projected" else None
        options["region"] = saved(folder / "area.geojson", shape, crs=options["crs"])
        options["edge"] = pick(rng, "diggle", "diggle", "none", *([] if adaptive else ["uniform"]))
    else:
        options["bounds"] = (
            np.reshape(shape.bounds, (2, 2)).T[: 1 if space == "line" else 2].tolist()
        )
    names = ("lon", "lat") if sphere else "x" if space == "line" else "xy"
    columns = dict(zip(names, places.T, strict=False))
    if groups > 1:
        columns["g"] = np.arange(len(places)) % groups
    if rng.random() < 0.4:
        columns["w"] = rng.lognormal(0, 0.7, len(places)) + 1
    return columns, rng.integers(1, 4, len(places)) * pick(rng, 1, 100, 3000), options, shape


def run_somehow(rng, job, configure, tmp_path, monkeypatch, tiny_tiles, dear_stamps):
    """Run a job by one of the paths that must all agree. Return the result and the repeats."""
    columns, repeats, options = job
    if rng.random() < 0.3:
        tiny_tiles()
    if rng.random() < 0.5:  # As if there were a thousand times the rows.
        dear_stamps(1e3)
    monkeypatch.setattr(coreset, "_MIN_ENTRIES", (1000,) * 3)
    incremental = rng.random() < 0.3
    print(options, {"incremental": incremental})

    order = rng.permutation(np.arange(len(repeats)).repeat(repeats))
    data = {name: values[order] for name, values in columns.items()}
    files = 2
    if rng.random() < 0.3:  # As if the rows were enough for a pilot.
        files = 8
        monkeypatch.setattr("pipeline.sources.dataset.CACHED_BYTES", 0)
        monkeypatch.setattr("pipeline.sources.pilot.LEAST_ROWS", 0)
        monkeypatch.setattr("pipeline.kde.summary.pilot._LEAST_EFFECTIVE_ROWS", 100)
    axes = [name for name in data if name not in ("w", "g")]
    if rng.random() < 0.25:  # Doubling and halving are exact.
        data[axes[0]] = 2 * data[axes[0]]
        options = options | {"derive": {axes[0]: f"{axes[0]} / 2"}}
    if each := len(axes) == 1 and rng.random() < 0.3:
        data["copy"] = columns[axes[0]][order]
        options = options | {"each": ["copy", *axes]}
    in_delta = rng.random() < 0.25
    config = configure(data, files=files, incremental=incremental, **options)
    if in_delta:  # Rows come twice over, and the first of each pair is deleted.
        config["input"]["path"] = table = str(tmp_path / "delta")
        for part in np.array_split(np.arange(len(order)), min(files, len(order))):
            write_deltalake(table, pa.table(data).take(part.repeat(2)), mode="append")
        delta_delete(table, lambda rows: range(0, rows, 2))
    if incremental:  # A night later, the same rows have come once more.
        pipeline.run(config)
        if in_delta:
            write_deltalake(table, pa.table(data), mode="append")
        pq.write_table(pa.table(data), tmp_path / "input0/later.parquet")
        repeats = 2 * repeats
    result = pipeline.run(config)
    return result.each[axes[0]] if each else result, repeats


def test_a_random_map(job_seed, configure, tmp_path, monkeypatch, tiny_tiles, dear_stamps):
    rng = np.random.default_rng([job_seed, 1])
    *job, shape = random_map(rng, tmp_path)
    columns, _, options = job
    result, repeats = run_somehow(
        rng, job, configure, tmp_path, monkeypatch, tiny_tiles, dear_stamps
    )

    centres, sphere = cell_centres(edges_of(result)), result.manifest["sphere"]
    weights, summary = repeats * columns.get("w", 1.0), result.summary.to_pydict()
    rows = np.column_stack([columns[name] for name in dict.fromkeys(summary["column"])])
    for estimate, values in enumerate(result.grid_values()):
        at = slice(estimate * rows.shape[1], (estimate + 1) * rows.shape[1])
        in_group = columns.get("g", np.zeros(len(rows))) == summary.get("g", [0] * 9)[at][0]
        h, pilot = (
            np.array(summary.get(name, summary["bandwidth"])[at])
            for name in ("bandwidth", "pilot_bandwidth")
        )
        nodes, cells = None, np.flatnonzero(~np.isnan(values))
        if "region" in options:
            step = min(h.min() / (111 if sphere else 1) / 5, np.ptp(shape.bounds[1::2]) / 20)
            nodes = nodes_over(shape, step, sphere, order=3)
            assert (cells == np.flatnonzero(shapely.intersects_xy(shape, *centres.T))).all()
        if options.get("edge") == "uniform":
            cells = np.append(cells[::40], np.nanargmax(values))
        h, pilot = (h[0], pilot[0]) if sphere else (h, pilot)
        truth = MapTruth(
            rows[in_group],
            weights[in_group],
            options["kernel"],
            h,
            sphere,
            nodes,
            options.get("edge"),
        )
        allowed = 10 * options["tolerance"]
        if "adaptive" in options:
            truth, allowed = truth.adapted(pilot, options["adaptive"]["trim"]), 1e-2
        total = weights[in_group].sum() if options["quantity"] == "intensity" else 1
        expected = truth.at(np.vstack([centres[cells], truth.rows]))
        assert (
            np.abs(values.ravel()[cells] / total - expected[: len(cells)]).max()
            <= allowed * expected.max()
        )


def test_a_random_job(job_seed, configure, tmp_path, monkeypatch, tiny_tiles, dear_stamps):
    rng = np.random.default_rng(job_seed)
    columns, _, options = job = random_job(rng)
    result, repeats = run_somehow(
        rng, job, configure, tmp_path, monkeypatch, tiny_tiles, dear_stamps
    )

    edges, summary = edges_of(result), result.summary.to_pylist()
    rows = np.column_stack([columns[row["column"]] for row in summary[: len(edges)]])
    weights = repeats * columns.get("w", 1.0)
    for estimate, found in enumerate(result.grid_values()):
        described = summary[estimate * len(edges) : (estimate + 1) * len(edges)]
        in_group = columns.get("g", np.zeros(len(rows))) == described[0].get("g", 0)
        truth = truth_of(result, options, described, rows[in_group], weights[in_group])
        if options["quantity"] == "intensity":
            found = found / weights[in_group].sum()
        at_centres = truth.at(cell_centres(edges)).reshape(found.shape)
        peak = max(at_centres[np.isfinite(at_centres)].max(), truth.peak_near(edges))
        expected, allowed = at_centres, options["tolerance"] or 1e-10
        if options["value"] == "mean":
            expected, allowed = truth.means(edges), 10 * allowed
        assert np.abs(found - expected).max() <= allowed * max(peak, expected.max())
