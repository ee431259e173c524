"""A point cloud's classes and files are validated against its geometry."""

import numpy as np
import pytest

from massing.engine.lidar.dataset import PointCloudDataset
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline.extraction import extract_buildings, run_on_threads
from massing.engine.runtime.errors import InputError
from massing.engine.runtime.progress import Progress
from massing.training.synthetic.lidar_scan import simulate_scan
from massing.training.synthetic.writers import write_point_cloud
from support.point_clouds import GROUND_Z, Box, build_points, map_with_pickling, run_on_worker
from support.scenes import create_landscape, extract_from_point_cloud, load_model

HOUSES = [Box(10, 10, 30, 22, 6), Box(50, 10, 70, 30, 12)]


@pytest.fixture
def extract_heights(tmp_path):
    """Return a function that extracts from point sets and returns the sorted building heights and the log."""

    def extract_heights(*point_sets, distributed_map=None):
        for index, points in enumerate(point_sets):
            write_point_cloud(points, tmp_path / f"{index}.las", classified=True)
        messages = []
        progress = Progress(log=messages.append, warn=messages.append)
        detector = LidarDetector.open(
            PointCloudDataset.open(tmp_path), load_model("lidar"), progress=progress, distributed_map=distributed_map
        )

        buildings = extract_buildings(detector, executor=run_on_worker if distributed_map else run_on_threads)
        return sorted(round(building.height) for building in buildings), "\n".join(messages)

    return extract_heights


def relabel_boxes(boxes, point_class):
    return [box._replace(point_class=point_class) for box in boxes]


def test_unclassified_houses_beside_a_large_classified_warehouse_are_detected(extract_heights):
    houses = [Box(100, top, 112, top + 10, 6, point_class=1) for top in (10, 35, 60)]
    heights, log = extract_heights(build_points([Box(10, 10, 80, 70, 10), *houses]))
    assert heights == [6, 6, 6, 10]
    assert "Classes used: ground (2), building (6)." in log


def test_incomplete_building_class_is_logged(extract_heights):
    heights, log = extract_heights(build_points([HOUSES[0], HOUSES[1]._replace(point_class=1)]))
    assert heights == [6, 12]
    assert "building class is incomplete" in log


@pytest.mark.parametrize(
    ("ground_class", "roof_class", "rejected_classes"),
    [(2, 2, ["ground (2)"]), (1, 2, ["ground (2)"]), (6, 6, ["building (6)"]), (6, 2, ["ground (2)", "building (6)"])],
)
def test_contradicted_classes_are_ignored(ground_class, roof_class, rejected_classes, extract_heights):
    heights, log = extract_heights(build_points(relabel_boxes(HOUSES, roof_class), ground_class=ground_class))
    assert heights == [6, 12]
    assert all(f"{name} is ignored" in log for name in rejected_classes)
    assert "Classes used: none." in log


def test_single_roof_in_a_trusted_ground_class_is_detected(extract_heights):
    heights, log = extract_heights(build_points([HOUSES[0]._replace(point_class=2), HOUSES[1]], width=200, depth=150))
    assert heights == [6, 12]
    assert "Classes used: ground (2), building (6)." in log
    assert "ignored there" in log


@pytest.mark.parametrize("steepness", [0.3, 0.8])
def test_ground_class_on_steep_terrain_is_trusted(steepness, extract_heights):
    points = simulate_scan(
        create_landscape([], size_m=140, steepness=steepness, tree_cover=1), 4, np.random.default_rng(0)
    )
    assert "Classes used: ground (2)." in extract_heights(points)[1]


@pytest.mark.parametrize("roof_class", [1, 6])
def test_viaduct_of_class_17_is_not_a_building(roof_class, extract_heights):
    boxes = [*relabel_boxes(HOUSES, roof_class), Box(0, 50, 120, 68, 9, point_class=17)]
    assert extract_heights(build_points(boxes))[0] == [6, 12]


def test_class_17_as_flight_line_overlap_keeps_buildings(extract_heights):
    points = build_points(relabel_boxes(HOUSES, 1), density=8)
    points.classes[(points.x < 40) & (np.arange(len(points.x)) % 4 > 0)] = 17
    heights, log = extract_heights(points)
    assert heights == [6, 12]
    assert "bridge (17) is ignored" in log


def test_roofs_labeled_as_vegetation_by_height_are_detected(extract_heights):
    assert extract_heights(build_points(relabel_boxes(HOUSES, 5)))[0] == [6, 12]


@pytest.mark.parametrize("houses", [[], HOUSES])
def test_dense_crowns_of_class_5_at_the_edge_are_not_buildings(houses, extract_heights):
    points = build_points([*houses, *(Box(left, 73, left + 12, 80, 9, point_class=5) for left in range(0, 120, 24))])
    is_crown = points.classes == 5
    points.z[is_crown] += np.random.default_rng(0).normal(0, 0.5, is_crown.sum())
    assert extract_heights(points)[0] == [house.height for house in houses]


@pytest.mark.parametrize("distributed_map", [None, map_with_pickling])
def test_class_decision_applies_to_every_tile_and_file(distributed_map, extract_heights):
    """The second file has no class 6, and alone would not overrule the network on its smooth class 5 object."""
    town = build_points(HOUSES)
    park = build_points([Box(40, 30, 60, 50, 9, point_class=5)])
    heights, log = extract_heights(town, park._replace(x=park.x + 1500), distributed_map=distributed_map)
    assert heights == [6, 12]
    assert "in 2 files" in log
    assert log.count("Classes used: ground (2), building (6), vegetation (3-5).") == 1


@pytest.mark.parametrize("distributed_map", [None, map_with_pickling])
@pytest.mark.parametrize("z_offset", [-GROUND_Z, 35, 2])
def test_overlapping_files_with_a_z_offset_raise_input_error(z_offset, distributed_map, extract_heights):
    points = build_points(HOUSES)
    shifted = points._replace(z=points.z + z_offset).select(points.x > 60)
    with pytest.raises(InputError, match=rf"0\.las and .*1\.las overlap.* {abs(z_offset):.1f} m"):
        extract_heights(points.select(points.x < 70), shifted, distributed_map=distributed_map)


def test_overlapping_flight_lines_are_accepted(extract_heights):
    points = build_points(HOUSES, density=8)
    is_even = np.arange(len(points.x)) % 2 == 0
    assert extract_heights(points.select(is_even), points._replace(z=points.z + 0.1).select(~is_even))[0] == [6, 12]


def test_files_split_by_class_are_accepted(extract_heights):
    points = build_points(HOUSES)
    assert extract_heights(points.select(points.classes == 2), points.select(points.classes == 6))[0] == [6, 12]


def test_extraction_without_ground_points_raises_input_error(tmp_path):
    points = build_points([*HOUSES, Box(20, 50, 40, 70, 9), Box(90, 50, 110, 70, 3)])
    write_point_cloud(points.select(points.classes == 6), tmp_path / "roofs.las")
    with pytest.raises(InputError, match=r"roofs\.las has no ground points"):
        extract_from_point_cloud(tmp_path / "roofs.las")
