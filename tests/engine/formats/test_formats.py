import csv
import json
from collections import Counter

import numpy as np
import pytest
import shapely

from massing.engine.core.building import Building, get_geometries, get_heights, replace_geometries
from massing.engine.core.crs import WGS84, reproject_geometries
from massing.engine.formats import height_contest
from massing.engine.formats.cityjson import write_cityjson
from massing.engine.formats.geojson import read_features, read_geojson, write_geojson
from massing.engine.formats.labelme import create_document, create_shapes, read_shapes
from massing.engine.formats.lengths import parse_height
from massing.engine.formats.pinnacle import write_pinnacle
from massing.engine.formats.spacenet import read_spacenet
from massing.engine.runtime.errors import InputError, OutputError
from massing.engine.runtime.file_io import atomic_write, read_json, serialize_json
from massing.training.synthetic.writers import CRS, create_grid
from support.buildings import compute_metrics, create_box, generate_buildings


def generate_georeferenced_buildings(seed):
    buildings = generate_buildings(seed)
    return replace_geometries(buildings, create_grid(0).to_map(get_geometries(buildings)))


@pytest.mark.parametrize(
    ("text", "expected"), [("12", 12), ("12,5", 12.5), (" 12 m", 12), ("10 ft", 3.048), ("", None), (None, None)]
)
def test_common_height_notations_are_parsed(text, expected):
    assert parse_height(text, "layer") == pytest.approx(expected)


def test_non_numeric_height_raises_with_value():
    with pytest.raises(InputError, match="tall"):
        parse_height("tall", "layer")


@pytest.mark.parametrize("seed", range(5))
def test_labelme_round_trip_preserves_heights_and_holes(seed):
    buildings = generate_buildings(seed)
    document = json.loads(serialize_json(create_document(create_shapes(buildings, 600, 600), "a.png", 600, 600)))
    restored = read_shapes(document, "a.json")
    assert get_heights(restored).tolist() == get_heights(buildings).tolist()
    assert compute_metrics(restored, buildings)["JACCARD"] > 0.999
    assert all(type(shape["group_id"]) is int for shape in document["shapes"])


def test_labelme_edited_group_id_overrides_height():
    (shape,) = create_shapes([create_box(1, 1, 9, 9, 7.3)], 20, 20)
    assert read_shapes({"shapes": [shape | {"group_id": 20}]}, "a.json")[0].height == 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labelme_rectangle_is_read_in_windows_encodings(encoding, tmp_path):
    shapes = [
        {"label": "église", "points": [[9, 9], [1, 5]], "shape_type": "rectangle", "group_id": 6},
        {"label": "road", "points": [[0, 0], [5, 5]], "shape_type": "line"},
    ]
    text = json.dumps({"shapes": shapes}, indent=2, ensure_ascii=False)
    path = tmp_path / "a.json"
    path.write_text(text, encoding, newline="\r\n")
    (building,) = read_shapes(read_json(path), path.name)
    assert (building.geometry.area, building.height, building.attributes["label"]) == (32, 6, "église")


@pytest.mark.parametrize("seed", range(6))
def test_enforce_rules_yields_valid_submission(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([0, 5, 200, 1500])
    circles = shapely.buffer(
        shapely.points(rng.uniform(-10, 520, (count, 2))),
        rng.uniform(1, 12, count),
        quad_segs=80 if count < 9 else 8,
    )
    buildings = height_contest.enforce_rules(list(map(Building, circles, rng.uniform(-5, 1200, count))), 512, 512)
    submitted = height_contest.read_submission({"shapes": create_shapes(buildings, 512, 512)}, "a.json")
    assert len(submitted) == len(buildings)
    assert len(buildings) >= count // 9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("crs", [WGS84, "EPSG:3857"])
def test_geojson_round_trip(crs, seed, tmp_path):
    buildings = generate_georeferenced_buildings(seed)
    path = tmp_path / "a.geojson"
    write_geojson(buildings, CRS, crs, path)
    restored, restored_crs = read_geojson(path)
    assert (restored_crs, "crs" in read_json(path)) == (crs, crs != WGS84)
    for building in restored:
        assert building.geometry.exterior.is_ccw
        assert not any(ring.is_ccw for ring in building.geometry.interiors)
    metrics = compute_metrics(
        replace_geometries(restored, reproject_geometries(get_geometries(restored), crs, CRS)), buildings
    )
    assert (metrics["JACCARD"], metrics["HEIGHT_MAE"]) == pytest.approx((1, 0), abs=1e-3)


def test_geojson_is_cut_at_the_antimeridian(tmp_path):
    (center,) = reproject_geometries(shapely.points([[180, -16.8]]), WGS84, "EPSG:32760")
    write_geojson([Building(center.buffer(10))], "EPSG:32760", WGS84, tmp_path / "a.geojson")
    (building,), _ = read_geojson(tmp_path / "a.geojson")
    assert len(building.geometry.geoms) == 2
    assert building.geometry.area < 1e-7


@pytest.mark.parametrize("seed", range(12))
def test_cityjson_solids_are_closed_with_outward_normals(seed, tmp_path, monkeypatch):
    # Importing cjio patches the json module to round floats. These two lines undo that after the test.
    monkeypatch.setattr(json.encoder, "c_make_encoder", json.encoder.c_make_encoder)
    monkeypatch.setattr(json.encoder, "float", float, raising=False)
    from cjio import cityjson

    buildings = generate_georeferenced_buildings(seed)
    path = tmp_path / "a.city.json"
    buildings[0].attributes["ground_z"] = -4.5
    write_cityjson(buildings, CRS, path)
    with path.open() as file:
        model = cityjson.reader(file)
    assert model.get_epsg() == 32631
    vertices = np.array(model.j["vertices"]) / 1000
    assert vertices[:, 2].min() == -4.5
    for building, city_object in zip(buildings, model.j["CityObjects"].values(), strict=True):
        rings = [ring for face in city_object["geometry"][0]["boundaries"][0] for ring in face]
        edges = Counter((ring[index - 1], ring[index]) for ring in rings for index in range(len(ring)))
        assert all(count == edges[end, start] == 1 for (start, end), count in edges.items())
        triangles = [[ring[0], ring[index - 1], ring[index]] for ring in rings for index in range(2, len(ring))]
        volume = sum(np.linalg.det(vertices[triangle]) for triangle in triangles) / 6
        assert volume == pytest.approx(building.geometry.area * building.height, rel=0.002)


def test_cityjson_handles_multipart_shared_vertices_and_null_height(tmp_path):
    multipart_building = Building(shapely.box(0, 0, 9, 9) | shapely.box(20, 0, 29, 9), 5)
    buildings = [
        multipart_building,
        create_box(40, 0, 49, 9),
        Building(shapely.Polygon(), 3),
        create_box(60, 0, 69, 9, 4),
        create_box(69, 0, 79, 9, 4),
    ]
    assert write_cityjson(buildings, None, tmp_path / "a.json") == 3
    document = read_json(tmp_path / "a.json")
    assert ["geometry" in city_object for city_object in document["CityObjects"].values()] == [0, 1, 1, 0, 0, 1, 1]
    assert len(document["vertices"]) == 16 + 12
    assert write_cityjson([], None, tmp_path / "a.json") == 0
    assert read_json(tmp_path / "a.json")["vertices"] == []


def test_pinnacle_has_one_multipolygon_per_tile(tmp_path):
    write_pinnacle(
        [create_box(index, 0, index + 1, 1, row_id=21 if index else 20) for index in (0, 2, 4)], 0, tmp_path / "a.csv"
    )
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [(row["row_id"], len(shapely.from_wkt(row["geometry"]).geoms)) for row in rows] == [("20", 1), ("21", 2)]


def test_full_disk_preserves_existing_file(tmp_path):
    def write_until_disk_full():
        with atomic_write(path) as temporary_path:
            temporary_path.write_text("partial")
            raise OSError(28, "No space left on device")

    path = tmp_path / "a.json"
    path.write_text("previous")
    with pytest.raises(OutputError, match="cannot be written: No space left"):
        write_until_disk_full()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize(("crs", "expected_code"), [("EPSG:2154+5720", 5698), ("EPSG:7415", 7415), ("EPSG:2154", 2154)])
def test_cityjson_keeps_compound_crs(crs, expected_code, tmp_path):
    west, south = (85_000, 447_000) if crs == "EPSG:7415" else (650_000, 6_860_000)
    write_cityjson([create_box(west, south, west + 9, south + 9, 5)], crs, tmp_path / "a.json")
    assert read_json(tmp_path / "a.json")["metadata"]["referenceSystem"].endswith(f"/EPSG/0/{expected_code}")


@pytest.mark.parametrize("missing_value", [None, -9999, ""])
def test_cityjson_missing_ground_z_is_taken_from_neighbors(missing_value, tmp_path):
    elevations = {0: missing_value, 20: 100, 40: 101, 60: 102, 900: 300, 920: 300, 940: 300, 960: 300}
    buildings = [create_box(x, 0, x + 9, 9, 5, ground_z=elevation) for x, elevation in elevations.items()]
    write_cityjson(buildings, None, tmp_path / "a.json")
    assert {z for x, _, z in read_json(tmp_path / "a.json")["vertices"] if x <= 9000} == {101_000, 106_000}


@pytest.mark.parametrize(
    "crs_name",
    [
        "EPSG:2154",
        "EPSG:2154+5720",
        "urn:ogc:def:crs:EPSG:9.8.1:2154",
        "urn:ogc:def:crs,crs:EPSG::2154,crs:EPSG::5720",
        "http://www.opengis.net/def/crs/EPSG/0/2154",
    ],
)
def test_geojson_crs_member_gives_the_horizontal_crs(crs_name):
    document = {"type": "FeatureCollection", "crs": {"type": "name", "properties": {"name": crs_name}}, "features": []}
    assert read_features(document, "a.geojson") == ([], "EPSG:2154")


def test_geojson_invalid_geometry_raises_with_feature_number():
    features = [{"geometry": None}, {"geometry": {"type": "Polygon", "coordinates": [[["0", "0"]]]}}]
    with pytest.raises(InputError, match="feature 2, has an invalid geometry"):
        read_features({"type": "FeatureCollection", "features": features}, "a.geojson")


def test_spacenet_csv_with_spaced_header_and_no_break_space(tmp_path):
    text = 'Image Id;Polygon Wkt Pix\r\na;"POLYGON\u00a0((0 0, 4 0, 0 3, 0 0))"\r\n'
    path = tmp_path / "a.csv"
    path.write_bytes(text.encode())
    assert read_spacenet(path)["a"][0].geometry.area == 6


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a,POINT (1 2)", r"has 'POINT \(1 2\)'"),
        ("Total", "has '' in PolygonWKT_Pix"),
        (",POLYGON EMPTY", "has no ImageId"),
    ],
)
def test_spacenet_csv_invalid_row_raises_with_line_and_value(row, expected_message, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(f"Title\nImageId,PolygonWKT_Pix\n{row}\n")
    with pytest.raises(InputError, match=f"line 3, {expected_message}"):
        read_spacenet(path)
