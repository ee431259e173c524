"""Height statistics of a footprint from roof and ground elevations: for the extractor, point clouds and DSMs alike."""

from typing import NamedTuple

import numpy as np

from ..core.grouping import compute_group_quantiles
from ..core.storeys import EAVE_QUANTILE, HEIGHT_QUANTILE, TOP_QUANTILE

# A cell closer to the ground than this is not roof: it is the foot of a wall, or lies outside the building.
MIN_ROOF_HEIGHT_M = 1.0
# A footprint with a smaller fraction of roof cells, among its cells with an elevation, has no height.
MIN_ROOF_FRACTION = 0.25


class RoofSamples(NamedTuple):
    """Per-cell values, each of shape (cells,), NaN where unknown."""

    roof: np.ndarray  # Elevation in meters.
    ground: np.ndarray  # Elevation in meters.
    near_ground: np.ndarray  # 1 where the ground was measured nearby, 0 where it is only interpolated.

    def mask_invalid(self, valid_mask: np.ndarray) -> "RoofSamples":
        """Return a copy with NaN outside `valid_mask`."""
        return RoofSamples(*(np.where(valid_mask, column, np.nan) for column in self))


def measure_roofs(samples: RoofSamples, labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Return the height fields in meters, shape (count,), NaN for a footprint that lacks roof or ground samples.

    `labels` is the footprint index of each cell. "height_mean" times the footprint's area is the volume between
    "ground_z" and the roof: a cell that is not roof counts as 0.
    """
    cell_heights = samples.roof - samples.ground
    is_roof = cell_heights >= MIN_ROOF_HEIGHT_M
    sample_count, roof_count, near_ground_count = (
        np.bincount(labels[mask], minlength=count)
        for mask in (np.isfinite(cell_heights), is_roof, samples.near_ground == 1)
    )
    (ground,) = compute_group_quantiles(samples.ground, labels, count, [0.5])
    ground[near_ground_count == 0] = np.nan
    elevations = compute_group_quantiles(
        samples.roof[is_roof], labels[is_roof], count, [HEIGHT_QUANTILE, EAVE_QUANTILE, TOP_QUANTILE]
    )
    elevations[:, roof_count < MIN_ROOF_FRACTION * sample_count] = np.nan
    height, eave, top = np.round((elevations - ground).clip(0), 2)
    roof_sums = np.bincount(labels[is_roof], samples.roof[is_roof], count) - roof_count * ground
    mean = np.minimum(roof_sums.clip(0) / np.maximum(sample_count, 1), top)
    return {
        "height": height,
        "ground_z": np.round(ground, 2),
        "height_eave": eave,
        "height_max": top,
        "height_mean": mean,
    }
