import numpy as np
import pytest
import shapely
from osgeo import gdal_array
from qgis.core import NULL, Qgis, QgsProcessingContext, QgsProcessingException, QgsProcessingFeedback, QgsVectorLayer

from massing.engine.core.building import Building
from massing.engine.core.crs import compute_ground_jacobians, create_spatial_reference, reproject_geometries
from massing.engine.roofs.solid import Solid
from massing.engine.roofs.validation import find_defect
from massing.training.synthetic.lidar_scan import SimulatedPoints
from massing.training.synthetic.writers import CRS, NORTH, WEST, write_point_cloud
from support.roofs import FACE_COUNTS, House

GROUND_Z = 100
SCENE_SIZE_M = 70
# By the center, in meters east and north of the scene's top left corner.
HOUSES = {(20, -20): House("gabled", rotation_degrees=30), (48, -45): House("hipped", length=16)}
FOOTPRINTS = [
    shapely.transform(house.footprint, lambda points, center=center: points + center + (WEST, NORTH))
    for center, house in HOUSES.items()
]
US_FOOT_M = 1200 / 3937


def compute_surface(coordinates):
    return GROUND_Z + sum(house.compute_roof_z(coordinates - center) for center, house in HOUSES.items())


def write_scan(path, *, classified=False):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, SCENE_SIZE_M, (2, 10 * SCENE_SIZE_M**2))
    z = compute_surface(np.column_stack([x, -y]))
    points = SimulatedPoints(x, y, rng.normal(z, 0.03), np.zeros(len(z), bool), np.where(z > GROUND_Z, 6, 2))
    write_point_cloud(points, path, classified)
    return path


def write_raster(path, values, cell_size):
    dataset = gdal_array.SaveArray(values.astype(np.float32), str(path))
    dataset.SetGeoTransform((WEST, cell_size, 0, NORTH, 0, -cell_size))
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    return path


def read_features(output):
    return list((QgsVectorLayer(output) if isinstance(output, str) else output).getFeatures())


def read_solid(feature, crs=CRS):
    """Return the feature's geometry in local meters."""
    geometry = shapely.from_wkb(feature.geometry().asWkb().data())
    origin = shapely.get_coordinates(geometry)[:1]
    (jacobian,) = compute_ground_jacobians(crs, origin)
    geometry = shapely.transform(
        geometry, lambda points: np.column_stack([(points[:, :2] - origin) @ jacobian.T, points[:, 2]]), include_z=True
    )
    return Solid.from_polygons(shapely.get_parts(geometry))


def check_houses(features, crs=CRS):
    for feature, house in zip(features, HOUSES.values(), strict=True):
        solid = read_solid(feature, crs)
        assert find_defect(solid) is None
        assert len(solid.faces) == FACE_COUNTS[house.roof_type]
        assert (feature["lod"], feature["roof_type"]) == ("2.2", house.roof_type)
        assert feature["roof_rmse"] < 0.05
        assert feature["volume"] == pytest.approx(house.volume, rel=0.02)
        assert solid.volume == pytest.approx(feature["volume"], abs=0.1)
        assert solid.vertices[:, 2].min() == feature["ground_z"] == pytest.approx(GROUND_Z, abs=0.1)


@pytest.fixture(scope="module")
def point_cloud(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("roofs") / "houses.laz")


@pytest.fixture
def footprint_layer(create_memory_layer):
    return create_memory_layer([Building(footprint, 1.0, {"name": "house"}) for footprint in FOOTPRINTS])


@pytest.mark.parametrize("classified", [False, True])
def test_point_cloud_gives_solids_and_faces(run_algorithm, footprint_layer, tmp_path, classified):
    results = run_algorithm(
        "reconstructroofs",
        POINT_CLOUD=write_scan(tmp_path / "houses.las", classified=classified),
        INPUT=footprint_layer,
        OUTPUT=tmp_path / "roofs.gpkg",
        FACES=tmp_path / "faces.gpkg",
    )
    features = read_features(results["OUTPUT"])
    check_houses(features)
    assert (features[0]["name"], features[0]["height_previous"]) == ("house", 1)
    assert features[0]["storeys"] == 2
    assert features[0]["floor_area"] == pytest.approx(2 * 13 * 9, rel=0.01)
    faces = read_features(results["FACES"])
    assert [face["building_id"] for face in faces] == [1, 1, 2, 2, 2, 2]
    assert [face["slope"] for face in faces] == pytest.approx([35] * 6, abs=0.5)
    assert sorted(face["aspect"] for face in faces[:2]) == pytest.approx([150, 330], abs=0.5)
    assert faces[0]["surface_area"] == pytest.approx(13 * 4.5 / np.cos(np.radians(35)), rel=0.01)


def test_buildings_are_extracted_without_footprints(run_algorithm, point_cloud):
    features = read_features(run_algorithm("reconstructroofs", POINT_CLOUD=point_cloud)["OUTPUT"])
    features.sort(key=lambda feature: feature["volume"])
    assert [feature["roof_type"] for feature in features] == ["gabled", "hipped"]
    assert {feature["block_id"] for feature in features} == {1, 2}
    expected_volumes = [house.volume for house in HOUSES.values()]
    assert [feature["volume"] for feature in features] == pytest.approx(expected_volumes, rel=0.1)


def write_elevation_models(directory, cell_size, *, has_dtm):
    """The DSM has a void along one side, with an undeclared fill value."""
    size = round(SCENE_SIZE_M / cell_size)
    rows, columns = (np.mgrid[:size, :size].reshape(2, -1) + 0.5) * cell_size
    surface = np.where(columns < 8, 0, compute_surface(np.column_stack([columns, -rows]))).reshape(size, size)
    rasters = {"DSM": surface, "DTM": np.full_like(surface, GROUND_Z)} if has_dtm else {"DSM": surface}
    return {name: write_raster(directory / f"{name}.tif", values, cell_size) for name, values in rasters.items()}


@pytest.mark.parametrize("has_dtm", [False, True])
@pytest.mark.parametrize("cell_size", [0.1, 0.5, 1])
def test_dsm_gives_solids(run_algorithm, footprint_layer, tmp_path, cell_size, has_dtm):
    rasters = write_elevation_models(tmp_path, cell_size, has_dtm=has_dtm)
    check_houses(read_features(run_algorithm("reconstructroofs", INPUT=footprint_layer, **rasters)["OUTPUT"]))


@pytest.mark.parametrize("has_dtm", [False, True])
def test_buildings_are_extracted_from_dsm(run_algorithm, tmp_path, has_dtm):
    rasters = write_elevation_models(tmp_path, 0.5, has_dtm=has_dtm)
    features = read_features(run_algorithm("reconstructroofs", **rasters)["OUTPUT"])
    assert sorted(feature["roof_type"] for feature in features) == ["gabled", "hipped"]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_output_has_crs_of_footprints(run_algorithm, create_memory_layer, point_cloud, crs):
    footprints = reproject_geometries(np.array(FOOTPRINTS), CRS, crs)
    layer = create_memory_layer([Building(footprint, 1.0) for footprint in footprints], crs=crs)
    output = run_algorithm("reconstructroofs", POINT_CLOUD=point_cloud, INPUT=layer)["OUTPUT"]
    assert output.crs().authid() == crs
    check_houses(read_features(output), crs)


def test_point_cloud_in_feet_gives_meters(run_algorithm, create_memory_layer, point_cloud, tmp_path):
    import laspy

    crs = f"+proj=utm +zone=31 +datum=WGS84 +to_meter={US_FOOT_M!r}"
    las = laspy.read(point_cloud)
    las.header.scales = las.points.scales = las.header.scales / US_FOOT_M
    las.header.offsets = las.points.offsets = las.header.offsets / US_FOOT_M
    las.header.vlrs[0].string = create_spatial_reference(crs).ExportToWkt()
    las.write(tmp_path / "feet.las")
    layer = create_memory_layer([Building(footprint, 1.0) for footprint in FOOTPRINTS])
    check_houses(
        read_features(run_algorithm("reconstructroofs", POINT_CLOUD=tmp_path / "feet.las", INPUT=layer)["OUTPUT"])
    )


def test_null_invalid_multipart_and_tiny_footprints(run_algorithm, create_memory_layer, point_cloud):
    x, y = FOOTPRINTS[1].centroid.coords[0]
    geometries = [
        None,
        shapely.box(x + 500, y, x + 510, y + 10),
        shapely.MultiPolygon(FOOTPRINTS),
        shapely.Polygon([(x - 4, y - 4), (x + 4, y + 4), (x + 4, y - 4), (x - 4, y + 4)]),
        shapely.box(x, y, x + 0.5, y + 0.5),
    ]
    layer = create_memory_layer([Building(geometry, 1.0) for geometry in geometries], geometry_type="MultiPolygon")
    features = read_features(run_algorithm("reconstructroofs", POINT_CLOUD=point_cloud, INPUT=layer)["OUTPUT"])
    assert [feature["lod"] for feature in features] == [NULL, NULL, "2.2", "2.2", "1.2"]
    assert [feature.hasGeometry() for feature in features] == [False, False, True, True, True]
    assert [find_defect(read_solid(feature)) for feature in features[2:]] == [None] * 3
    assert features[2]["volume"] == pytest.approx(sum(house.volume for house in HOUSES.values()), rel=0.02)


def test_invalid_parameters_raise(run_algorithm, create_memory_layer, point_cloud, tmp_path):
    with pytest.raises(QgsProcessingException, match="Exactly one source"):
        run_algorithm("reconstructroofs")
    with pytest.raises(QgsProcessingException, match="Shapefile"):
        run_algorithm("reconstructroofs", POINT_CLOUD=point_cloud, OUTPUT=tmp_path / "roofs.shp")
    distant_layer = create_memory_layer([Building(shapely.box(WEST + 900, NORTH, WEST + 910, NORTH + 10), 1.0)])
    with pytest.raises(QgsProcessingException, match="None of the 1 footprints"):
        run_algorithm("reconstructroofs", POINT_CLOUD=point_cloud, INPUT=distant_layer, OUTPUT=tmp_path / "roofs.gpkg")
    assert not list(tmp_path.iterdir())


def test_cancellation_writes_nothing(run_algorithm, footprint_layer, point_cloud, tmp_path):
    feedback = QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent > 60 and feedback.cancel())
    outputs = {"OUTPUT": tmp_path / "roofs.gpkg", "FACES": tmp_path / "faces.gpkg"}
    assert not run_algorithm("reconstructroofs", feedback, POINT_CLOUD=point_cloud, INPUT=footprint_layer, **outputs)
    assert not list(tmp_path.iterdir())


def test_loaded_layers_are_styled(qgis_application, footprint_layer, point_cloud, tmp_path):
    import processing
    from qgis._3d import QgsPolygon3DSymbol

    context = QgsProcessingContext()
    parameters = {"POINT_CLOUD": str(point_cloud), "INPUT": footprint_layer}
    outputs = {"OUTPUT": str(tmp_path / "roofs.gpkg"), "FACES": str(tmp_path / "faces.gpkg")}
    for path in outputs.values():
        context.addLayerToLoadOnCompletion(path, QgsProcessingContext.LayerDetails("result", None))
    processing.run("massing:reconstructroofs", parameters | outputs, context=context)
    solids, faces = layers = [QgsVectorLayer(path) for path in outputs.values()]
    for layer in layers:
        context.layerToLoadOnCompletionDetails(layer.source()).postProcessor().postProcessLayer(layer, context, None)
    symbol = solids.renderer3D().symbol()
    assert symbol.altitudeClamping() == Qgis.AltitudeClamping.Relative
    assert not symbol.dataDefinedProperties().isActive(QgsPolygon3DSymbol.Property.ExtrusionHeight)
    assert [item.label() for item in faces.renderer().ranges()] == ["north", "east", "south", "west", "horizontal"]
