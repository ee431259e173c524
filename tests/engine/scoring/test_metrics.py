import numpy as np
import pytest
import shapely

from massing.engine.core.building import Building, get_geometries, replace_geometries
from massing.engine.reports.evaluation import render_evaluation_report
from massing.engine.scoring.evaluation import score_layers
from massing.engine.scoring.look_angles import compute_generalization, get_look_angle_bin, parse_look_angle_bin
from support.buildings import compute_metrics, create_box, generate_buildings


def create_strip(start, end, height):
    return create_box(start, 0, end, 1, height)


def test_height_contest_worked_example_is_reproduced():
    ground_truth = [
        (0, 18, 10),
        (30, 48, 10),
        (80, 91, 10),
        (100, 116, 10),
        (50, 72, 100),
        (120, 134, 100),
        (140, 154, 100),
    ]
    predicted = [(2, 20, 11), (82.75, 91.25, 11), (200, 206, 11), (64, 72, 100), (120, 128, 100), (140, 146, 100)]
    # Building 2 covers all of B and 12 of E, in an area of 44.
    metrics = compute_metrics(
        [create_strip(*strip) for strip in predicted]
        + [Building(shapely.box(30, 0, 62, 1) | shapely.box(30, 1, 42, 2), 11)],
        [create_strip(*strip) for strip in ground_truth],
    )
    assert metrics["AREA_PRECISION"] == pytest.approx(93.9086294)
    assert metrics["AREA_RECALL"] == pytest.approx(73.4513274)
    assert metrics["HEIGHT_RMSE"] == pytest.approx(31.4889616)
    assert metrics["CONTEST_SCORE"] == 2070205


def test_extra_polygons_reduce_giscup_score_but_not_jaccard():
    metrics = compute_metrics([create_box(0, 0, 5, 10), create_box(5, 0, 10, 10)], [create_box(0, 0, 10, 20)])
    assert (metrics["JACCARD"], metrics["GISCUP_SCORE"]) == (0.5, 0.25)


def test_matching_is_one_to_one_and_requires_iou_above_half():
    metrics = compute_metrics(
        [create_box(0, 0, 10, 10), create_box(0, 0, 10, 9), create_box(20, 0, 30, 5)],
        [create_box(0, 0, 10, 10), create_box(20, 0, 30, 10)],
    )
    assert [metrics[name] for name in ("TRUE_POSITIVES", "FALSE_POSITIVES", "FALSE_NEGATIVES")] == [1, 2, 1]


def test_ground_truth_without_heights_has_null_height_metrics():
    metrics = compute_metrics([create_box(0, 0, 10, 10, 9)], [create_box(0, 0, 10, 10)])
    assert [metrics[name] for name in ("CONTEST_SCORE", "HEIGHT_RMSE", "HEIGHT_MAE", "F1")] == [None, None, None, 1]


def test_buildings_outside_region_are_excluded():
    metrics = score_layers(
        [create_box(0, 0, 9, 9), create_box(50, 0, 59, 9)],
        [create_box(0, 0, 9, 9)],
        None,
        region=shapely.box(-5, -5, 20, 20),
    ).metrics
    assert (metrics["F1"], metrics["JACCARD"]) == (1, 1)


def test_self_intersecting_polygon_is_repaired():
    bow_tie = Building(shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)]))
    assert compute_metrics([bow_tie], [create_box(0, 0, 10, 10)])["JACCARD"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(10))
def test_jaccard_equals_iou_of_unions(seed):
    ground_truth = generate_buildings(seed)
    predicted = generate_buildings(seed + 100) + generate_buildings(seed + 200)
    predicted_union = shapely.union_all(get_geometries(predicted))
    ground_truth_union = shapely.union_all(get_geometries(ground_truth))
    expected = (predicted_union & ground_truth_union).area / (predicted_union | ground_truth_union).area
    assert compute_metrics(predicted, ground_truth)["JACCARD"] == pytest.approx(expected)
    assert compute_metrics(ground_truth, ground_truth)["CONTEST_SCORE"] == 10_000_000


@pytest.mark.parametrize("seed", range(5))
def test_swapping_inputs_swaps_precision_and_recall(seed):
    ground_truth = generate_buildings(seed)
    translated = shapely.transform(get_geometries(ground_truth), lambda points: points + np.array([4, 2]))
    predicted = replace_geometries(ground_truth, translated)[3:]
    metrics = compute_metrics(predicted, ground_truth)
    swapped_metrics = compute_metrics(ground_truth, predicted)
    assert (metrics["AREA_PRECISION"], metrics["F1"]) == pytest.approx(
        (swapped_metrics["AREA_RECALL"], swapped_metrics["F1"])
    )


def test_look_angle_bins_match_mvoi():
    assert [get_look_angle_bin(angle) for angle in (7, -25, 26, 39, 40, 54)] == [
        "NADIR",
        "NADIR",
        "OFF",
        "OFF",
        "VOFF",
        "VOFF",
    ]
    assert parse_look_angle_bin("Atlanta_nadir27_catid_1030010003472200_733601_3721689") == "OFF"


def test_look_angles_are_scored_separately():
    ground_truth = [create_box(0, 0, 9, 9, look_angle=angle) for angle in (10, 30, 50)]
    metrics = compute_metrics(ground_truth[:2], ground_truth)
    assert [metrics[f"F1_{name}"] for name in ("NADIR", "OFF", "VOFF")] == [1, 1, 0]
    assert metrics["F1_LOOK_MEAN"] == pytest.approx(2 / 3)


def test_generalization_reproduces_mvoi_table_6_from_table_5():
    table = {"NADIR": (0.59, 0.32, 0.04), "OFF": (0.23, 0.44, 0.13), "VOFF": (0.13, 0.23, 0.27)}
    f1 = {(train, test): value for train, row in table.items() for test, value in zip(table, row, strict=True)}
    assert compute_generalization(f1) == pytest.approx({"NADIR": 0.44, "OFF": 0.44, "VOFF": 0.37}, abs=0.005)


def test_report_escapes_user_text():
    ground_truth = [create_box(0, 0, 9, 9, 5, group="<script>x</script>")]
    page = render_evaluation_report(score_layers(ground_truth, ground_truth, None), "<b>mine</b>")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "<b>" not in page


def test_missing_predicted_height_is_scored_as_zero_and_counted():
    ground_truth = [create_box(0, 0, 10, 10, 6), create_box(20, 0, 30, 10, 12)]
    evaluation = score_layers([ground_truth[0], create_box(20, 0, 30, 10)], ground_truth, None)
    metrics = evaluation.metrics
    assert (metrics["HEIGHT_RMSE"], metrics["HEIGHT_MAE"]) == pytest.approx((72**0.5, 6))
    assert (metrics["CONTEST_SCORE"], metrics["MISSING_HEIGHTS"], metrics["MISSING_TRUTH_HEIGHTS"]) == (8302943, 1, 0)
    assert [record.height_error for record in evaluation.matches] == [0, -12]
    assert "nan" not in render_evaluation_report(evaluation, "title")


def test_missing_true_height_is_excluded_and_counted():
    predicted = [create_box(0, 0, 10, 10, 6), create_box(20, 0, 30, 10, 12)]
    metrics = compute_metrics(predicted, [predicted[0], create_box(20, 0, 30, 10)])
    assert (metrics["HEIGHT_RMSE"], metrics["MISSING_HEIGHTS"], metrics["MISSING_TRUTH_HEIGHTS"]) == (0, 0, 1)


def test_prediction_without_any_height_has_null_height_metrics():
    evaluation = score_layers([create_box(0, 0, 10, 10)], [create_box(0, 0, 10, 10, 9)], None)
    assert [evaluation.metrics[name] for name in ("CONTEST_SCORE", "HEIGHT_MAE", "MISSING_HEIGHTS")] == [None, None, 1]
    assert np.isnan(evaluation.matches[0].height_error)
