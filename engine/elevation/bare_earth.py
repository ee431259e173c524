"""Classifies coarse cells as bare earth from their minimum elevation alone."""

import numpy as np
from scipy import ndimage

from ..core.morphology import apply_closing, dilate, erode
from .interpolation import fill_with_nearest, interpolate_voids
from .segmentation import MAX_ROOF_STEP_M, find_wide_roofs, label_segments
from .walls import RegionBoundary

# The radius of each opening in cells, and the drop in meters since the previous opening that marks an object.
# A roof drops by its whole height in one iteration, whereas a hilltop drops a little in each.
OPENING_SCHEDULE = ((1, 0.7), (2, 1.0), (3, 1.3), (4, 1.6), (6, 2.0), (8, 2.2), (11, 2.5), (14, 2.5))
# A pit is a cell that lies this far below the morphological closing of the surface.
MIN_PIT_DEPTH_M = 1.5
# A pit within this range of the interpolated ground is a gap in a canopy or between houses. A deeper one is noise.
MAX_PIT_BELOW_GROUND_M = 3
MAX_PIT_ABOVE_GROUND_M = 0.7
# Voids within this distance of a point do not split a segment.
VOID_MARGIN_CELLS = 2
# Open ground is a segment of at least `MIN_OPEN_GROUND_CELLS` with no step of `MAX_GROUND_STEP_M`.
MAX_GROUND_STEP_M = 0.9
MIN_OPEN_GROUND_CELLS = 150
OPEN_GROUND_RADIUS_CELLS = 8
MIN_LOW_ROOF_HEIGHT_M = 1.3
# A walled segment of this size, which no opening removes, may be a landform.
MIN_LANDFORM_CELLS = 900
# A terrace is a level segment of that size, of which the openings remove at most this fraction.
MAX_TERRACE_STEP_M = 0.25
MAX_TERRACE_OBJECT_FRACTION = 0.3


def find_bare_earth(min_z: np.ndarray) -> np.ndarray:
    """Return the mask of ground cells. `min_z` is (rows, columns) float32 meters, infinite in cells without points."""
    has_points = np.isfinite(min_z)
    surface = fill_with_nearest(min_z, has_points)
    closed = apply_closing(surface, 1)
    is_pit = closed - surface > MIN_PIT_DEPTH_M
    surface = np.where(is_pit, closed, surface)

    is_object = _apply_progressive_filter(surface)
    is_object &= ~_find_terraces(surface, is_object)
    is_ground = has_points & ~is_object
    if not (is_ground & ~is_pit).any():
        return has_points
    is_ground &= ~_find_remaining_roofs(surface, is_ground, has_data=dilate(has_points, VOID_MARGIN_CELLS))
    is_ground = _remove_low_roofs(surface, is_ground, is_void=~has_points & ~is_object)

    heights = min_z - interpolate_voids(surface, is_ground)
    is_at_ground_level = (heights > -MAX_PIT_BELOW_GROUND_M) & (heights < MAX_PIT_ABOVE_GROUND_M)
    return np.where(is_pit, ~is_ground & is_at_ground_level, is_ground)


def _apply_progressive_filter(surface: np.ndarray) -> np.ndarray:
    """Return the mask of objects: the cells that an opening in `OPENING_SCHEDULE` lowers by more than its threshold.

    Zhang et al. (2003), "A progressive morphological filter for removing nonground measurements from airborne LIDAR
    data", IEEE Transactions on Geoscience and Remote Sensing 41(4).
    """
    padding, _ = OPENING_SCHEDULE[-1]
    # Without padding, the top of a slope at the raster's border would be removed as a peak.
    eroded = np.pad(surface, padding, mode="edge")
    previous_opening = eroded
    previous_radius = 0
    is_object = np.zeros(eroded.shape, bool)
    for radius, max_drop_m in OPENING_SCHEDULE:
        # Erosions compose, so each continues from the previous one.
        eroded = erode(eroded, radius - previous_radius)
        opening = dilate(eroded, radius)
        is_object |= previous_opening - opening > max_drop_m
        previous_opening = opening
        previous_radius = radius
    return is_object[padding:-padding, padding:-padding]


def _find_terraces(surface: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """Return the mask of level segments that are mostly ground: an opening cuts off the corners above a cliff."""
    labels = label_segments(surface, np.ones_like(is_object), MAX_TERRACE_STEP_M)
    cell_counts = np.bincount(labels.ravel())
    object_counts = np.bincount(labels[is_object], minlength=len(cell_counts))
    return ((cell_counts >= MIN_LANDFORM_CELLS) & (object_counts < MAX_TERRACE_OBJECT_FRACTION * cell_counts))[labels]


def _find_remaining_roofs(surface: np.ndarray, is_ground: np.ndarray, *, has_data: np.ndarray) -> np.ndarray:
    """Return the mask of the wide roofs that the openings leave in `is_ground`, without mesas and embankments."""
    opened = fill_with_nearest(surface, is_ground)
    is_roof = find_wide_roofs(opened, has_data)
    labels, _ = ndimage.label(is_roof)
    for label in np.flatnonzero(np.bincount(labels[is_roof & is_ground]) >= MIN_LANDFORM_CELLS):
        component = labels == label
        # The filling extends a segment over the objects beside it, so its walls are found in the original surface.
        region = ndimage.binary_fill_holes(component & (surface > opened - MAX_ROOF_STEP_M))
        if RegionBoundary(region, np.where(has_data, surface, np.float32(np.nan))).is_landform():
            is_roof &= ~component
    return is_roof


def _remove_low_roofs(surface: np.ndarray, is_ground: np.ndarray, *, is_void: np.ndarray) -> np.ndarray:
    """Reject small ground segments that lie above the open ground nearby: they are low roofs among taller ones."""
    labels = label_segments(surface, is_ground | is_void, MAX_GROUND_STEP_M)
    is_open_ground = is_ground & (np.bincount(labels.ravel()) >= MIN_OPEN_GROUND_CELLS)[labels]
    if not is_open_ground.any():
        return is_ground
    is_near_open_ground = dilate(is_open_ground, OPEN_GROUND_RADIUS_CELLS)
    is_at_ground_level = surface - interpolate_voids(surface, is_open_ground) < MIN_LOW_ROOF_HEIGHT_M
    return is_ground & (~is_near_open_ground | is_at_ground_level)
