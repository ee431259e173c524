"""A raster layer's settings are applied, and a raw scene is georeferenced at its ground elevation."""

import os
import shutil

import numpy as np
import pytest
import shapely
from osgeo import gdal, gdal_array
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
)

from massing.engine.core.crs import WGS84, create_spatial_reference, reproject_geometries
from massing.training.synthetic.writers import CRS, NORTH, WEST, create_grid
from support.buildings import create_box

GROUND_ELEVATION_M = 1500


def write_raster(path, pixels, pixel_size=1.0, no_data=None, origin=(WEST, NORTH)):
    dataset = gdal_array.OpenArray(np.ascontiguousarray(pixels))
    dataset.SetGeoTransform((origin[0], pixel_size, 0, origin[1], 0, -pixel_size))
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    gdal.Translate(str(path), dataset, noData=no_data)
    return str(path)


def list_centroids(layer):
    points = [feature.geometry().centroid().asPoint() for feature in layer.getFeatures()]
    assert points
    return np.array([(point.x(), point.y()) for point in points])


@pytest.mark.parametrize(
    ("ranges", "file_no_data"),
    [([(80, 80)], None), ([(80, 80)], -1), ([(70.5, 90)], -1), ([(5, 5), (80, 80)], None), ([(70, np.nan)], None)],
)
def test_elevation_layer_no_data_is_applied(ranges, file_no_data, run_algorithm, create_memory_layer, tmp_path):
    surface = np.full((64, 64), 50, np.float32)
    surface[16:48, 16:48] = 60
    surface[16:48, 22:34] = 80
    if file_no_data:
        surface[16:48, 34:35] = file_no_data
    dsm = QgsRasterLayer(write_raster(tmp_path / "dsm.tif", surface, no_data=file_no_data))
    dsm.dataProvider().setUserNoDataValue(1, [QgsRasterRange(*bounds) for bounds in ranges])
    dtm = write_raster(tmp_path / "dtm.tif", np.full((64, 64), 50, np.float32))
    footprints = create_memory_layer([create_box(WEST + 16, NORTH - 48, WEST + 48, NORTH - 16, None)])
    (feature,) = run_algorithm("addheights", INPUT=footprints, DSM=dsm, DTM=dtm)["OUTPUT"].getFeatures()
    assert feature["height"] == pytest.approx(10)


def test_disabled_file_no_data_is_ignored(run_algorithm, create_memory_layer, tmp_path):
    surface = np.zeros((64, 64), np.float32)
    surface[16:48, 16:48] = 10
    dsm = QgsRasterLayer(write_raster(tmp_path / "dsm.tif", surface, no_data=10))
    dsm.dataProvider().setUseSourceNoDataValue(1, False)
    dtm = write_raster(tmp_path / "dtm.tif", np.full((64, 64), 0.5, np.float32))
    footprints = create_memory_layer([create_box(WEST + 16, NORTH - 48, WEST + 48, NORTH - 16, None)])
    (feature,) = run_algorithm("addheights", INPUT=footprints, DSM=dsm, DTM=dtm)["OUTPUT"].getFeatures()
    assert feature["height"] == pytest.approx(9.5)


@pytest.mark.parametrize("pixel_size", [0.5, 0.8])
def test_image_layer_no_data_is_applied(pixel_size, run_algorithm, sample_files, tmp_path):
    pixels = gdal_array.LoadFile(str(sample_files.image))[:, :320, :320].clip(max=254)
    pixels[:, 101:181, 101:201] = 255
    declared = write_raster(tmp_path / "declared.tif", pixels, pixel_size, no_data=255)
    layer = QgsRasterLayer(write_raster(tmp_path / "undeclared.tif", pixels, pixel_size))
    for band in (1, 2, 3):
        layer.dataProvider().setUserNoDataValue(band, [QgsRasterRange(255, 255)])
    predicted, expected = (run_algorithm("extractfromimagery", INPUT=image)["OUTPUT"] for image in (layer, declared))
    assert list_centroids(predicted) == pytest.approx(list_centroids(expected), abs=0.05)


def test_open_options_are_applied(run_algorithm, sample_files, tmp_path):
    image = shutil.copy(sample_files.image, tmp_path / "a.tif")
    (tmp_path / "a.tfw").write_text("\n".join(map(str, (0.5, 0, 0, -0.5, WEST + 1000.25, NORTH - 0.25))))
    layer = QgsRasterLayer(f"{image}|option:GEOREF_SOURCES=WORLDFILE,INTERNAL")
    assert layer.extent().xMinimum() == WEST + 1000
    predicted, expected = (run_algorithm("extractfromimagery", INPUT=source)["OUTPUT"] for source in (layer, image))
    assert list_centroids(predicted) == pytest.approx(list_centroids(expected) + np.array([1000, 0]), abs=0.05)


@pytest.mark.parametrize("spelling", ["dot", "relative", "symbolic link"])
def test_assigned_crs_applies_to_any_spelling_of_the_path(spelling, run_algorithm, sample_files, tmp_path):
    image = shutil.copy(sample_files.image, tmp_path / "a.tif")
    project = QgsProject()
    context = QgsProcessingContext()
    layer = QgsRasterLayer(str(image))
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32632"))
    project.addMapLayer(layer)
    context.setProject(project)
    (tmp_path / "link.tif").symlink_to(image)
    path = {"dot": f"{tmp_path}/./a.tif", "relative": os.path.relpath(image), "symbolic link": tmp_path / "link.tif"}
    output = run_algorithm("extractfromimagery", context=context, INPUT=path[spelling])["OUTPUT"]
    assert output.crs().authid() == "EPSG:32632"


@pytest.mark.parametrize("bands", ["3,2,1", "3, 2, 1", "3;2;1", [3, 2, 1]])
def test_band_list_separators(bands, run_algorithm, sample_files, tmp_path):
    image = write_raster(tmp_path / "a.tif", gdal_array.LoadFile(str(sample_files.image))[:, :64, :64], 0.5)
    feedback = QgsProcessingFeedback()
    run_algorithm("extractfromimagery", feedback, INPUT=image, BANDS=bands)
    assert "bands 3, 2, 1 (as asked)" in feedback.textLog()


@pytest.fixture
def raw_scene(sample_files, tmp_path):
    """The sample, seen 25 degrees off nadir on ground 1,000 m below the RPCs' mean height."""
    corners = create_grid(0, 0.5).to_map(shapely.points([(0, 0), (512, 512)]))
    coordinates = shapely.get_coordinates(reproject_geometries(corners, CRS, WGS84))
    center = coordinates.mean(axis=0)
    half_size = np.ptp(coordinates, axis=0) / 2
    # Half scene widths of parallax per HEIGHT_SCALE.
    parallax = 1500 * np.tan(np.radians(25)) / 128
    terms = {
        "LINE_NUM": "0 0 -1 0",
        "SAMP_NUM": f"{parallax * 1000 / 1500} 1 0 {parallax}",
        "LINE_DEN": "1 0 0 0",
        "SAMP_DEN": "1 0 0 0",
    }
    rpc = {f"{name}_COEFF": text + " 0" * 16 for name, text in terms.items()}
    for name, offset, scale in zip(
        ("LINE", "SAMP", "HEIGHT", "LONG", "LAT"),
        (255.5, 255.5, GROUND_ELEVATION_M + 1000, *center),
        (256, 256, 1500, *half_size),
        strict=True,
    ):
        rpc |= {f"{name}_OFF": str(offset), f"{name}_SCALE": str(scale)}
    dataset = gdal_array.OpenArray(gdal_array.LoadFile(str(sample_files.image)))
    dataset.SetMetadata(rpc, "RPC")
    gdal.GetDriverByName("GTiff").CreateCopy(str(tmp_path / "raw.tif"), dataset)
    return tmp_path / "raw.tif"


def test_raw_scene_requires_its_ground_elevation(run_algorithm, raw_scene):
    with pytest.raises(QgsProcessingException, match=r"1,000 to 4,000 m.* by (69|70)\d m.*GROUND_ELEVATION or DEM"):
        run_algorithm("extractfromimagery", INPUT=raw_scene)


@pytest.mark.parametrize("source", ["elevation", "DEM", "DEM layer with voids"])
def test_raw_scene_is_georeferenced_at_ground_elevation(source, run_algorithm, raw_scene, sample_files, tmp_path):
    terrain = np.full((100, 100), GROUND_ELEVATION_M, np.float32)
    if source == "DEM layer with voids":
        terrain[50:] = 0
    dem = write_raster(tmp_path / "dem.tif", terrain, 30, origin=(WEST - 1400, NORTH + 1400))
    layer = QgsRasterLayer(dem)
    layer.dataProvider().setUserNoDataValue(1, [QgsRasterRange(0, 0)])
    parameters = {
        "elevation": {"GROUND_ELEVATION": GROUND_ELEVATION_M},
        "DEM": {"DEM": dem},
        "DEM layer with voids": {"DEM": layer, "GROUND_ELEVATION": GROUND_ELEVATION_M},
    }[source]
    predicted = run_algorithm("extractfromimagery", INPUT=raw_scene, **parameters)["OUTPUT"]
    expected = run_algorithm("extractfromimagery", INPUT=sample_files.image)["OUTPUT"]
    assert run_algorithm("score", INPUT=predicted, TRUTH=expected)["F1"] > 0.85
    run_algorithm(
        "exportlabelme", INPUT=sample_files.ground_truth, IMAGE=raw_scene, OUTPUT=tmp_path / "a.json", **parameters
    )
    imported = run_algorithm("importlabelme", INPUT=tmp_path / "a.json", IMAGE=sample_files.image)["OUTPUT"]
    assert run_algorithm("score", INPUT=imported, TRUTH=sample_files.ground_truth)["JACCARD"] > 0.95


def test_dem_must_cover_the_raw_scene(run_algorithm, raw_scene, tmp_path):
    dem = write_raster(tmp_path / "dem.tif", np.full((4, 4), GROUND_ELEVATION_M, np.float32), 30)
    with pytest.raises(QgsProcessingException, match=r"DEM does not cover all of raw\.tif"):
        run_algorithm("extractfromimagery", INPUT=raw_scene, DEM=dem)
