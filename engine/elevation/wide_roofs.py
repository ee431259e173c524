"""Verifies a candidate for a wide roof in a window that contains all of it, and interpolates the ground under it.

All arrays are (rows, columns) coarse cells. See `ground_filter` for `min_z` and `classified_z`.
"""

import numpy as np
from scipy import ndimage

from ..core.morphology import apply_opening, dilate
from .ground_filter import MIN_OBJECT_HEIGHT_M, estimate_ground
from .interpolation import fill_with_nearest
from .walls import RegionBoundary

# A roof extends up to this far beyond its candidate, whose cells lie wholly on it.
CANDIDATE_MARGIN_CELLS = 6
# Voids within this distance of a point are gaps in a sparse scan, or the shadow of a wall.
MAX_GAP_RADIUS_CELLS = 4
MIN_BUILDING_CLASS_FRACTION = 0.5


def estimate_ground_under_roof(
    min_z: np.ndarray, classified_z: np.ndarray, *, is_candidate: np.ndarray, is_building_class: np.ndarray
) -> np.ndarray:
    """Return the ground elevation under the roofs that overlap `is_candidate`, NaN elsewhere and on a landform."""
    has_points = np.isfinite(min_z)
    is_excluded = dilate(ndimage.binary_fill_holes(is_candidate), CANDIDATE_MARGIN_CELLS) & np.isnan(classified_z)
    roof_ground = np.full_like(min_z, np.nan)
    if not (has_points & ~is_excluded).any():
        return roof_ground
    ground = estimate_ground(np.where(is_excluded, np.float32(np.inf), min_z), classified_z).elevation
    has_data = dilate(has_points, MAX_GAP_RADIUS_CELLS) | is_candidate
    surface = np.where(has_data, fill_with_nearest(min_z, has_points), np.float32(np.nan))
    is_raised = surface - ground > MIN_OBJECT_HEIGHT_M
    labels, _ = ndimage.label(ndimage.binary_fill_holes(apply_opening(is_raised, 1)))
    for label in np.unique(labels[is_candidate & (labels > 0)]):
        region = labels == label
        is_classified = is_building_class[region].sum() > MIN_BUILDING_CLASS_FRACTION * has_points[region].sum()
        if is_classified or RegionBoundary(region, surface).is_building():
            # A courtyard is not raised, and keeps its own elevation.
            is_roof = dilate(region, 1) & (is_raised | ~has_data)
            roof_ground[is_roof] = ground[is_roof]
    return roof_ground
