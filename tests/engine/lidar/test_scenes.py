"""Hard cases for the LiDAR extractor, on simulated scans with no classes."""

import numpy as np
import pytest
import shapely

from massing.training.synthetic.landscape import add_roof_equipment, add_valley
from massing.training.synthetic.lidar_scan import add_outliers, simulate_scan
from massing.training.synthetic.sample import get_ground_truth
from massing.training.synthetic.town import BuildingSpec
from massing.training.synthetic.writers import write_point_cloud
from support.buildings import compute_metrics, compute_overlap_area
from support.scenes import create_building_spec, create_landscape, extract_from_point_cloud

HOUSES = [
    create_building_spec(12 + 28 * column, 15 + 40 * row, 26 + 28 * column, 25 + 40 * row, 5, 0.5)
    for row in (0, 1)
    for column in (0, 1, 2)
]


@pytest.fixture
def scan_and_extract(tmp_path):
    def extract(landscape, density=6, dark_roof_fraction=0, with_outliers=False, split_at_steps=False):
        rng = np.random.default_rng(1)
        points = simulate_scan(landscape, density, rng, dark_roof_fraction)
        write_point_cloud(add_outliers(points, landscape, rng) if with_outliers else points, tmp_path / "scan.las")
        return extract_from_point_cloud(tmp_path / "scan.las", split_at_steps)

    return extract


def assert_detected(buildings, building_specs, landscape, *, min_jaccard=0.88, max_height_error=0.4):
    metrics = compute_metrics(buildings, get_ground_truth(building_specs, landscape))
    assert metrics["F1"] == 1
    assert metrics["JACCARD"] > min_jaccard
    assert metrics["HEIGHT_MAE"] < max_height_error


@pytest.mark.parametrize("eave_height", [4.5, 12])
def test_200_m_wide_warehouse_is_detected(scan_and_extract, eave_height):
    warehouses = [create_building_spec(40, 50, 240, 250, eave_height)]
    landscape = create_landscape(warehouses, size_m=300, steepness=0.002)
    assert_detected(
        scan_and_extract(landscape, density=3), warehouses, landscape, min_jaccard=0.98, max_height_error=0.5
    )


def test_houses_on_steep_slope_are_detected(scan_and_extract):
    landscape = create_landscape(HOUSES, steepness=0.45)
    metrics = compute_metrics(scan_and_extract(landscape), get_ground_truth(HOUSES, landscape))
    assert metrics["F1"] == 1
    assert metrics["JACCARD"] > 0.85


def test_roofs_under_trees_are_detected(scan_and_extract):
    landscape = create_landscape(HOUSES, tree_cover=3)
    assert np.mean((landscape.canopy_height > landscape.roofs.height)[landscape.roofs.labels > 0]) > 0.1
    assert_detected(scan_and_extract(landscape), HOUSES, landscape, min_jaccard=0.8, max_height_error=0.6)


def test_low_reflectance_roofs_are_detected(scan_and_extract):
    landscape = create_landscape(HOUSES)
    assert_detected(scan_and_extract(landscape, density=10, dark_roof_fraction=1), HOUSES, landscape, min_jaccard=0.8)


def test_houses_are_detected_at_one_point_per_m2(scan_and_extract):
    landscape = create_landscape(HOUSES, tree_cover=0.2)
    assert_detected(scan_and_extract(landscape, density=1), HOUSES, landscape, min_jaccard=0.8, max_height_error=0.6)


@pytest.mark.xfail(strict=True, reason="the network misses small flat roofs with no house nearby: F1 is 0.57")
def test_isolated_10_m2_sheds_are_detected(scan_and_extract):
    sheds = [
        create_building_spec(15 * index, 15 * index, 15 * index + 3.25, 15 * index + 3.25, 2.6) for index in range(1, 6)
    ]
    landscape = create_landscape(sheds)
    assert_detected(scan_and_extract(landscape, density=10), sheds, landscape, min_jaccard=0.75)


@pytest.mark.parametrize("pitch", [0, 0.4])
def test_at_most_one_10_m2_shed_near_houses_is_missed(scan_and_extract, pitch):
    corners = [(house.footprint.bounds[0] + 3, house.footprint.bounds[3] + 7) for house in HOUSES]
    building_specs = HOUSES + [create_building_spec(x, y, x + 3.25, y + 3.25, 2.4, pitch) for x, y in corners]
    landscape = create_landscape(building_specs, tree_cover=0.1)
    metrics = compute_metrics(scan_and_extract(landscape, density=10), get_ground_truth(building_specs, landscape))
    assert metrics["FALSE_NEGATIVES"] <= 1
    assert metrics["FALSE_POSITIVES"] == 0


def test_wide_roof_with_equipment_has_no_holes(scan_and_extract):
    warehouses = [create_building_spec(20, 20, 220, 220, 9)]
    landscape = create_landscape(warehouses, size_m=240, steepness=0.002)
    for seed in range(4):
        add_roof_equipment(landscape, np.random.default_rng(seed))
    assert_detected(
        scan_and_extract(landscape, density=3), warehouses, landscape, min_jaccard=0.98, max_height_error=0.6
    )


def test_courtyard_is_an_interior_ring(scan_and_extract):
    courtyard_blocks = [BuildingSpec(shapely.box(20, 20, 70, 70) - shapely.box(35, 35, 55, 55), 12)]
    landscape = create_landscape(courtyard_blocks)
    buildings = scan_and_extract(landscape)
    assert_detected(buildings, courtyard_blocks, landscape, min_jaccard=0.95)
    assert len(buildings[0].geometry.interiors) == 1


def test_outliers_do_not_change_the_result(scan_and_extract):
    landscape = create_landscape(HOUSES)
    metrics = compute_metrics(scan_and_extract(landscape, with_outliers=True), scan_and_extract(landscape))
    assert metrics["F1"] == 1
    assert metrics["HEIGHT_MAE"] < 0.1


def test_trucks_and_hedges_are_not_buildings(scan_and_extract):
    landscape = create_landscape([])
    for index in range(4):
        landscape.solid_surface[40 + 60 * index : 50 + 60 * index, 40 : 75 + 8 * index] += 3.6
        landscape.canopy_height[40 + 60 * index : 48 + 60 * index, 200:330] = np.random.default_rng(index).normal(
            2.8, 0.2, (8, 130)
        )
    assert scan_and_extract(landscape) == []


@pytest.mark.parametrize("seed", range(4))
def test_bridge_is_not_a_building(scan_and_extract, seed):
    landscape = create_landscape([], size_m=140, tree_cover=0.2)
    add_valley(landscape, np.random.default_rng(seed))
    assert scan_and_extract(landscape) == []


def test_tower_on_podium_is_split_only_with_split_at_steps(scan_and_extract):
    landscape = create_landscape(
        [create_building_spec(20, 20, 75, 60, 8), create_building_spec(25, 25, 45, 50, 40)], steepness=0
    )
    assert len(scan_and_extract(landscape)) == 1
    buildings = scan_and_extract(landscape, split_at_steps=True)
    assert sorted(building.height for building in buildings) == pytest.approx([8, 40], abs=0.5)
    assert compute_overlap_area(buildings) < 1e-6
