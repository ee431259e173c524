"""Writes an evaluation result as an algorithm's outputs: the metrics, the report and the matches layer."""

import math
from collections.abc import Iterator

import numpy as np
import shapely
from qgis.core import Qgis, QgsFeature

from ...engine.core.polygons import repair_polygons
from ...engine.reports.evaluation import render_evaluation_report
from ...engine.runtime.file_io import write_text
from ...engine.runtime.progress import Progress
from ...engine.runtime.schema import METRIC_LABELS
from ...engine.scoring.evaluation import EvaluationResult
from ..framework import names
from ..framework.base import Results
from ..framework.run_context import RunContext
from .conversions import to_qgis_crs
from .features import create_feature, create_fields
from .sinks import VectorOutput
from .sources import BuildingLayer
from .styles import style_by_outcome

MATCH_FIELDS = ("outcome", "found_id", "truth_id", "group", "iou", "area", "height", "truth_height", "height_error")
MATCH_DECIMAL_COUNT = 3
MAX_LOGGED_FILE_ERRORS = 20


def assign_match_locations(evaluation: EvaluationResult, predicted: BuildingLayer, ground_truth: BuildingLayer) -> None:
    """Set the `location` of each match to its feature id, which the report shows."""
    matches = []
    for match in evaluation.matches:
        if match.ground_truth_index is None:
            location = f"predicted feature {_get_feature_id(predicted, match.predicted_index)}"
        else:
            location = f"ground truth feature {_get_feature_id(ground_truth, match.ground_truth_index)}"
        matches.append(match._replace(location=location))
    evaluation.matches = matches


def _get_feature_id(layer: BuildingLayer, index: int | None) -> int | None:
    return None if index is None else layer.feature_ids[index]


def write_matches(
    run_context: RunContext,
    name: str,
    evaluation: EvaluationResult,
    *,
    predicted: BuildingLayer,
    ground_truth: BuildingLayer,
    crs: str | None,
    progress: Progress,
) -> Results:
    """Write the sink `name`. A false negative has the ground truth geometry, and any other match the predicted one."""
    output = VectorOutput(run_context, name, create_fields(MATCH_FIELDS), Qgis.WkbType.MultiPolygon, to_qgis_crs(crs))
    matches = evaluation.matches
    geometries = []
    for match in matches:
        if match.predicted_index is not None:
            geometries.append(predicted.buildings[match.predicted_index].geometry)
        elif match.ground_truth_index is not None:
            geometries.append(ground_truth.buildings[match.ground_truth_index].geometry)
    polygons, match_indices = shapely.get_parts(repair_polygons(np.array(geometries, dtype=object)), return_index=True)
    wkb_geometries = shapely.to_wkb(shapely.multipolygons(polygons, indices=match_indices)) if matches else []

    def generate_features() -> Iterator[QgsFeature]:
        for match, wkb in zip(progress.track(matches), wkb_geometries, strict=True):
            measurements = (match.iou, match.area, match.height, match.ground_truth_height, match.height_error)
            values = [
                match.kind,
                _get_feature_id(predicted, match.predicted_index),
                _get_feature_id(ground_truth, match.ground_truth_index),
                match.group,
                *(None if math.isnan(value) else round(value, MATCH_DECIMAL_COUNT) for value in measurements),
            ]
            yield create_feature(output.fields, wkb, values)

    return {name: style_by_outcome(run_context, output.write(generate_features()))}


def write_evaluation(run_context: RunContext, evaluation: EvaluationResult, title: str) -> Results:
    """Log and return the metrics, and write REPORT if it is set."""
    results: Results = dict(evaluation.metrics)
    if run_context.has_value(names.REPORT):
        path = run_context.get_output_path(names.REPORT)
        write_text(path, render_evaluation_report(evaluation, title))
        results[names.REPORT] = str(path)
    for error_message in evaluation.file_errors[:MAX_LOGGED_FILE_ERRORS]:
        run_context.progress.warn(error_message)
    if len(evaluation.file_errors) > MAX_LOGGED_FILE_ERRORS:
        run_context.progress.warn(f"The report lists all {len(evaluation.file_errors):,} file errors.")
    for name, label in METRIC_LABELS.items():
        if (value := results[name]) is not None:
            run_context.progress.log(f"{label}: {value:,}" if isinstance(value, int) else f"{label}: {value:.3f}")
    run_context.log_summary(f"Scored {title}")
    return results
