"""The filter and the assigned CRS of a point cloud layer apply to its points."""

import subprocess

import laspy
import numpy as np
import pytest
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsPointCloudLayer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProject,
)

from massing.algorithms.adapters.point_filters import parse_point_filter
from massing.engine.lidar.point_filter import evaluate_expression
from massing.engine.runtime.errors import InputError
from massing.training.synthetic.lidar_scan import SimulatedPoints
from massing.training.synthetic.writers import write_point_cloud
from support.point_clouds import Box, build_points


@pytest.fixture(scope="module")
def cloud_path(tmp_path_factory):
    """A COPC file of a 10 m building, with a second roof of class 1 at 30 m."""
    directory = tmp_path_factory.mktemp("cloud")
    points = build_points([Box(20, 20, 50, 40, 10, point_class=0)])
    duplicate = points._replace(z=points.z + 20, classes=points.classes + 1).select(points.classes == 0)
    write_point_cloud(SimulatedPoints.concatenate([points, duplicate]), directory / "a.las", classified=True)
    command = ["pdal", "translate", directory / "a.las", directory / "a.copc.laz", "--writers.copc.forward=all"]
    subprocess.run(command, check=True)
    return directory / "a.copc.laz"


@pytest.fixture
def context(qgis_application):
    project = QgsProject()
    context = QgsProcessingContext()
    context.setProject(project)
    yield context
    project.clear()


def add_layer(context, path):
    return context.project().addMapLayer(QgsPointCloudLayer(str(path), "cloud", "copc"))


@pytest.mark.parametrize("reference", ["layer", "id", "path", "dot_segments", "symlink"])
def test_layer_filter_and_crs_are_applied(reference, run_algorithm, context, cloud_path, tmp_path):
    layer = add_layer(context, cloud_path)
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32632"))
    assert layer.setSubsetString("Classification != 1")
    (tmp_path / "link.laz").symlink_to(cloud_path)
    value = {
        "layer": layer,
        "id": layer.id(),
        "path": cloud_path,
        "dot_segments": f"{cloud_path.parent}/../{cloud_path.parent.name}/{cloud_path.name}",
        "symlink": tmp_path / "link.laz",
    }[reference]
    output = run_algorithm("extractfromlidar", context=context, INPUT=value)["OUTPUT"]
    assert output.crs().authid() == "EPSG:32632"
    assert [feature["height"] for feature in output.getFeatures()] == pytest.approx([10], abs=0.1)


def test_path_of_layers_with_different_filters_is_rejected(run_algorithm, context, cloud_path):
    add_layer(context, cloud_path)
    add_layer(context, cloud_path).setSubsetString("Z < 120")
    with pytest.raises(QgsProcessingException, match="differ in CRS or filter"):
        run_algorithm("extractfromlidar", context=context, INPUT=cloud_path)


@pytest.mark.parametrize(
    ("subset_string", "select_points"),
    [
        ("Classification IN (0, 2)", lambda las: las.classification != 1),
        ("Classification NOT IN (1) AND Z > 105", lambda las: las.classification == 0),
        ("NOT (Z - 100 >= 2 * 10) OR ReturnNumber = -1", lambda las: las.z < 120),
        ("X <= 500030.005 AND ScanAngleRank = 0 AND PointSourceId = 0", lambda las: las.x < 500030.005),
    ],
)
def test_filter_selects_the_expected_points(subset_string, select_points, qgis_application, cloud_path):
    las = laspy.read(cloud_path)
    is_selected = evaluate_expression(parse_point_filter(subset_string, "cloud"), las.points)
    assert 0 < is_selected.sum() < len(las)
    np.testing.assert_array_equal(is_selected, select_points(las))


@pytest.mark.parametrize("subset_string", ["abs(Z) > 1", "Z >", "Amplitude > 1"])
def test_unsupported_filter_is_rejected(subset_string, qgis_application, cloud_path):
    with pytest.raises(InputError, match="filter"):
        evaluate_expression(parse_point_filter(subset_string, "cloud"), laspy.read(cloud_path).points)
