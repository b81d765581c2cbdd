"""What a map's picture shows."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import pipeline


def drawn(lon, lat, **options):
    return (
        pipeline.density_map(lon, lat, **options)
        .plot(figure=Figure(), crop="bounds" not in options)
        .axes[0]
    )


def test_a_village_shows_beside_a_capital():
    axes = drawn([0, 6], [50, 50], weights=[2e7, 200], bandwidth="20km", bounds=[[-2, 8], [48, 52]])
    image = axes.images[0]
    values = image.get_array()
    assert image.norm(values[:, values.shape[1] // 2 :].max()) > 0.1


def test_shapes_are_true_in_the_north_and_the_coast_is_in_place():
    axes = drawn([-19], [65], bandwidth="20km", bounds=[[-26, -12], [62, 68]])
    assert axes.get_aspect() == pytest.approx(1 / np.cos(np.radians(65)))
    points = axes.lines[0].get_xydata()
    lon, lat = points[points[:, 1] < 68].T  # Greenland lies just out of sight.
    assert (np.nanmin(lon), np.nanmax(lat)) == pytest.approx((-24.5, 66.55), abs=0.1)  # Iceland.


def test_a_world_map_is_not_cut_through_its_mass(rng):
    lon = np.r_[rng.normal(180, 20, 3000), rng.uniform(-180, 180, 1000)]
    west, east = drawn(lon, rng.uniform(-60, 60, 4000), bandwidth="300km").get_xlim()
    assert (west < 120 and east > 240) or (west < -240 and east > -120)


def test_a_pole_is_seen_from_above():
    values = drawn([0], [90], bandwidth="200km").images[0].get_array().filled(0)
    assert values == pytest.approx(values.T, abs=0.03 * values.max())
    assert values[len(values) // 2].max() == values.max()
