import numpy as np
import pytest
import shapely
from shapely import affinity

from massing.engine.core.building import Building, get_geometries
from massing.engine.core.crs import WGS84, reproject_geometries
from massing.engine.core.grid import Window
from massing.engine.core.rasterization import polygonize_labels, rasterize_polygons
from massing.engine.vectorization.instance_separation import separate_instances
from massing.engine.vectorization.orthogonalization import orthogonalize_polygons
from massing.engine.vectorization.regularization import regularize_polygons
from massing.engine.vectorization.sparse_mask import SparseMask
from massing.training.synthetic.writers import CRS, create_grid
from support.buildings import compute_metrics, compute_overlap_area, generate_buildings

WINDOW = Window(-60, -60, 540, 540)


def pixelate_polygons(footprints):
    polygons, labels = polygonize_labels(rasterize_polygons(footprints, WINDOW), WINDOW)
    return polygons[np.argsort(labels)]


def compute_corner_angles(polygon):
    points = shapely.get_coordinates(polygon.exterior)[:-1] @ (1, 1j)
    return np.abs(np.angle((np.roll(points, -1) - points) / (points - np.roll(points, 1)), deg=True))


def compute_iou(first, second):
    return (first & second).area / (first | second).area


@pytest.mark.parametrize("seed", range(6))
def test_rectilinear_footprints_get_right_angles(seed):
    footprints = get_geometries(generate_buildings(seed))
    result = orthogonalize_polygons(pixelate_polygons(footprints), 2)
    assert shapely.is_valid(result).all()
    assert np.mean([compute_iou(*pair) for pair in zip(footprints, result, strict=True)]) > 0.96
    assert np.mean([np.allclose(compute_corner_angles(polygon), 90) for polygon in result]) >= 0.8


def test_circle_and_parallelogram_keep_their_shape():
    circle, parallelogram = shapely.Point(50, 50).buffer(20), affinity.skew(shapely.box(100, 100, 160, 130), 30)
    fitted_circle, fitted_parallelogram = orthogonalize_polygons(pixelate_polygons([circle, parallelogram]), 6)
    assert compute_iou(circle, fitted_circle) > 0.98
    assert sorted(compute_corner_angles(fitted_parallelogram)) == pytest.approx([60, 60, 120, 120], abs=2)


def test_boundary_uncertainty_removes_notch_per_polygon():
    notched = shapely.box(0, 0, 60, 30) - shapely.box(25, 25, 35, 30)
    result = orthogonalize_polygons(
        pixelate_polygons([notched, affinity.translate(notched, 100)]), 6, np.array([0.15, 0])
    )
    assert [len(compute_corner_angles(polygon)) for polygon in result] == [4, 8]


@pytest.mark.parametrize("seed", range(6))
def test_random_mask_gives_valid_polygons(seed):
    polygons, _ = polygonize_labels(
        np.random.default_rng(seed).random((60, 60)) > 0.4 + 0.03 * seed, Window(0, 0, 60, 60)
    )
    result = orthogonalize_polygons(polygons, 6)
    assert shapely.is_valid(result).all()
    assert (shapely.area(result) > 0).all()


def test_instances_are_separated_between_cores():
    rows, columns = np.indices((10, 20)).reshape(2, -1)
    is_core = np.abs(columns - 9.5) > 1
    mask = SparseMask(rows, columns, confidence=np.ones(200), is_core=is_core, is_truncated=np.zeros(200, bool))
    labels = separate_instances(mask, 4)
    assert (labels == np.where(columns < 10, labels[0], labels[-1])).all()
    assert labels[0] != labels[-1]


@pytest.mark.parametrize("bearing", [0, 17, 40, 71])
def test_party_walls_have_no_gap_or_overlap(bearing):
    houses = [
        affinity.rotate(shapely.box(50 + 14 * index, 50, 64 + 14 * index, 74), bearing, (80, 60)) for index in range(4)
    ]
    result = regularize_polygons(pixelate_polygons(houses), None, 1)
    assert compute_overlap_area(list(map(Building, result))) < 1e-6
    assert shapely.union_all(result).geom_type == "Polygon"
    assert all(result[index].boundary.intersection(result[index + 1].buffer(1e-6)).length > 22 for index in range(3))
    assert shapely.get_num_coordinates(result).max() <= 7
    assert min(compute_iou(*pair) for pair in zip(houses, result, strict=True)) > 0.9


def test_geographic_crs_matches_projected_crs():
    pixelated = create_grid(0, 0.5).to_map(pixelate_polygons(get_geometries(generate_buildings(0))))
    geographic_result = reproject_geometries(
        regularize_polygons(reproject_geometries(pixelated, CRS, WGS84), WGS84, 0.5), WGS84, CRS
    )
    expected = regularize_polygons(pixelated, CRS, 0.5)
    metrics = compute_metrics(list(map(Building, geographic_result)), list(map(Building, expected)))
    assert metrics["JACCARD"] > 0.99
