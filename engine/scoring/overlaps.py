"""Intersects predicted and ground-truth footprints. All metrics reuse the result, since this dominates the run time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import shapely

from ..core.grouping import group_indices, label_connected_components
from ..core.polygons import find_intersecting_pairs
from ..runtime.cpu import get_cpu_count
from ..runtime.progress import NULL_PROGRESS, Progress

PAIR_BATCH_SIZE = 4000


@dataclass(frozen=True)
class OverlapPairs:
    """Parallel arrays with one element per pair of footprints whose intersection has a positive area."""

    predicted_indices: np.ndarray
    ground_truth_indices: np.ndarray
    intersection_areas: np.ndarray


def find_overlapping_pairs(
    predicted: np.ndarray, ground_truth: np.ndarray, progress: Progress = NULL_PROGRESS
) -> OverlapPairs:
    """Intersect two arrays of valid polygons. Areas are in squared coordinate units."""
    predicted_indices, ground_truth_indices = shapely.STRtree(ground_truth).query(predicted)
    areas = np.zeros(len(predicted_indices))

    def intersect_batch(start: int) -> None:
        progress.check_canceled()
        batch = slice(start, start + PAIR_BATCH_SIZE)
        intersections = shapely.intersection(
            predicted[predicted_indices[batch]], ground_truth[ground_truth_indices[batch]]
        )
        areas[batch] = shapely.area(intersections)

    with ThreadPoolExecutor(get_cpu_count()) as pool:
        futures = [pool.submit(intersect_batch, start) for start in range(0, len(areas), PAIR_BATCH_SIZE)]
        for future in progress.track(futures):
            future.result()
    has_area = areas > 0
    return OverlapPairs(predicted_indices[has_area], ground_truth_indices[has_area], areas[has_area])


def dissolve_overlaps(footprints: np.ndarray) -> np.ndarray:
    """Return non-overlapping geometries with the same union: `footprints` itself, not a copy, if none overlap.

    Only connected components are merged, since the union of a whole city takes minutes.
    """
    first, second = find_intersecting_pairs(footprints)
    is_overlap = ~shapely.touches(footprints[first], footprints[second])
    if not is_overlap.any():
        return footprints
    components = group_indices(label_connected_components(first[is_overlap], second[is_overlap], len(footprints)))
    return np.array(
        [
            shapely.union_all(footprints[indices]) if len(indices) > 1 else footprints[indices[0]]
            for indices in components
        ]
    )
