"""The engine's main jobs. `test_minimum_versions.py` runs this module in `scripts/in-minimum-env`."""

import os
import subprocess
import sys

import numpy as np
import pytest
import shapely
from osgeo import gdal

from massing import MIN_PYTHON_VERSION
from massing.engine.core.building import get_geometries, get_heights
from massing.engine.core.grid import Window
from massing.engine.dsm.elevation_raster import ElevationRaster
from massing.engine.dsm.height_source import DsmHeightSource
from massing.engine.formats.cityjson import write_cityjson
from massing.engine.formats.geojson import read_geojson
from massing.engine.formats.geotiff import open_geotiff_writer, write_height_raster
from massing.engine.pipeline.zonal_heights import measure_footprints
from massing.engine.runtime import dependencies
from massing.engine.runtime.file_io import read_json
from massing.engine.runtime.progress import NULL_PROGRESS
from massing.training.synthetic.sample import SCENE_SIZE_M
from massing.training.synthetic.writers import CRS, create_grid
from support.buildings import compute_metrics
from support.scenes import extract_from_image, extract_from_point_cloud


@pytest.fixture(scope="module")
def ground_truth(sample_files):
    return read_geojson(sample_files.ground_truth)[0]


def test_environment_has_the_minimum_versions():
    import pip

    assert sys.version.startswith(f"{MIN_PYTHON_VERSION}.")
    assert gdal.__version__.startswith(f"{dependencies.MIN_GDAL_VERSION}.")
    assert pip.__version__.startswith(dependencies.MIN_PIP_VERSION)
    assert shapely.__version__ == dependencies.get_min_version("shapely")


def test_lidar_extraction(sample_files, ground_truth):
    assert compute_metrics(extract_from_point_cloud(sample_files.point_cloud), ground_truth)["F1"] > 0.9


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326"])
def test_imagery_extraction(crs, sample_files, ground_truth, tmp_path):
    gdal.Warp(str(tmp_path / "image.tif"), str(sample_files.image), dstSRS=crs, resampleAlg="lanczos", dstAlpha=True)
    area_m2 = sum(building.attributes["area"] for building in extract_from_image(tmp_path / "image.tif"))
    assert area_m2 == pytest.approx(shapely.area(get_geometries(ground_truth)).sum(), rel=0.25)


def test_height_raster_round_trip(ground_truth, tmp_path):
    grid = create_grid(SCENE_SIZE_M)
    window = Window(0, 0, SCENE_SIZE_M, SCENE_SIZE_M)
    write_height_raster(ground_truth, grid, window, [window], tmp_path / "dsm.tif", NULL_PROGRESS)
    with open_geotiff_writer(tmp_path / "dtm.tif", grid, window, ["ground"]) as write_window:
        write_window(window, np.full((1, SCENE_SIZE_M, SCENE_SIZE_M), -1.0))
    source = DsmHeightSource(
        *(ElevationRaster.open(str(tmp_path / name), None, None) for name in ("dsm.tif", "dtm.tif"))
    )
    heights = measure_footprints(source, get_geometries(ground_truth))["height"]
    np.testing.assert_allclose(heights, get_heights(ground_truth) + 1, atol=0.05)


def test_cityjson_export(ground_truth, tmp_path):
    write_cityjson(ground_truth, CRS, tmp_path / "city.json")
    assert len(read_json(tmp_path / "city.json")["CityObjects"]) == len(ground_truth)


def test_installer_overrides_shapely_1_8(tmp_path):
    code = f"""
import sys
from pathlib import Path
import shapely.geometry
from massing.engine.runtime import dependencies
from massing.engine.runtime.installer import PackageInstaller
print(shapely.__version__)
profile = Path({str(tmp_path)!r})
installer = PackageInstaller(profile, wheel_directory=Path(sys.prefix, "wheels"), log=len, check_canceled=list)
installer.install_packages(dependencies.RUNTIME_PACKAGES, dependencies.QGIS_SCOPE)
dependencies.activate_packages(profile)
import massing.engine.core, shapely
print(shapely.__version__, shapely.box(0, 0, 2, 3).area)
"""
    environment = os.environ | {"PYTHONPATH": f"{sys.prefix}/outdated{os.pathsep}{os.environ['PYTHONPATH']}"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == ["1.8.5.post1", shapely.__version__, "6.0"]
