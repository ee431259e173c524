import numpy as np
import pytest
import shapely

from massing.engine.core.building import Building
from massing.engine.core.crs import reproject_geometries
from massing.engine.core.shells import reproject_solids
from massing.engine.formats.cityjson import write_cityjson
from massing.engine.roofs.solid import Solid
from massing.engine.roofs.validation import find_defect
from massing.engine.runtime.file_io import read_json
from massing.tests.support.buildings import create_box
from massing.tests.support.solids import SOLID_NAMES, create_solid
from massing.training.synthetic.writers import CRS


@pytest.fixture
def export(tmp_path):
    def write_and_read(buildings, crs=None):
        write_cityjson(buildings, crs, tmp_path / "a.json")
        return read_json(tmp_path / "a.json")

    return write_and_read


def list_geometries(document):
    return [
        geometry for city_object in document["CityObjects"].values() for geometry in city_object.get("geometry", [])
    ]


def read_solid(document, geometry):
    return Solid(np.array(document["vertices"]) / 1000, geometry["boundaries"][0])


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("name", SOLID_NAMES)
def test_solid_keeps_its_shape_and_gets_semantic_surfaces(export, name, crs):
    expected = create_solid(name)
    (solid,) = reproject_solids(np.array([expected.geometry]), CRS, crs)
    document = export([Building(reproject_geometries(expected.footprint, CRS, crs), None, {}, solid)], crs)
    geometries = list_geometries(document)
    solids = [read_solid(document, geometry) for geometry in geometries]
    assert len(solids) == shapely.get_num_geometries(expected.footprint)
    assert sum(solid.volume for solid in solids) == pytest.approx(expected.volume, rel=1e-3)
    for geometry, solid in zip(geometries, solids, strict=True):
        assert (geometry["lod"], find_defect(solid), solid.vertices[:, 2].min()) == ("2.2", None, 30)
        surface_types = [
            geometry["semantics"]["surfaces"][index]["type"] for index in geometry["semantics"]["values"][0]
        ]
        types_by_normal_z = {-1: "GroundSurface", 0: "WallSurface", 1: "RoofSurface"}
        assert surface_types == [types_by_normal_z[round(z)] for z in solid.normals[:, 2]]


def test_lod_comes_from_the_attribute_of_a_solid(export):
    house = create_solid("gabled", origin=(50, 50, 0))
    buildings = [Building(house.footprint, 8, {"lod": lod}, house.geometry) for lod in ("1.2", 1.3, None, "high")]
    document = export([*buildings, create_box(0, 0, 9, 9, 5, lod="2.2")])
    geometries = list_geometries(document)
    assert [geometry["lod"] for geometry in geometries] == ["1.2", "1.3", "2.2", "2.2", "1"]
    volumes = [read_solid(document, geometry).volume for geometry in geometries]
    assert volumes == pytest.approx([house.volume] * 4 + [405], rel=1e-3)


def test_face_below_a_millimeter_is_removed(export):
    floor = [(0, 0), (9, 0), (9, 8.9999), (8.9999, 9), (0, 9)]
    walls = [[(*floor[index - 1], 0), (*end, 0), (*end, 5), (*floor[index - 1], 5)] for index, end in enumerate(floor)]
    rings = [[(*point, 0) for point in floor[::-1]], [(*point, 5) for point in floor], *walls]
    document = export([Building(shapely.Polygon(floor), 5, {}, shapely.MultiPolygon(map(shapely.Polygon, rings)))])
    solid = read_solid(document, *list_geometries(document))
    assert (len(solid.faces), find_defect(solid)) == (6, None)


def test_adjacent_buildings_with_one_block_id_are_parts(export):
    block_ids_by_x = {0: 7, 100: 7, 10: 7, 20: 7, 30: 8, 40: None, 50: None}
    document = export([create_box(x, 0, x + 10, 9, 5, block_id=block_id) for x, block_id in block_ids_by_x.items()])
    city_objects = document["CityObjects"]
    part_ids = ["building-1", "building-3", "building-4"]
    assert city_objects.pop("block-1") == {"type": "Building", "attributes": {"block_id": 7}, "children": part_ids}
    for part in map(city_objects.pop, part_ids):
        assert (part["type"], part["parents"], len(part["geometry"])) == ("BuildingPart", ["block-1"], 1)
    assert [city_object["type"] for city_object in city_objects.values()] == ["Building"] * 4
