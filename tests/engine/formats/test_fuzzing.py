"""Fuzz tests: a corrupt file yields a result or a MassingError, never another exception."""

import json
import random

import numpy as np
import pytest

from massing.engine.formats.geojson import write_geojson
from massing.engine.runtime.errors import MassingError
from massing.engine.scoring.directories import score_directories
from massing.engine.workflows.labelme_import import import_labelme
from massing.training.synthetic.lidar_scan import simulate_scan
from massing.training.synthetic.writers import CRS, write_point_cloud
from support.buildings import generate_buildings, write_labelme
from support.scenes import create_building_spec, create_landscape, extract_from_point_cloud

FUZZ_VALUES = [None, True, -1, 1e308, 10**400, float("nan"), "", "x", [], [[]], [1], [[1, 2]], {}, {"type": 1}]


def mutate_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(FUZZ_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutate_json(value[key], rng)
    return value


def mutate_bytes(content, rng, max_offset):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        content[rng.randrange(min(max_offset, len(content)))] = rng.choice([0, 255, rng.randrange(256)])
    return content


def collect_error_messages(function, mutations, path):
    messages = []
    for content in mutations:
        path.write_bytes(content)
        try:
            messages += getattr(function(), "file_errors", [])
        except MassingError as error:
            messages.append(str(error))
    return messages


@pytest.mark.parametrize("file_format", ["labelme", "geojson"])
def test_mutated_json_raises_only_massing_errors(file_format, tmp_path):
    rng = random.Random(0)
    valid_path = tmp_path / "valid.json"
    path = tmp_path / "corrupt.json"
    if file_format == "labelme":
        write_labelme(valid_path, generate_buildings(0, 2), imageWidth=512, imageHeight=512)
    else:
        write_geojson(generate_buildings(0, 2), CRS, CRS, valid_path)
    mutations = [json.dumps(mutate_json(json.loads(valid_path.read_text()), rng)).encode() for _ in range(250)]
    for function in (
        lambda: score_directories(path, valid_path),
        lambda: score_directories(valid_path, path),
        lambda: import_labelme(path, None),
    ):
        assert collect_error_messages(function, mutations, path)


def test_mutated_csv_raises_only_massing_errors(tmp_path):
    rng = random.Random(0)
    path = tmp_path / "corrupt.csv"
    valid_csv = "ImageId,PolygonWKT_Pix\n" + "".join(
        f'a,"{building.geometry.envelope}"\n' for building in generate_buildings(0, 2)
    )
    assert collect_error_messages(
        lambda: score_directories(path, path), [mutate_bytes(valid_csv.encode(), rng, 999) for _ in range(300)], path
    )


@pytest.mark.parametrize("name", ["corrupt.las", "corrupt.laz"])
def test_mutated_las_header_error_names_the_file(name, tmp_path):
    rng = random.Random(0)
    path = tmp_path / name
    write_point_cloud(
        simulate_scan(
            create_landscape([create_building_spec(8, 8, 20, 20, 5)], size_m=32), 2, np.random.default_rng(0)
        ),
        path,
    )
    mutations = [mutate_bytes(path.read_bytes(), rng, rng.choice([375, 1300])) for _ in range(120)]
    messages = collect_error_messages(lambda: extract_from_point_cloud(path), mutations, path)
    assert messages
    assert all(name in message for message in messages)
