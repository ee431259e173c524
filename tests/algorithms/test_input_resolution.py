"""Layer inputs are resolved in `prepareAlgorithm`, on the main thread, and invalid combinations are rejected."""

import numpy as np
import pytest
from osgeo import gdal, gdal_array
from qgis.core import (
    QgsPointCloudLayer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
)

from massing.engine.formats.geojson import read_geojson
from massing.training.synthetic.writers import CRS, NORTH, WEST
from support.buildings import create_box


@pytest.fixture
def run_after_removing_layers(qgis_application):
    """Run addheights with `layers` passed by id, and delete them between the prepare step and the run."""

    def run(footprints, **layers):
        project = QgsProject()
        context = QgsProcessingContext()
        context.setProject(project)
        feedback = QgsProcessingFeedback()
        parameters = {name: project.addMapLayer(layer).id() for name, layer in layers.items()}
        parameters |= {"INPUT": footprints, "OUTPUT": "memory:"}
        algorithm = qgis_application.processingRegistry().createAlgorithmById("massing:addheights")
        assert algorithm.prepareAlgorithm(parameters, context, feedback)
        project.removeAllMapLayers()
        results = algorithm.processAlgorithm(parameters, context, feedback)
        output = QgsProcessingUtils.mapLayerFromString(results["OUTPUT"], context)
        return [feature["height"] for feature in output.getFeatures()]

    return run


def create_elevation_layer(path, elevations):
    bounds = (WEST, NORTH, WEST + elevations.shape[1], NORTH - elevations.shape[0])
    gdal.Translate(str(path), gdal_array.OpenArray(elevations), outputSRS=CRS, outputBounds=bounds)
    return QgsRasterLayer(str(path))


def test_dsm_and_dtm_are_resolved_before_the_run(run_after_removing_layers, create_memory_layer, tmp_path):
    terrain = np.full((64, 64), 50, np.float32)
    surface = terrain.copy()
    surface[16:48, 16:48] = 60
    heights = run_after_removing_layers(
        create_memory_layer([create_box(WEST + 16, NORTH - 48, WEST + 48, NORTH - 16)]),
        DSM=create_elevation_layer(tmp_path / "dsm.tif", surface),
        DTM=create_elevation_layer(tmp_path / "dtm.tif", terrain),
    )
    assert heights == pytest.approx([10])


def test_point_cloud_is_resolved_before_the_run(run_after_removing_layers, create_memory_layer, sample_files):
    building = read_geojson(sample_files.ground_truth)[0][0]
    options = QgsPointCloudLayer.LayerOptions()
    options.skipIndexGeneration = True
    layer = QgsPointCloudLayer(str(sample_files.point_cloud), "cloud", "pdal", options)
    heights = run_after_removing_layers(create_memory_layer([building]), POINT_CLOUD=layer)
    assert heights == pytest.approx([building.height], abs=1)


def test_lidar_extraction_requires_input_or_directory(run_algorithm):
    with pytest.raises(QgsProcessingException, match=r"INPUT and FOLDER.*none"):
        run_algorithm("extractfromlidar")
