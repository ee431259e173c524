"""Scores one layer of buildings against another."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from shapely import Geometry

from ..core.building import Building
from ..runtime.errors import InputError
from ..runtime.progress import NULL_PROGRESS, Progress
from .comparison import Comparison, compare_buildings
from .look_angles import compute_look_angle_metrics, get_look_angle_bin
from .matches import TRUE_POSITIVE, MatchRecord, create_match_records, find_nearest_ground_truth
from .metrics import Metrics, are_heights_scored, compute_metrics


@dataclass
class EvaluationResult:
    """Metrics by output name, one record per scored building, and one message per file that could not be scored."""

    metrics: Metrics
    matches: list[MatchRecord]
    area_unit: str
    file_errors: list[str] = field(default_factory=list)

    @classmethod
    def from_comparisons(
        cls, comparisons: Sequence[Comparison], records: list[MatchRecord], crs: str | None
    ) -> "EvaluationResult":
        if are_heights_scored(comparisons):
            records = [
                record._replace(is_height_missing=True)
                if record.kind == TRUE_POSITIVE and math.isnan(record.height)
                else record
                for record in records
            ]
        metrics = compute_metrics(comparisons) | compute_look_angle_metrics(records)
        return cls(metrics, records, area_unit="m²" if crs else "px")


def _parse_look_angle(value: Any) -> float | None:
    try:
        return None if value is None else float(str(value).replace(",", ".").rstrip("° "))
    except ValueError as error:
        raise InputError(f"The look angle {str(value)[:40]!r} is not a number of degrees.") from error


def score_layers(
    predicted: Sequence[Building],
    ground_truth: Sequence[Building],
    crs: str | None,
    *,
    min_area: float = 0,
    region: Geometry | None = None,
    progress: Progress = NULL_PROGRESS,
) -> EvaluationResult:
    """Score `predicted` against `ground_truth`. See `compare_buildings` for `crs`, `min_area` and `region`.

    The optional attributes `group` and `look_angle` (degrees) label the match records.
    Raises InputError if a `look_angle` is not a number.
    """
    subsets = _split_by_look_angle(predicted, ground_truth)
    comparisons = []
    records = []
    for subset_index, (predicted_indices, ground_truth_indices) in enumerate(subsets):
        comparison = compare_buildings(
            [predicted[index] for index in predicted_indices],
            [ground_truth[index] for index in ground_truth_indices],
            crs,
            min_area=min_area,
            region=region,
            progress=progress.subrange(subset_index / len(subsets), (subset_index + 1) / len(subsets)),
        )
        # Convert indices into the subset to indices into the layers.
        comparison.predicted.source_indices = np.array(predicted_indices, int)[comparison.predicted.source_indices]
        comparison.ground_truth.source_indices = np.array(ground_truth_indices, int)[
            comparison.ground_truth.source_indices
        ]
        comparisons.append(comparison)
        records += _create_labeled_records(comparison, predicted, ground_truth)
    return EvaluationResult.from_comparisons(comparisons, records, crs)


def _split_by_look_angle(
    predicted: Sequence[Building], ground_truth: Sequence[Building]
) -> list[tuple[Sequence[int], Sequence[int]]]:
    """Return (predicted indices, ground-truth indices) per look angle, or one such pair if a layer has no angles.

    A layer may hold several views of one area, and each is scored against its own ground truth.
    """
    if not all(buildings and "look_angle" in buildings[0].attributes for buildings in (predicted, ground_truth)):
        return [(range(len(predicted)), range(len(ground_truth)))]
    predicted_indices = _index_by_look_angle(predicted)
    ground_truth_indices = _index_by_look_angle(ground_truth)
    return [
        (predicted_indices.get(angle, []), ground_truth_indices.get(angle, []))
        for angle in predicted_indices | ground_truth_indices
    ]


def _index_by_look_angle(buildings: Sequence[Building]) -> dict[float | None, list[int]]:
    indices = defaultdict(list)
    for index, building in enumerate(buildings):
        indices[_parse_look_angle(building.attributes["look_angle"])].append(index)
    return indices


def _create_labeled_records(
    comparison: Comparison, predicted: Sequence[Building], ground_truth: Sequence[Building]
) -> list[MatchRecord]:
    """Return match records with `group` and `look_angle_bin` set from the buildings' attributes.

    The ground truth's attributes take precedence. A false positive uses its own, then the nearest ground truth's.
    """
    records = create_match_records(comparison)
    if not any(buildings[0].attributes for buildings in (predicted, ground_truth) if buildings):
        return records
    nearest_indices = find_nearest_ground_truth(comparison)
    labeled_records = []
    for record in records:
        attributes = {} if record.predicted_index is None else predicted[record.predicted_index].attributes
        if record.ground_truth_index is not None:
            attributes = attributes | ground_truth[record.ground_truth_index].attributes
        elif record.predicted_index in nearest_indices:
            attributes = ground_truth[nearest_indices[record.predicted_index]].attributes | attributes
        group = None
        if "group" in attributes:
            group = "(none)" if attributes["group"] is None else str(attributes["group"])
        angle = _parse_look_angle(attributes.get("look_angle"))
        look_angle_bin = None if angle is None else get_look_angle_bin(angle)
        labeled_records.append(record._replace(group=group, look_angle_bin=look_angle_bin))
    return labeled_records
