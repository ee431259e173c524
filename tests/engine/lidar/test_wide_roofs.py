"""Roofs of any width and height are buildings, and landforms of the same size are not."""

import tracemalloc

import numpy as np
import pytest

from massing.engine.lidar.dataset import PointCloudDataset
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline.extraction import extract_buildings
from massing.training.synthetic.writers import write_point_cloud
from support.point_clouds import Box, build_points, extract_on_simulated_cluster
from support.scenes import load_model

LANDFORM_SCENE_SIZE_M = 360


def assert_single_building(buildings, area, height):
    assert [building.geometry.area for building in buildings] == pytest.approx([area], rel=0.03)
    assert buildings[0].height == pytest.approx(height, abs=0.3)


def build_unclassified_points(boxes, size):
    boxes = [box._replace(point_class=1) for box in boxes]
    return build_points(boxes, width=size, depth=size, ground_class=1, density=1)


@pytest.mark.parametrize(("width", "height"), [(60, 46), (60, 300), (100, 120)])
def test_wide_tower_is_detected(width, height, extract_points):
    points = build_unclassified_points([Box(50, 50, 50 + width, 50 + width, height)], width + 100)
    assert_single_building(extract_points(points), width**2, height)


def test_wide_tower_on_podium_is_detected(extract_points):
    points = build_unclassified_points([Box(40, 40, 160, 160, 15), Box(65, 65, 135, 135, 150)], 200)
    assert_single_building(extract_points(points), 120**2, 165)


@pytest.mark.parametrize(
    ("ground_class", "roof_class", "offset"), [(1, 1, 0), (1, 1, 230), (2, 1, 110), (2, 6, 340), (1, 6, 170)]
)
def test_hall_is_detected_at_any_offset_from_the_tile_grid(ground_class, roof_class, offset, extract_points):
    hall = Box(50, 50, 600, 550, 12, roof_class)
    points = build_points([hall], width=650, depth=600, ground_class=ground_class, density=1)
    buildings = extract_points(points._replace(x=points.x + offset, y=points.y + offset))
    assert_single_building(buildings, 550 * 500, 12)


def test_hall_that_contains_a_whole_tile_is_detected_on_a_cluster(tmp_path):
    points = build_unclassified_points([Box(40, 40, 1080, 1080, 12)], 1120)
    points = points.select(np.arange(len(points.x)) % 2 == 0)
    for index, is_selected in enumerate([points.x < 500, points.x >= 500]):
        write_point_cloud(points.select(is_selected), tmp_path / f"{index}.las")
    assert_single_building(extract_on_simulated_cluster(tmp_path), 1040**2, 12)


def test_rotated_hall_on_a_slope_keeps_its_courtyard(extract_points):
    points = build_unclassified_points([Box(60, 60, 340, 340, 14), Box(160, 160, 240, 240, -14)], 400)
    rotated = (points.x + 1j * points.y) * np.exp(0.5j)
    points = points._replace(x=rotated.real, y=rotated.imag, z=points.z + 0.01 * rotated.real)
    (building,) = extract_points(points)
    assert building.geometry.area == pytest.approx(280**2 - 80**2, rel=0.02)


def test_adjoining_halls_of_different_heights_are_detected(extract_points):
    halls = [Box(50, 50, 150, 350, 20), Box(150, 50, 250, 350, 8), Box(250, 50, 350, 350, 14)]
    buildings = extract_points(build_unclassified_points(halls, 400))
    assert sum(building.geometry.area for building in buildings) == pytest.approx(300**2, rel=0.02)


def test_hall_with_low_annexes_is_detected(extract_points):
    """The annexes form a staircase from the ground to the roof."""
    annexes = [Box(200, 550, 240, 574, 2.5), Box(200, 550, 240, 562, 2.5)]
    buildings = extract_points(build_unclassified_points([Box(50, 50, 550, 550, 7.5), *annexes], 620))
    assert_single_building(buildings, 500**2, 7.5)


def test_hall_in_a_corner_of_the_data_is_detected(extract_points):
    assert_single_building(extract_points(build_unclassified_points([Box(0, 0, 250, 250, 12)], 400)), 250**2, 12)


def compute_irregular_distance(x, y, radius):
    """Return the distance inside a lobed outline around the origin, negative outside it."""
    angles = np.arctan2(y, x)
    return radius * (1 + 0.15 * np.sin(3 * angles) + 0.1 * np.sin(5 * angles + 1)) - np.hypot(x, y)


def compute_square_distance(x, y, radius):
    return radius - np.maximum(np.abs(x), np.abs(y))


LANDFORMS = {
    "straight cliff": lambda x, y: 60 * (x > 70),
    "cliff across a corner": lambda x, y: 60 * (x + y > 120),
    "mesa with vertical cliffs": lambda x, y: 60 * (compute_irregular_distance(x, y, 100) > 0),
    "low mesa with vertical cliffs": lambda x, y: 20 * (compute_irregular_distance(x, y, 100) > 0),
    "round mesa with steep sides": lambda x, y: np.clip(3 * (110 - np.hypot(x, y)), 0, 50),
    "round mesa above talus": lambda x, y: np.where(
        np.hypot(x, y) < 90, 50, np.clip(0.7 * (120 - np.hypot(x, y)), 0, 50)
    ),
    "square quarry": lambda x, y: -30 * (compute_square_distance(x, y, 140) > 0),
    "quarry with benches": lambda x, y: -12 * np.clip(compute_irregular_distance(x, y, 130) // 20, 0, 4),
    "square landfill": lambda x, y: np.clip(0.67 * compute_square_distance(x, y, 110), 0, 15),
    "embankment": lambda x, y: np.clip(0.67 * (55 - np.abs(x + 0.3 * y)), 0, 10),
    "embankment with retaining walls": lambda x, y: 8 * (np.abs(x) < 40),
}


@pytest.mark.parametrize("ground_class", [1, 2])
@pytest.mark.parametrize("landform", LANDFORMS)
def test_landform_is_not_a_building(landform, ground_class, extract_points):
    size = LANDFORM_SCENE_SIZE_M
    points = build_points([], width=size, depth=size, ground_class=ground_class, density=1)
    points.z[:] += LANDFORMS[landform](points.x - size / 2, points.y - size / 2)
    assert [building.geometry.area for building in extract_points(points)] == []


def test_distant_outlier_does_not_increase_memory(tmp_path):
    points = build_unclassified_points([Box(50, 50, 110, 110, 46)], 160)
    points.x[-1] = points.y[-1] = 1_000_000
    write_point_cloud(points, tmp_path / "scan.las")
    model = load_model("lidar")
    tracemalloc.start()
    detector = LidarDetector.open(PointCloudDataset.open(tmp_path / "scan.las"), model)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert_single_building(list(extract_buildings(detector)), 60**2, 46)
