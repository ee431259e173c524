"""With PROJ_NETWORK=ON and no network, jobs in QGIS use the best transformation whose grids are installed."""

import os

import pytest
from osgeo import gdal

from massing.engine.formats.geojson import write_geojson
from massing.scripts.qgis_process import QgisProcess
from support.buildings import create_box, read_layer

# Its most accurate transformation to WGS 84 needs the OSTN15 grid.
BRITISH_NATIONAL_GRID = "EPSG:27700"


@pytest.fixture(scope="module")
def qgis(tmp_path_factory):
    return QgisProcess(tmp_path_factory.mktemp("profile"), environment=os.environ | {"PROJ_NETWORK": "ON"})


@pytest.mark.parametrize(("predicted", "ground_truth"), [("grid", "degrees"), ("degrees", "grid")])
def test_score_transforms_between_datums(predicted, ground_truth, qgis, tmp_path):
    buildings = [create_box(530_000, 180_000, 530_020, 180_020, 5)]
    write_geojson(buildings, BRITISH_NATIONAL_GRID, BRITISH_NATIONAL_GRID, tmp_path / "grid.geojson")
    write_geojson(buildings, BRITISH_NATIONAL_GRID, "EPSG:4326", tmp_path / "degrees.geojson")
    results = qgis.run_algorithm(
        "score", INPUT=tmp_path / f"{predicted}.geojson", TRUTH=tmp_path / f"{ground_truth}.geojson"
    )
    assert results["JACCARD"] > 0.99


def test_extent_is_transformed_between_datums(qgis, sample_files, tmp_path):
    image, bounds = tmp_path / "image.tif", [530_000, 180_256, 530_256, 180_000]
    gdal.Translate(str(image), str(sample_files.image), outputSRS=BRITISH_NATIONAL_GRID, outputBounds=bounds)
    western_half = "-0.1290,-0.1265,51.503,51.507 [EPSG:4326]"
    qgis.run_algorithm("extractfromimagery", INPUT=image, EXTENT=western_half, OUTPUT=tmp_path / "output.gpkg")
    buildings = read_layer(tmp_path / "output.gpkg")
    assert len(buildings) > 5
    assert max(building.geometry.bounds[2] for building in buildings) < 530_140
