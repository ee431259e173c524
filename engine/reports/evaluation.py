"""Renders an EvaluationResult as one self-contained HTML page."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from ..runtime.schema import METRIC_LABELS
from ..scoring.evaluation import EvaluationResult
from ..scoring.matches import FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE, MatchRecord, compute_group_metrics
from ..scoring.metrics import Metrics
from .html import render_page, render_scatter_plot, render_table

AREA_BIN_EDGES = (50, 200, 1000)
AREA_BIN_LABELS = ("under 50", "50 to 200", "200 to 1,000", "1,000 and over")
GROUP_METRIC_NAMES = ("TRUE_POSITIVES", "FALSE_POSITIVES", "FALSE_NEGATIVES", "F1", "HEIGHT_MAE", "HEIGHT_BIAS")
WORST_CASE_COUNT = 10


def _render_group_table(title: str, groups: Iterable[tuple[str, Metrics]]) -> str:
    rows = [[name, *(metrics[key] for key in GROUP_METRIC_NAMES)] for name, metrics in groups]
    return render_table(
        title,
        ["", "True positives", "False positives", "False negatives", "F1", "Height MAE (m)", "Height bias (m)"],
        rows,
    )


def _render_record_table(title: str, records: Sequence[MatchRecord], area_unit: str) -> str:
    rows = [[record.location, record.area, record.iou, record.height, record.ground_truth_height] for record in records]
    return render_table(
        title, ["Location", f"Area ({area_unit})", "IoU", "Predicted height (m)", "Ground-truth height (m)"], rows
    )


def _find_largest_records(records: Sequence[MatchRecord], kind: str) -> list[MatchRecord]:
    return heapq.nlargest(
        WORST_CASE_COUNT, (record for record in records if record.kind == kind), key=lambda record: record.area
    )


def render_evaluation_report(evaluation: EvaluationResult, title: str) -> str:
    """Return the HTML of the metrics, their breakdown by area, look angle and group, and the worst cases."""
    records = evaluation.matches
    area_unit = evaluation.area_unit
    # The F1 of a look-angle bin is omitted where it is undefined.
    metric_rows = [
        [label, name, evaluation.metrics[name]]
        for name, label in METRIC_LABELS.items()
        if evaluation.metrics[name] is not None or not name.startswith("F1_")
    ]
    height_records = [
        record for record in records if record.kind == TRUE_POSITIVE and not math.isnan(record.height_error)
    ]
    height_pairs = [
        (record.ground_truth_height, record.height) for record in height_records if not record.is_height_missing
    ]
    worst_height_records = heapq.nlargest(WORST_CASE_COUNT, height_records, key=lambda record: abs(record.height_error))
    metrics_by_area = compute_group_metrics(
        records, lambda record: AREA_BIN_LABELS[bisect_right(AREA_BIN_EDGES, record.area)]
    )
    area_groups = [(label, metrics_by_area[label]) for label in AREA_BIN_LABELS if label in metrics_by_area]
    look_angle_groups = compute_group_metrics(records, lambda record: record.look_angle_bin).items()
    attribute_groups = compute_group_metrics(records, lambda record: record.group).items()
    sections = [
        render_table("Metrics", ["Metric", "Output", "Value"], metric_rows),
        render_table("File errors", ["Message"], [[message] for message in evaluation.file_errors]),
        render_scatter_plot(
            "Heights of the true positives", "Ground-truth height (m)", "Predicted height (m)", height_pairs
        ),
        _render_group_table(f"By area ({area_unit})", area_groups),
        _render_group_table("By look angle", look_angle_groups),
        _render_group_table("By group", attribute_groups),
        _render_record_table("Largest height errors", worst_height_records, area_unit),
        _render_record_table("Largest false negatives", _find_largest_records(records, FALSE_NEGATIVE), area_unit),
        _render_record_table("Largest false positives", _find_largest_records(records, FALSE_POSITIVE), area_unit),
    ]
    return render_page(title, sections)
