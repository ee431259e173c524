import json
from itertools import permutations
from pathlib import Path

import pytest
import shapely
from qgis.core import QgsProcessingException

from massing.engine.core.building import Building, get_geometries, replace_geometries
from massing.engine.core.crs import WGS84, reproject_geometries
from massing.engine.runtime.schema import METRIC_LABELS
from massing.training.synthetic.writers import NORTH, WEST
from support.buildings import create_box, write_labelme


def create_house(index, height, **attributes):
    return create_box(WEST + 20 * index, NORTH, WEST + 20 * index + 10, NORTH + 10, height, **attributes)


def test_score_returns_metrics_matches_and_report(run_algorithm, create_memory_layer):
    ground_truth = create_memory_layer(
        [create_house(0, "12,5", use="shop"), create_house(1, "9 m", use="home"), create_house(2, None, use="home")]
    )
    predicted = create_memory_layer(
        [create_house(0, 10.0), create_house(1, 9.5), create_house(5, 4.0), Building(None, 3.0)]
    )
    results = run_algorithm(
        "score",
        INPUT=predicted,
        TRUTH=ground_truth,
        GROUP_FIELD="use",
        MATCHES="TEMPORARY_OUTPUT",
        REPORT="TEMPORARY_OUTPUT",
    )
    assert set(METRIC_LABELS) <= set(results)
    assert (results["F1"], results["HEIGHT_MAE"], results["HEIGHT_BIAS"]) == pytest.approx((2 / 3, 1.5, -1))
    matches = list(results["MATCHES"].getFeatures())
    assert [match["outcome"] for match in matches] == ["hit", "hit", "miss", "false alarm"]
    assert (matches[0]["group"], matches[0]["height_error"]) == ("shop", -2.5)
    report_html = Path(results["REPORT"]).read_text(encoding="utf-8")
    assert "<svg" in report_html
    assert "<td>shop</td>" in report_html


def test_missing_height_field_is_rejected(run_algorithm, sample_files):
    with pytest.raises(QgsProcessingException, match="no field named storeys"):
        run_algorithm("score", INPUT=sample_files.ground_truth, TRUTH=sample_files.ground_truth, HEIGHT_FIELD="storeys")


def test_directory_scoring_reports_missing_file(run_algorithm, tmp_path):
    for name in ("truth/a", "truth/b", "predicted/a"):
        write_labelme(tmp_path / f"{name}.json", [create_box(0, 0, 10, 10, 2)])
    results = run_algorithm(
        "scorefolders", INPUT=tmp_path / "predicted", TRUTH=tmp_path / "truth", REPORT="TEMPORARY_OUTPUT"
    )
    assert (results["CONTEST_SCORE"], results["PROBLEM_FILES"]) == (7217157, 1)
    assert "b is missing" in Path(results["REPORT"]).read_text(encoding="utf-8")


def test_generalization_reads_semicolon_csv_with_decimal_commas(run_algorithm, tmp_path):
    rows = "train;test;f1\r\nNADIR;NADIR;0,8\r\nNADIR;OFF;0,3\r\nOFF;NADIR;0,2\r\nOFF;OFF;0,6\r\n"
    (tmp_path / "a.csv").write_bytes(rows.encode("utf-8-sig"))
    assert run_algorithm("scoregeneralisation", INPUT=tmp_path / "a.csv") == {
        "G_NADIR": 0.5,
        "G_OFF": 0.25,
        "G_VOFF": None,
    }


def test_missing_and_no_data_heights_are_counted(run_algorithm, create_memory_layer):
    ground_truth = create_memory_layer([create_house(0, "12'6\""), create_house(1, "1,200 ft"), create_house(2, "9")])
    predicted = create_memory_layer([create_house(0, 3.81), create_house(1, 365.76), create_house(2, -9999.0)])
    results = run_algorithm("score", INPUT=predicted, TRUTH=ground_truth)
    assert (results["MISSING_HEIGHTS"], results["HEIGHT_MAE"]) == pytest.approx((1, 3))


def test_invalid_height_raises_with_feature_id(run_algorithm, create_memory_layer):
    layer = create_memory_layer([create_house(0, "6"), create_house(1, "tall")])
    with pytest.raises(QgsProcessingException, match="feature 2, has a height, 'tall'"):
        run_algorithm("score", INPUT=layer, TRUTH=layer)


@pytest.mark.parametrize("crs", ["EPSG:4326", "OGC:CRS84"])
def test_layers_across_the_antimeridian_score_perfectly(crs, run_algorithm, create_memory_layer, tmp_path):
    (center,) = reproject_geometries(shapely.points([[180, -16.8]]), WGS84, "EPSG:32760")
    buildings = [create_box(center.x + x, center.y, center.x + x + 20, center.y + 20, 5.0) for x in (-40, -10, 20)]
    utm_layer = create_memory_layer(buildings, "EPSG:32760")
    path = tmp_path / "a.geojson"
    run_algorithm("exportgeojson", INPUT=utm_layer, CRS=crs, OUTPUT=path)
    assert "crs" not in json.loads(path.read_text())
    mercator_geometries = reproject_geometries(get_geometries(buildings), "EPSG:32760", "EPSG:3857")
    mercator_layer = create_memory_layer(replace_geometries(buildings, mercator_geometries), "EPSG:3857")
    for predicted, ground_truth in permutations([utm_layer, mercator_layer, path], 2):
        results = run_algorithm("score", INPUT=predicted, TRUTH=ground_truth)
        assert (results["JACCARD"], results["GISCUP_SCORE"], results["F1"]) == pytest.approx((1, 1, 1), abs=1e-3)
    matches = run_algorithm("score", INPUT=utm_layer, TRUTH=path, MATCHES="TEMPORARY_OUTPUT")["MATCHES"]
    assert max(feature.geometry().area() for feature in matches.getFeatures()) < 1e-7
