"""Buildings with a glass roof, and buildings on water."""

import numpy as np
import pytest

from support.point_clouds import GROUND_Z, Box, build_points

GREENHOUSE = Box(20, 20, 80, 60, 5, point_class=1)
WATER_CLASS = 9


@pytest.mark.parametrize(
    ("density", "transmittance", "has_glass_returns", "ground_class"),
    [(6, 0.4, False, 2), (2, 0.4, False, 1), (20, 0.7, False, 1), (6, 0.15, False, 2), (6, 0.6, True, 2)],
)
def test_greenhouse_is_detected(density, transmittance, has_glass_returns, ground_class, extract_points):
    points = build_points([GREENHOUSE], density=density, ground_class=ground_class)
    is_roof = points.z > GROUND_Z + 1
    points.z[is_roof] += 0.4 * np.abs(points.x[is_roof] % 4 - 2)
    is_floor = is_roof & (np.random.default_rng(1).random(len(is_roof)) < transmittance)
    points.z[is_floor] = GROUND_Z
    points.classes[is_floor] = ground_class
    points.has_later_return[is_roof & ~is_floor] = has_glass_returns
    (building,) = extract_points(points)
    assert building.geometry.area == pytest.approx(2400, rel=0.05)
    assert building.height == pytest.approx(5.6, abs=0.3)


@pytest.mark.parametrize("canopy_height", [3, 6, 15])
def test_level_canopy_is_not_a_greenhouse(canopy_height, extract_points):
    points = build_points([GREENHOUSE._replace(height=canopy_height)], density=6)
    is_canopy = points.classes == 1
    depths = np.random.default_rng(1).exponential(canopy_height / 3, is_canopy.sum())
    points.z[is_canopy] = np.maximum(points.z[is_canopy] - depths, GROUND_Z)
    points.has_later_return[is_canopy] = depths < canopy_height / 3
    assert extract_points(points) == []


def test_rows_of_trailers_are_not_a_greenhouse(extract_points):
    trailers = [Box(left, 20, left + 2.5, 34, 4, point_class=1) for left in np.arange(20, 90, 4)]
    assert extract_points(build_points(trailers, density=8)) == []


@pytest.mark.parametrize("water_return_fraction", [1, 0.03])
def test_houseboat_height_is_measured_from_the_water(water_return_fraction, extract_points):
    canal = Box(0, 30, 120, 55, -2.5, point_class=WATER_CLASS)
    points = build_points([canal, Box(40, 31, 60, 37, 3.2), Box(80, 18, 95, 30, 9)], density=8)
    is_returned = np.random.default_rng(1).random(len(points.x)) < water_return_fraction
    buildings = extract_points(points.select((points.classes != WATER_CLASS) | is_returned))
    assert sorted(building.height for building in buildings) == pytest.approx([3.2, 9], abs=0.1)
