"""A layer of closed 3D solids is read as solids where they are requested, and as ground outlines elsewhere."""

import json

import numpy as np
import pytest
import shapely
from qgis.core import QgsProcessingContext, QgsProcessingFeedback

from massing.algorithms.adapters.sources import read_buildings
from massing.algorithms.export_cityjson import ExportCityJson
from massing.algorithms.framework.run_context import RunContext
from massing.engine.core.building import Building
from massing.engine.core.crs import reproject_geometries
from massing.engine.core.shells import reproject_solids, separate_solids
from massing.engine.formats.geojson import read_geojson
from massing.engine.roofs.reconstruction import create_prism
from massing.engine.roofs.solid import Solid
from massing.engine.roofs.validation import find_defect
from massing.engine.runtime.file_io import read_json
from massing.tests.support.solids import SOLID_NAMES, create_solid
from massing.training.synthetic.writers import CRS

SOLIDS = [create_solid(name, (500_000 + 40 * index, 4_000_000, 30)) for index, name in enumerate(SOLID_NAMES)]


def assert_same_solid(actual, expected):
    solid = Solid.from_polygons(
        shapely.get_parts(shapely.transform(actual, lambda p: p - (5e5, 4e6, 0), include_z=True))
    )
    assert find_defect(solid) is None
    assert len(solid.faces) == len(expected.geometry.geoms)
    assert solid.volume == pytest.approx(expected.volume, rel=1e-4)
    assert solid.vertices[:, 2].min() == 30


@pytest.fixture(params=["memory", "gpkg", "shp", "geojson"])
def solid_layer(request, create_memory_layer, tmp_path):
    import processing

    buildings = [Building(solid.geometry, 6.0, {"lod": "2.2"}) for solid in SOLIDS]
    layer = create_memory_layer(buildings, geometry_type="MultiPolygonZ")
    if request.param == "memory":
        return layer
    path = str(tmp_path / f"solids.{request.param}")
    processing.run("native:savefeatures", {"INPUT": layer, "OUTPUT": path})
    return path


# EPSG:4230 and EPSG:4267 are on other datums.
@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:4230", "EPSG:4267", "EPSG:3857"])
def test_solids_and_outlines_are_read(solid_layer, crs):
    algorithm = ExportCityJson()
    algorithm.initAlgorithm()
    run_context = RunContext(algorithm, {"INPUT": solid_layer}, QgsProcessingContext(), QgsProcessingFeedback())
    layer = read_buildings(run_context, "INPUT", crs=crs, keep_solids=True)
    for building, expected in zip(layer.buildings, SOLIDS, strict=True):
        assert building.geometry.is_valid
        assert not building.geometry.has_z
        assert (reproject_geometries(building.geometry, crs, CRS) ^ expected.footprint).area < 0.5
        assert_same_solid(reproject_solids(np.array([building.solid]), crs, CRS)[0], expected)


@pytest.mark.parametrize("seed", range(20))
def test_faces_are_rebuilt_from_shuffled_and_reversed_rings(seed):
    rng = np.random.default_rng(seed)
    expected = create_solid(SOLID_NAMES[seed % len(SOLID_NAMES)], rotation_degrees=rng.uniform(0, 360))
    rings = rng.permutation(shapely.get_rings(shapely.get_parts(expected.geometry)))
    rings = np.where(rng.random(len(rings)) < 0.5, rings, shapely.reverse(rings))
    (footprint,), (solid,) = separate_solids(np.array([shapely.multipolygons(shapely.polygons(rings))]))
    assert (footprint ^ expected.footprint).area < 1e-6
    assert_same_solid(solid, expected)


def test_open_surfaces_and_footprints_with_z_are_not_solids():
    raised_box = shapely.force_3d(shapely.box(0, 0, 9, 9), 5)
    open_surface = shapely.multipolygons(shapely.get_parts(SOLIDS[0].geometry)[1:])
    geometries = np.array(
        [raised_box, shapely.MultiPolygon([raised_box] * 2), shapely.force_3d(SOLIDS[3].footprint), open_surface]
    )
    footprints, solids = separate_solids(geometries)
    assert list(footprints) == list(geometries)
    assert list(solids) == [None] * 4


def test_score_uses_outlines(run_algorithm, solid_layer, create_memory_layer):
    footprints = [Building(solid.footprint, 6.0) for solid in SOLIDS]
    metrics = run_algorithm(
        "score", INPUT=solid_layer, TRUTH=create_memory_layer(footprints, geometry_type="MultiPolygon")
    )
    assert (metrics["F1"], metrics["JACCARD"]) == pytest.approx((1, 1), abs=1e-4)


def test_geojson_export_and_regularize_write_outlines(run_algorithm, solid_layer, tmp_path):
    path = tmp_path / "outlines.geojson"
    run_algorithm("exportgeojson", INPUT=solid_layer, CRS=CRS, OUTPUT=path)
    exported = [shapely.geometry.shape(feature["geometry"]) for feature in json.loads(path.read_text())["features"]]
    features = run_algorithm("regularize", INPUT=solid_layer)["OUTPUT"].getFeatures()
    regularized = [shapely.from_wkb(feature.geometry().asWkb().data()) for feature in features]
    for outlines in (exported, regularized):
        assert shapely.area(outlines) == pytest.approx([solid.footprint.area for solid in SOLIDS], rel=0.01)
    assert set(shapely.get_coordinates(regularized, include_z=True)[:, 2]) == {30}


def test_labelme_export_and_added_heights_equal_those_of_the_footprints(
    run_algorithm, sample_files, create_memory_layer, tmp_path
):
    footprints = read_geojson(sample_files.ground_truth)[0]
    solids = [
        Building(shapely.multipolygons(create_prism(building.geometry, 0, 5).create_polygons()), building.height)
        for building in footprints
    ]
    shapes = []
    measurements = []
    for buildings, geometry_type in ((solids, "MultiPolygonZ"), (footprints, "Polygon")):
        layer = create_memory_layer(
            [Building(item.geometry, item.height) for item in buildings], geometry_type=geometry_type
        )
        run_algorithm("exportlabelme", INPUT=layer, IMAGE=sample_files.image, OUTPUT=tmp_path / "a.json")
        shapes.append([shapely.Polygon(shape["points"]) for shape in read_json(tmp_path / "a.json")["shapes"]])
        output = run_algorithm("addheights", INPUT=layer, POINT_CLOUD=sample_files.point_cloud)["OUTPUT"]
        assert output.wkbType() == layer.wkbType()
        measurements.append([feature.attributes() for feature in output.getFeatures()])
    assert len(shapes[0]) == len(footprints)
    assert shapely.area(shapely.symmetric_difference(*shapes)).max() < 0.1
    assert measurements[0] == measurements[1]


def test_cityjson_export_writes_the_solids(run_algorithm, solid_layer, tmp_path):
    run_algorithm("exportcityjson", INPUT=solid_layer, OUTPUT=tmp_path / "city.json")
    document = json.loads((tmp_path / "city.json").read_text())
    geometries = [geometry for item in document["CityObjects"].values() for geometry in item.get("geometry", [])]
    volumes = [
        Solid(np.array(document["vertices"]) / 1000, geometry["boundaries"][0]).volume for geometry in geometries
    ]
    assert {geometry["lod"] for geometry in geometries} == {"2.2"}
    assert sum(volumes) == pytest.approx(sum(solid.volume for solid in SOLIDS), rel=1e-3)
