"""Constants and assertions for tests that write one scene as different image files."""

import pytest
from osgeo import gdal

from massing.engine.core.building import get_geometries, replace_geometries
from massing.engine.core.crs import reproject_geometries
from massing.engine.imagery.raster import RasterFile
from massing.training.synthetic.writers import CRS, create_grid
from support.buildings import compute_metrics
from support.scenes import extract_from_image

RED, GREEN, BLUE, ALPHA = gdal.GCI_RedBand, gdal.GCI_GreenBand, gdal.GCI_BlueBand, gdal.GCI_AlphaBand
NORTH_UP_TRANSFORM = create_grid(0, 0.5).transform


def assert_same_buildings(path, expected, min_jaccard=0.97):
    """Extract buildings from the image at `path`, and compare them with `expected`, which is in the synthetic CRS."""
    predicted = extract_from_image(path)
    geometries = reproject_geometries(get_geometries(predicted), RasterFile(path).grid.crs, CRS)
    metrics = compute_metrics(replace_geometries(predicted, geometries), expected)
    assert metrics["F1"] > 0.9
    assert metrics["JACCARD"] > min_jaccard
    assert metrics["HEIGHT_MAE"] < 30 * (1 - min_jaccard)
    predicted_area = sum(building.attributes["area"] for building in predicted)
    expected_area = sum(building.attributes["area"] for building in expected)
    assert predicted_area == pytest.approx(expected_area, rel=0.1)
