import numpy as np
import pytest
import shapely
from osgeo import gdal_array
from qgis.core import NULL, QgsProcessingException, QgsVectorLayer

from massing.engine.core.building import Building
from massing.engine.core.crs import create_spatial_reference, reproject_geometries
from massing.training.synthetic.lidar_scan import SimulatedPoints
from massing.training.synthetic.writers import CRS, NORTH, WEST, write_point_cloud
from support.rows import RowHouse, check_matches, check_partition, compute_heights, create_outlines

GROUND_Z = 100
SCENE_SIZE_M = 60
# The row's origin, in meters east and south of the scene's top left corner.
ROW_X, ROW_Y = 20, 35
HOUSES = [RowHouse(6, 7, "flat"), RowHouse(7, 10, "flat"), RowHouse(5, 13, "flat")]
OUTLINES = shapely.transform(create_outlines(HOUSES), lambda points: np.add(points, (WEST + ROW_X, NORTH - ROW_Y)))
BLOCK = shapely.union_all(OUTLINES)


def compute_surface(east, south):
    return GROUND_Z + compute_heights(HOUSES, east - ROW_X, ROW_Y - south)


@pytest.fixture(scope="module")
def point_cloud(tmp_path_factory):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, SCENE_SIZE_M, (2, 10 * SCENE_SIZE_M**2))
    z = compute_surface(x, y)
    path = tmp_path_factory.mktemp("row") / "row.las"
    write_point_cloud(SimulatedPoints(x, y, rng.normal(z, 0.03), z < 0, np.where(z > GROUND_Z, 6, 2)), path, False)
    return path


def read_geometries(features, crs=CRS):
    geometries = shapely.from_wkb([feature.geometry().asWkb().data() for feature in features])
    return reproject_geometries(geometries, crs, CRS)


def check_houses(features, crs=CRS):
    geometries = read_geometries(features, crs)
    check_partition(geometries, BLOCK)
    check_matches(geometries, OUTLINES)
    for feature, house in zip(sorted(features, key=lambda feature: feature["height"]), HOUSES, strict=True):
        assert feature["height"] == pytest.approx(house.eaves_z, abs=0.2)
        assert feature["area"] == pytest.approx(house.width * 10, rel=0.1)
        assert feature["volume"] == pytest.approx(house.width * 10 * house.eaves_z, rel=0.1)
    assert sorted(feature["storeys"] for feature in features) == [2, 3, 4]


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_point_cloud_splits_block_in_input_crs(run_algorithm, create_memory_layer, point_cloud, tmp_path, crs):
    (block,) = reproject_geometries(np.array([BLOCK]), CRS, crs)
    layer = create_memory_layer([Building(block, 11.0, {"fid": 7, "name": "row"})], crs)
    results = run_algorithm("splitbuildings", INPUT=layer, POINT_CLOUD=point_cloud, OUTPUT=tmp_path / "houses.gpkg")
    output = QgsVectorLayer(results["OUTPUT"])
    features = list(output.getFeatures())
    assert output.crs() == layer.crs()
    check_houses(features, crs)
    for name, value in {"block_id": 1, "source_fid": 7, "name": "row", "height_previous": 11}.items():
        assert {feature[name] for feature in features} == {value}


def test_dsm_splits_block(run_algorithm, create_memory_layer, tmp_path):
    south, east = np.mgrid[0.25:SCENE_SIZE_M:0.5, 0.25:SCENE_SIZE_M:0.5]
    surface = compute_surface(east.ravel(), south.ravel()).reshape(east.shape)
    rasters = {"DSM": tmp_path / "dsm.tif", "DTM": tmp_path / "dtm.tif"}
    for path, values in zip(rasters.values(), (surface, np.full_like(surface, GROUND_Z)), strict=True):
        dataset = gdal_array.SaveArray(values, str(path))
        dataset.SetGeoTransform((WEST, 0.5, 0, NORTH, 0, -0.5))
        dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
        del dataset
    output = run_algorithm("splitbuildings", INPUT=create_memory_layer([Building(BLOCK, 1.0)]), **rasters)["OUTPUT"]
    check_houses(list(output.getFeatures()))


def test_parcels_in_another_crs_replace_roof_evidence(run_algorithm, create_memory_layer, point_cloud):
    left, bottom, right, top = BLOCK.bounds
    parcels = shapely.box([left + 0.5, left + 9], bottom + 0.5, [left + 9, right], top + 10)
    parcel_buildings = [Building(parcel, 0.0) for parcel in reproject_geometries(parcels, CRS, "EPSG:4326")]
    output = run_algorithm(
        "splitbuildings",
        INPUT=create_memory_layer([Building(BLOCK, 1.0)]),
        POINT_CLOUD=point_cloud,
        PARCELS=create_memory_layer([*parcel_buildings, Building(None, 0.0)], "EPSG:4326"),
    )["OUTPUT"]
    expected = shapely.box([left, left + 9], bottom, [left + 9, right], top)
    check_matches(read_geometries(output.getFeatures()), expected, min_iou=0.999)


def test_null_invalid_multipart_and_uncovered_footprints_are_kept(run_algorithm, create_memory_layer, point_cloud):
    bowtie = shapely.Polygon(np.add([(0, 0), (9, 9), (9, 0), (0, 9)], (WEST + 900, NORTH)))
    shed = shapely.box(WEST + 45, NORTH - 10, WEST + 47, NORTH - 8)
    footprints = [None, shapely.MultiPolygon([BLOCK, shed]), shapely.MultiPolygon([bowtie])]
    layer = create_memory_layer([Building(footprint, 1.0) for footprint in footprints], geometry_type="MultiPolygon")
    features = list(run_algorithm("splitbuildings", INPUT=layer, POINT_CLOUD=point_cloud)["OUTPUT"].getFeatures())
    assert [feature["block_id"] for feature in features] == [1, 2, 2, 2, 2, 3, 3]
    assert not features[0].hasGeometry()
    check_houses(features[1:4])
    assert all(feature["height"] in (None, NULL) for feature in features[5:])


def test_disjoint_inputs_raise(run_algorithm, create_memory_layer, point_cloud):
    near = create_memory_layer([Building(BLOCK, 1.0)])
    far = create_memory_layer([Building(shapely.box(WEST + 900, NORTH, WEST + 920, NORTH + 10), 1.0)])
    with pytest.raises(QgsProcessingException, match="None of the 1 footprints"):
        run_algorithm("splitbuildings", INPUT=far, POINT_CLOUD=point_cloud)
    with pytest.raises(QgsProcessingException, match=r"PARCELS .* overlaps none"):
        run_algorithm("splitbuildings", INPUT=near, POINT_CLOUD=point_cloud, PARCELS=far)
    with pytest.raises(QgsProcessingException, match="Exactly one source"):
        run_algorithm("splitbuildings", INPUT=near)
