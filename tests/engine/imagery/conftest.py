"""Fixtures that write the synthetic scene as different image files."""

import numpy as np
import pytest
from osgeo import gdal, gdal_array

from massing.engine.core.crs import create_spatial_reference
from massing.training.synthetic.writers import CRS
from support.images import NORTH_UP_TRANSFORM
from support.scenes import extract_from_image


@pytest.fixture(scope="module")
def baseline_buildings(sample_files):
    return extract_from_image(sample_files.image)


@pytest.fixture
def pixels(sample_files):
    return gdal_array.LoadFile(str(sample_files.image))


@pytest.fixture
def write_geotiff(tmp_path):
    def write(pixels, tags=(), transform=NORTH_UP_TRANSFORM, no_data=None, crs=CRS):
        data_type = gdal_array.NumericTypeCodeToGDALTypeCode(pixels.dtype)
        path = tmp_path / "scène d'été.tif"
        driver = gdal.GetDriverByName("GTiff")
        with driver.Create(str(path), *pixels.shape[::-1], data_type, ["PHOTOMETRIC=MINISBLACK"]) as dataset:
            for number, tag in enumerate(tags, start=1):
                dataset.GetRasterBand(number).SetColorInterpretation(tag)
            if transform:
                dataset.SetGeoTransform(transform)
                dataset.SetProjection(create_spatial_reference(crs).ExportToWkt())
            if no_data is not None:
                dataset.GetRasterBand(1).SetNoDataValue(no_data)
            for number, band_pixels in enumerate(pixels, start=1):
                dataset.GetRasterBand(number).WriteArray(np.ascontiguousarray(band_pixels))
        return path

    return write
