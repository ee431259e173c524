import numpy as np
import pytest
import shapely
from osgeo import gdal, gdal_array
from qgis.core import NULL, QgsProcessingException

from massing.engine.core.building import Building, get_heights
from massing.engine.core.crs import create_spatial_reference
from massing.engine.formats.geojson import read_geojson
from massing.training.synthetic.writers import CRS, NORTH, WEST, create_grid
from support.buildings import create_box, read_layer

DISTANT_BUILDING = create_box(WEST + 5000, NORTH, WEST + 5010, NORTH + 10)


@pytest.mark.parametrize(("source", "max_error_m"), [("POINT_CLOUD", 0.3), ("IMAGE", 9)])
def test_addheights_preserves_geometries_and_attributes(
    source, max_error_m, run_algorithm, sample_files, create_memory_layer
):
    ground_truth = read_geojson(sample_files.ground_truth)[0]
    footprints = [
        Building(building.geometry, 1.0, {"name": f"no. {index}"})
        for index, building in enumerate([*ground_truth, DISTANT_BUILDING, Building(None)])
    ]
    path = sample_files.point_cloud if source == "POINT_CLOUD" else sample_files.image
    features = list(
        run_algorithm("addheights", INPUT=create_memory_layer(footprints), **{source: path})["OUTPUT"].getFeatures()
    )
    assert [(feature["name"], feature["height_previous"]) for feature in features] == [
        (building.attributes["name"], 1) for building in footprints
    ]
    assert shapely.from_wkt(features[0].geometry().asWkt()).equals_exact(ground_truth[0].geometry, 1e-6)
    heights = np.array([feature["height"] for feature in features[:-2]])
    expected = get_heights(ground_truth)
    assert np.abs(heights - expected).mean() < max_error_m
    # A constant height has no correlation.
    assert np.corrcoef(heights, expected)[0, 1] > 0.7
    assert min(feature["coverage"] for feature in features[:-2]) > 0.9
    assert [feature["coverage"] for feature in features[-2:]] == [0, NULL]
    assert [feature["height"] for feature in features[-2:]] == [NULL, NULL]


def write_elevation_raster(path, values, cell_size, unit=""):
    dataset = gdal_array.OpenArray(values.astype(np.float32))
    dataset.SetGeoTransform(create_grid(0, cell_size).transform)
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    dataset.GetRasterBand(1).SetNoDataValue(-1)
    dataset.GetRasterBand(1).SetUnitType(unit)
    gdal.GetDriverByName("GTiff").CreateCopy(str(path), dataset)
    return path


def test_dsm_in_feet_with_coarser_dtm_and_voids(run_algorithm, create_memory_layer, tmp_path):
    surface = np.full((100, 100), 50.0)
    terrain = np.full((50, 50), 50.0)
    surface[20:40, 20:40] = 62
    # -1 ft is the no-data value.
    surface[60:] = -0.3048
    terrain[10:20, 10:20] = -1
    footprints = [create_box(WEST + 20, NORTH - top - 20, WEST + 40, NORTH - top) for top in (20, 70)]
    rasters = {
        "DSM": write_elevation_raster(tmp_path / "dsm.tif", surface / 0.3048, 1, "ft"),
        "DTM": write_elevation_raster(tmp_path / "dtm.tif", terrain, 2),
    }
    layer = run_algorithm("addheights", INPUT=create_memory_layer(footprints), **rasters)["OUTPUT"]
    assert [(feature["height"], feature["ground_z"]) for feature in layer.getFeatures()] == [(12, 50), (NULL, NULL)]


@pytest.fixture
def add_raster_heights(run_algorithm, create_memory_layer, tmp_path):
    """Run addheights on two 20 m squares, which are 6 and 12 m high in `build_surface`."""

    def add_raster_heights(surface, terrain, *, dsm_cell_size=1, dtm_cell_size=1, margin=0):
        footprints = [
            create_box(WEST + left - margin, NORTH - 40 - margin, WEST + left + 20 + margin, NORTH - 20 + margin)
            for left in (20, 60)
        ]
        rasters = {
            "DSM": write_elevation_raster(tmp_path / "dsm.tif", surface, dsm_cell_size),
            "DTM": write_elevation_raster(tmp_path / "dtm.tif", terrain, dtm_cell_size),
        }
        return list(
            run_algorithm("addheights", INPUT=create_memory_layer(footprints), **rasters)["OUTPUT"].getFeatures()
        )

    return add_raster_heights


def build_surface(ground=100.0):
    surface = np.full((100, 100), ground)
    surface[20:40, 20:40] += 6
    surface[20:40, 60:80] += 12
    return surface


@pytest.mark.parametrize("ground", [100.0, 0.0])
def test_dsm_eave_height_ignores_ground_inside_wide_footprints(ground, add_raster_heights):
    features = add_raster_heights(build_surface(ground), np.full((100, 100), ground), margin=1)
    assert [(feature["height"], feature["height_eave"]) for feature in features] == [(6, 6), (12, 12)]


@pytest.mark.parametrize("fill_value", [0, -99, -9999, -32768, 3.4e38])
@pytest.mark.parametrize("dtm_cell_size", [1, 4])
def test_undeclared_dtm_voids_are_interpolated(fill_value, dtm_cell_size, add_raster_heights):
    terrain = np.where(build_surface() > 100, fill_value, 100.0)[::dtm_cell_size, ::dtm_cell_size]
    features = add_raster_heights(build_surface(), terrain, dtm_cell_size=dtm_cell_size)
    assert [feature["height"] for feature in features] == [6, 12]


def test_dtm_that_is_all_fill_gives_null(add_raster_heights):
    assert [feature["height"] for feature in add_raster_heights(build_surface(), np.zeros((100, 100)))] == [NULL, NULL]


def test_dsm_void_reduces_coverage(add_raster_heights):
    surface = build_surface()
    surface[:, :25] = 0
    surface[:, 65:] = -1
    features = add_raster_heights(surface, np.full((100, 100), 100))
    assert [(feature["height"], feature["coverage"]) for feature in features] == [(6, 0.75), (NULL, 0.25)]


def test_swapped_dsm_and_dtm_are_rejected(add_raster_heights):
    with pytest.raises(QgsProcessingException, match="swapped"):
        add_raster_heights(np.full((100, 100), 100), build_surface())


def test_coarse_dsm_is_rejected(add_raster_heights):
    with pytest.raises(QgsProcessingException, match="30 m cells"):
        add_raster_heights(np.full((4, 4), 103), np.full((100, 100), 100), dsm_cell_size=30)


def test_dsm_without_dtm_is_rejected(run_algorithm, sample_files):
    with pytest.raises(QgsProcessingException, match="one source"):
        run_algorithm("addheights", INPUT=sample_files.ground_truth, DSM=sample_files.image)


def test_regularize_preserves_attributes_with_duplicate_fids(run_algorithm, create_memory_layer, tmp_path):
    rectangle = shapely.segmentize(shapely.box(WEST, NORTH, WEST + 30, NORTH + 12), 1)
    coordinates = shapely.get_coordinates(rectangle)
    noise = np.random.default_rng(0).normal(0, 0.12, coordinates.shape)
    # The ring must stay closed.
    noise[[0, -1]] = 0
    noisy_polygon = shapely.Polygon(coordinates + noise)
    layer = create_memory_layer(
        [Building(noisy_polygon, 7.5, {"fid": 1}), Building(DISTANT_BUILDING.geometry, 3.0, {"fid": 1})]
    )
    run_algorithm("regularize", INPUT=layer, OUTPUT=tmp_path / "a.gpkg")
    regularized, _ = read_layer(tmp_path / "a.gpkg")
    assert (regularized.height, len(regularized.geometry.exterior.coords), regularized.attributes) == (
        7.5,
        5,
        {"source_fid": 1},
    )
    assert regularized.geometry.area == pytest.approx(360, rel=0.02)
