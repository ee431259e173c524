"""One record per true positive, false positive and false negative, and the metrics of groups of records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from .comparison import NO_MATCH, Comparison
from .metrics import Metrics, compute_detection_metrics

# The documented values of the `outcome` field.
TRUE_POSITIVE = "hit"
FALSE_POSITIVE = "false alarm"
FALSE_NEGATIVE = "miss"


class MatchRecord(NamedTuple):
    """The indices refer to the input sequences. Heights are in metres, and an undefined number is NaN."""

    kind: str
    area: float
    predicted_index: int | None = None
    ground_truth_index: int | None = None
    iou: float = np.nan
    height: float = np.nan
    ground_truth_height: float = np.nan
    location: str = ""
    group: str | None = None
    look_angle_bin: str | None = None
    # A true positive with no predicted height, in a layer that has heights: it is scored as 0 m.
    is_height_missing: bool = False

    @property
    def height_error(self) -> float:
        return (0 if self.is_height_missing else self.height) - self.ground_truth_height


def create_match_records(comparison: Comparison) -> list[MatchRecord]:
    """Return the true positives and false negatives in ground-truth order, followed by the false positives."""
    predicted = comparison.predicted
    ground_truth = comparison.ground_truth
    # Lists are faster to index than arrays, and yield Python numbers.
    predicted_indices = predicted.source_indices.tolist()
    predicted_areas = predicted.areas.tolist()
    predicted_heights = predicted.heights.tolist()
    records = []
    for source_index, area, height, match_index, iou, is_false_negative in zip(
        ground_truth.source_indices.tolist(),
        ground_truth.areas.tolist(),
        ground_truth.heights.tolist(),
        ground_truth.match_indices.tolist(),
        comparison.iou.tolist(),
        ground_truth.is_detection_error,
        strict=True,
    ):
        if match_index != NO_MATCH:
            records.append(
                MatchRecord(
                    TRUE_POSITIVE,
                    area,
                    predicted_index=predicted_indices[match_index],
                    ground_truth_index=source_index,
                    iou=iou,
                    height=predicted_heights[match_index],
                    ground_truth_height=height,
                )
            )
        elif is_false_negative:
            records.append(
                MatchRecord(FALSE_NEGATIVE, area, ground_truth_index=source_index, ground_truth_height=height)
            )
    for index in np.flatnonzero(predicted.is_detection_error):
        records.append(
            MatchRecord(
                FALSE_POSITIVE,
                predicted_areas[index],
                predicted_index=predicted_indices[index],
                height=predicted_heights[index],
            )
        )
    return records


def find_nearest_ground_truth(comparison: Comparison) -> dict[int, int]:
    """Map the source index of each false positive to that of the ground-truth building with the nearest centroid."""
    false_positives = np.flatnonzero(comparison.predicted.is_detection_error)
    centroids = shapely.centroid(comparison.predicted.geometries[false_positives])
    tree = shapely.STRtree(shapely.centroid(comparison.ground_truth.geometries))
    query_indices, nearest_indices = tree.query_nearest(centroids, all_matches=False)
    predicted_indices = comparison.predicted.source_indices[false_positives[query_indices]]
    ground_truth_indices = comparison.ground_truth.source_indices[nearest_indices]
    return dict(zip(predicted_indices.tolist(), ground_truth_indices.tolist(), strict=True))


def compute_match_metrics(records: Sequence[MatchRecord]) -> Metrics:
    counts = Counter(record.kind for record in records)
    return compute_detection_metrics(
        true_positives=counts[TRUE_POSITIVE],
        false_positives=counts[FALSE_POSITIVE],
        false_negatives=counts[FALSE_NEGATIVE],
        height_errors=np.array([record.height_error for record in records]),
    )


def compute_group_metrics(
    records: Iterable[MatchRecord], key: Callable[[MatchRecord], str | None]
) -> dict[str, Metrics]:
    """Return the detection metrics by group name, sorted. A record whose `key` is None is skipped."""
    groups = defaultdict(list)
    for record in records:
        if (name := key(record)) is not None:
            groups[name].append(record)
    return {name: compute_match_metrics(group_records) for name, group_records in sorted(groups.items())}
