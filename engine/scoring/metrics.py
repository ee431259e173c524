"""The metrics of the height contest, the GIS Cup and SpaceNet, pooled over comparisons."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from .comparison import BuildingSet, Comparison

Metrics = dict[str, float | int | None]

# The height contest's threshold for coverage and for pairing. The tolerance absorbs rounding at exactly that fraction.
CONTEST_OVERLAP_FRACTION = 0.5
OVERLAP_TOLERANCE = 1e-9
CONTEST_RMSE_WEIGHT = 4
CONTEST_SCORE_SCALE = 5e4
# Keeps a score that is an integer but for rounding from being floored to the integer below.
CONTEST_SCORE_TOLERANCE = 1e-6


def compute_metrics(comparisons: Sequence[Comparison]) -> Metrics:
    """Return the metrics that docs/scoring.md defines, by output name. An undefined metric is None."""
    return (
        compute_height_contest_metrics(comparisons)
        | compute_giscup_metrics(comparisons)
        | compute_spacenet_metrics(comparisons)
        | count_missing_heights(comparisons)
    )


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else 0.0


def _compute_covered_area_percentage(sides: Sequence[tuple[BuildingSet, np.ndarray, np.ndarray]]) -> float:
    """Return the percentage of area in buildings of which the other side covers more than half.

    Each element of `sides` has the buildings, and the building index and the intersection area of each overlap pair.
    """
    covered_building_area = total_area = 0.0
    for side, building_indices, intersection_areas in sides:
        covered_areas = np.bincount(building_indices, weights=intersection_areas, minlength=len(side.areas))
        is_covered = covered_areas > side.areas * (CONTEST_OVERLAP_FRACTION + OVERLAP_TOLERANCE)
        covered_building_area += side.areas[is_covered].sum()
        total_area += side.areas.sum()
    return 100 * _divide_or_zero(covered_building_area, total_area)


def _lacks_heights(sides: Sequence[BuildingSet]) -> bool:
    heights = np.concatenate([side.heights for side in sides])
    return bool(len(heights) and np.isnan(heights).all())


def are_heights_scored(comparisons: Sequence[Comparison]) -> bool:
    """Return False if either side has buildings but no height at all, as a layer of plain footprints does."""
    predicted_sides = [comparison.predicted for comparison in comparisons]
    ground_truth_sides = [comparison.ground_truth for comparison in comparisons]
    return not (_lacks_heights(predicted_sides) or _lacks_heights(ground_truth_sides))


def count_missing_heights(comparisons: Sequence[Comparison]) -> Metrics:
    return {
        "MISSING_HEIGHTS": sum(int(np.isnan(comparison.predicted.heights).sum()) for comparison in comparisons),
        "MISSING_TRUTH_HEIGHTS": sum(
            int(np.isnan(comparison.ground_truth.heights).sum()) for comparison in comparisons
        ),
    }


def _compute_weighted_height_errors(comparison: Comparison) -> np.ndarray:
    """Return shape (2, n): height errors in metres, and their areas as weights.

    An unpaired building is compared with 0 m, and a paired prediction with no height counts as 0 m.
    """
    predicted = comparison.predicted
    ground_truth = comparison.ground_truth
    pairs = comparison.pairs
    smaller_areas = np.minimum(predicted.areas[pairs.predicted_indices], ground_truth.areas[pairs.ground_truth_indices])
    is_paired = pairs.intersection_areas >= smaller_areas * (CONTEST_OVERLAP_FRACTION - OVERLAP_TOLERANCE)
    predicted_indices = pairs.predicted_indices[is_paired]
    ground_truth_indices = pairs.ground_truth_indices[is_paired]
    paired_errors = np.nan_to_num(predicted.heights[predicted_indices]) - ground_truth.heights[ground_truth_indices]
    paired = [paired_errors, pairs.intersection_areas[is_paired]]
    unpaired_predicted = np.delete([predicted.heights, predicted.areas], predicted_indices, axis=1)
    unpaired_ground_truth = np.delete([ground_truth.heights, ground_truth.areas], ground_truth_indices, axis=1)
    weighted_errors = np.concatenate([paired, unpaired_predicted, unpaired_ground_truth], axis=1)
    return weighted_errors[:, np.isfinite(weighted_errors[0])]


def compute_height_contest_metrics(comparisons: Sequence[Comparison]) -> Metrics:
    precision = _compute_covered_area_percentage(
        [
            (comparison.predicted, comparison.pairs.predicted_indices, comparison.pairs.intersection_areas)
            for comparison in comparisons
        ]
    )
    recall = _compute_covered_area_percentage(
        [
            (comparison.ground_truth, comparison.pairs.ground_truth_indices, comparison.pairs.intersection_areas)
            for comparison in comparisons
        ]
    )
    errors, weights = np.concatenate(
        [_compute_weighted_height_errors(comparison) for comparison in comparisons], axis=1
    )
    score = rmse = unweighted_rmse = None
    if len(errors) and are_heights_scored(comparisons):
        rmse = math.sqrt(np.average(errors**2, weights=weights))
        unweighted_rmse = math.sqrt(np.mean(errors**2))
        raw_score = (precision + recall - CONTEST_RMSE_WEIGHT * rmse) * CONTEST_SCORE_SCALE
        score = max(0, math.floor(raw_score + CONTEST_SCORE_TOLERANCE))
    return {
        "CONTEST_SCORE": score,
        "AREA_PRECISION": precision,
        "AREA_RECALL": recall,
        "HEIGHT_RMSE": rmse,
        "HEIGHT_RMSE_UNWEIGHTED": unweighted_rmse,
    }


def compute_giscup_metrics(comparisons: Sequence[Comparison]) -> Metrics:
    """Return means over the comparisons. An empty prediction of an empty ground truth scores 1."""
    jaccard_indices = []
    scores = []
    for comparison in comparisons:
        jaccard = min(comparison.intersection_area / comparison.union_area, 1.0) if comparison.union_area else 1.0
        predicted_count = shapely.get_num_geometries(comparison.predicted.geometries).sum()
        ground_truth_count = shapely.get_num_geometries(comparison.ground_truth.geometries).sum()
        count_penalty = ground_truth_count / predicted_count if predicted_count > ground_truth_count else 1
        jaccard_indices.append(jaccard)
        scores.append(jaccard * count_penalty)
    return {"JACCARD": float(np.mean(jaccard_indices)), "GISCUP_SCORE": float(np.mean(scores))}


def compute_detection_metrics(
    *, true_positives: int, false_positives: int, false_negatives: int, height_errors: np.ndarray
) -> Metrics:
    """Return the counts, precision, recall, F1, and the MAE and bias of the finite `height_errors` (metres)."""
    errors = height_errors[np.isfinite(height_errors)]
    return {
        "TRUE_POSITIVES": true_positives,
        "FALSE_POSITIVES": false_positives,
        "FALSE_NEGATIVES": false_negatives,
        "PRECISION": _divide_or_zero(true_positives, true_positives + false_positives),
        "RECALL": _divide_or_zero(true_positives, true_positives + false_negatives),
        "F1": _divide_or_zero(2 * true_positives, 2 * true_positives + false_positives + false_negatives),
        "HEIGHT_MAE": float(np.abs(errors).mean()) if len(errors) else None,
        "HEIGHT_BIAS": float(errors.mean()) if len(errors) else None,
    }


def compute_spacenet_metrics(comparisons: Sequence[Comparison]) -> Metrics:
    height_errors = np.empty(0)
    if are_heights_scored(comparisons):
        height_errors = np.concatenate([comparison.height_errors for comparison in comparisons])
    return compute_detection_metrics(
        true_positives=sum(int(comparison.ground_truth.is_matched.sum()) for comparison in comparisons),
        false_positives=sum(int(comparison.predicted.is_detection_error.sum()) for comparison in comparisons),
        false_negatives=sum(int(comparison.ground_truth.is_detection_error.sum()) for comparison in comparisons),
        height_errors=height_errors,
    )
