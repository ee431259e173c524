import json
import shutil
import zipfile

import pytest
import shapely

from massing.engine.core.building import Building
from massing.engine.formats.labelme import create_document, create_shapes
from massing.engine.runtime import file_io
from massing.engine.runtime.errors import InputError
from massing.engine.scoring.directories import score_directories
from massing.engine.scoring.matches import compute_group_metrics
from support.buildings import create_box, write_labelme

BUILDING = create_box(10, 10, 30, 30, 9)


def create_shape(points, height=5):
    return {"points": points, "group_id": height}


def create_circle_shape(x, vertex_count):
    return create_shape(list(shapely.Point(x, 50).buffer(9, vertex_count // 4).exterior.coords[:-1]))


TRIANGLE = [[0, 0], [9, 0], [0, 9]]
INVALID_SHAPES_BY_MESSAGE = {
    "not valid JSON": None,
    "not in LabelMe format": [{"label": "building"}],
    "intersects itself": [create_shape([[0, 0], [9, 9], [9, 0], [0, 9]])],
    "more than 1000 buildings": [create_shape(TRIANGLE)] * 1001,
    "more than 300 vertices": [create_circle_shape(50, 304)],
    "more than 5000 vertices": [create_circle_shape(20 + 20 * index, 300) for index in range(17)],
    "height outside": [create_shape(TRIANGLE, 1001)],
    "height outside 0": [create_shape(TRIANGLE, -1)],
    "encloses no area": [create_shape(TRIANGLE[:2])],
    "coordinate outside": [create_shape([[0, 0], [513, 0], [0, 9]])],
    "overlap by more than 10%": [create_shape(TRIANGLE)] * 2,
}


@pytest.mark.parametrize("expected_message", INVALID_SHAPES_BY_MESSAGE)
def test_rule_violation_is_reported_and_scored_as_empty(expected_message, tmp_path):
    for name in ("truth/a", "truth/b", "predicted/a"):
        write_labelme(tmp_path / f"{name}.json", [BUILDING])
    shapes = INVALID_SHAPES_BY_MESSAGE[expected_message]
    (tmp_path / "predicted/b.json").write_text(json.dumps({"shapes": shapes}) if shapes else "{")
    evaluation = score_directories(tmp_path / "predicted", tmp_path / "truth")
    assert (evaluation.metrics["AREA_PRECISION"], evaluation.metrics["AREA_RECALL"]) == (100, 50)
    (error_message,) = evaluation.file_errors
    assert error_message.startswith("b.json")
    assert expected_message in error_message


def test_zip_scores_like_directory_and_reports_missing_file(tmp_path):
    for name in ("truth/a", "truth/b", "predicted/a"):
        write_labelme(tmp_path / f"{name}.json", [BUILDING])
    archive = tmp_path / shutil.make_archive(tmp_path / "predicted", "zip", tmp_path / "predicted")
    evaluation = score_directories(archive, tmp_path / "truth")
    assert evaluation.metrics == score_directories(tmp_path / "predicted", tmp_path / "truth").metrics
    assert "b is missing" in evaluation.file_errors[0]


def test_oversized_zip_member_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(file_io, "MAX_FILE_SIZE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "truth.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", " " * 2000)
    with pytest.raises(InputError, match="larger than the limit"):
        score_directories(tmp_path, tmp_path / "truth.zip")


@pytest.mark.parametrize(
    ("prefix", "delimiter", "newline"), [("", ",", "\n"), ("\ufeff", ";", "\r\n"), ("sep=;\r\n", ";", "\r\n")]
)
def test_spacenet_csv_dialects_are_read(prefix, delimiter, newline, tmp_path):
    rows = [
        ("ImageId", "BuildingId", "PolygonWKT_Pix"),
        ("a", "1", f'"{BUILDING.geometry.wkt}"'),
        ("b", "-1", "POLYGON EMPTY"),
    ]
    path = tmp_path / "table.csv"
    path.write_bytes((prefix + "".join(delimiter.join(row) + newline for row in rows)).encode())
    metrics = score_directories(path, path).metrics
    assert (metrics["TRUE_POSITIVES"], metrics["F1"]) == (1, 1)


def test_solaris_recorded_results_are_reproduced(data_directory):
    evaluation = score_directories(
        data_directory / "scoring/SN2_sample_preds.csv", data_directory / "scoring/SN2_sample_truth.csv"
    )
    metrics_by_city = compute_group_metrics(evaluation.matches, lambda record: record.group)
    f1_by_city = {city: metrics["F1"] for city, metrics in metrics_by_city.items()}
    assert f1_by_city == pytest.approx({"AOI_2_Vegas": 0.886076, "AOI_5_Khartoum": 0.444444}, abs=1e-6)


def test_giscup_ground_truth_scores_perfectly_against_itself(data_directory):
    ground_truth = data_directory / "scoring/giscup-truth-tile-11.geojson"
    assert score_directories(ground_truth, ground_truth).metrics["GISCUP_SCORE"] == pytest.approx(1)


COURTYARD_BUILDING = Building(shapely.box(10, 10, 60, 60) - shapely.box(20, 20, 50, 50), 7.3)


@pytest.mark.parametrize(
    "shapes",
    [
        create_shapes([COURTYARD_BUILDING], 512, 512),
        create_shapes([COURTYARD_BUILDING, create_box(30, 30, 40, 40, 2.6)], 512, 512),
        [create_shape([[10, 10], [40, 30]]) | {"shape_type": "rectangle"}],
        [create_shape([[50, 50], [60, 50]]) | {"shape_type": "circle"}],
        [create_shape(TRIANGLE), create_shape([[50, 50], [60, 50]]) | {"shape_type": "line"}],
    ],
)
def test_contest_tile_scores_perfectly_against_itself(shapes, tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps(create_document(shapes, "a.png", 512, 512)))
    evaluation = score_directories(path, path)
    assert (evaluation.metrics["JACCARD"], evaluation.metrics["CONTEST_SCORE"]) == pytest.approx((1, 10_000_000))
    assert not evaluation.file_errors
