"""Heights of existing footprints need roof points, ground points and coverage."""

import numpy as np
import pytest
import shapely

from massing.engine.lidar.dataset import PointCloudDataset
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline.zonal_heights import measure_footprints
from massing.training.synthetic.writers import write_point_cloud
from support.point_clouds import GROUND_Z, Box, build_points
from support.scenes import load_model

HOUSES = [Box(10, 10, 22, 20, 6), Box(50, 10, 70, 30, 12), Box(20, 50, 40, 70, 3), Box(90, 50, 110, 70, 9)]
FOOTPRINTS = np.array([house.footprint for house in HOUSES])


@pytest.fixture
def measure_heights(tmp_path):
    def measure_heights(points, footprints, classified=True):
        write_point_cloud(points, tmp_path / "a.las", classified)
        return measure_footprints(
            LidarDetector.open(PointCloudDataset.open(tmp_path / "a.las"), load_model("lidar")), np.array(footprints)
        )

    return measure_heights


@pytest.mark.parametrize("classified", [False, True])
def test_eave_height_ignores_ground_inside_wide_footprints(classified, measure_heights):
    columns = measure_heights(build_points(HOUSES), shapely.buffer(FOOTPRINTS, 1), classified)
    for name in ("height", "height_eave", "height_max"):
        assert columns[name] == pytest.approx([6, 12, 3, 9], abs=0.15)


@pytest.mark.parametrize("classified", [False, True])
def test_roofs_without_ground_points_have_no_height(classified, measure_heights):
    points = build_points(HOUSES)
    columns = measure_heights(points.select(points.classes == 6), FOOTPRINTS, classified)
    assert np.isnan([columns["height"], columns["ground_z"]]).all()
    assert (columns["coverage"] > 0.9).all()


def test_vacant_lot_has_ground_but_no_height(measure_heights):
    columns = measure_heights(build_points(HOUSES), [Box(80, 10, 100, 30, 0).footprint])
    assert np.isnan(columns["height"][0])
    assert (columns["ground_z"][0], columns["coverage"][0]) == pytest.approx((GROUND_Z, 1), abs=0.05)


@pytest.mark.parametrize("coverage", [0.05, 0.25, 0.75])
@pytest.mark.parametrize("is_interior_void", [False, True])
def test_partial_coverage_is_reported(coverage, is_interior_void, measure_heights):
    points = build_points(HOUSES)
    edge = 90 + 20 * coverage
    points = points.select((points.x < edge) | (is_interior_void & (points.y < 30)))
    columns = measure_heights(points, FOOTPRINTS[-1:])
    assert columns["coverage"][0] == pytest.approx(coverage, abs=0.035)  # One cell, and rounding.
    assert columns["height"][0] == pytest.approx(9 if coverage > 0.5 else np.nan, abs=0.15, nan_ok=True)


def test_sparse_cloud_has_full_coverage(measure_heights):
    columns = measure_heights(build_points(HOUSES, density=1), FOOTPRINTS)
    assert (columns["coverage"] > 0.98).all()
    assert columns["height"] == pytest.approx([6, 12, 3, 9], abs=0.15)
