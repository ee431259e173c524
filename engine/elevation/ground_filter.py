"""Estimates the ground surface from a point cloud's ground class, and from its geometry where that class is absent.

All arrays are (rows, columns) coarse cells. `min_z` is the lowest point's elevation, infinite in a cell without points.
`classified_z` is the mean elevation of the ground class, NaN in a cell without it. Both are float32 meters.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.morphology import dilate, erode
from .bare_earth import find_bare_earth
from .interpolation import interpolate_voids
from .segmentation import find_decks

# Cells farther than this from the ground class count as not covered by it.
GROUND_CLASS_RADIUS_CELLS = 12
# The geometric filter runs only if a larger fraction of the cells with points is not covered.
MAX_UNCOVERED_FRACTION = 0.1
# On a slope, a cell's lowest point lies below its center: by this fraction of the rise across the cell.
SLOPE_CORRECTION_FRACTION = 0.35
MAX_SLOPE_CORRECTION_M = 1
MIN_OBJECT_HEIGHT_M = 1.8
# A region of the ground class is a roof if it has this many cells, and this fraction of its border is a wall.
MIN_ROOF_CELLS = 6
MIN_WALL_FRACTION = 0.7
WALL_MARGIN_CELLS = 16
EIGHT_CONNECTIVITY = np.ones((3, 3))


class GroundSurface(NamedTuple):
    """The ground elevation in each coarse cell, and the mask of cells where it is measured, not interpolated."""

    elevation: np.ndarray
    is_measured: np.ndarray


def find_ground(min_z: np.ndarray, classified_z: np.ndarray) -> GroundSurface:
    """Return the ground surface, ignoring isolated roofs in the ground class."""
    # The dilation adds the cells on the walls, which average roof and ground.
    is_roof = dilate(find_raised_ground(min_z, classified_z), 1)
    return estimate_ground(min_z, np.where(is_roof, np.nan, classified_z))


def filter_ground(min_z: np.ndarray) -> np.ndarray:
    """Return the ground elevation in meters from the geometry alone."""
    return estimate_ground(min_z, np.full_like(min_z, np.nan)).elevation


def find_raised_ground(min_z: np.ndarray, classified_z: np.ndarray) -> np.ndarray:
    """Return the mask of ground class regions that stand on walls above the geometric ground."""
    is_classified = np.isfinite(classified_z)
    has_step = is_classified & (min_z > erode(min_z, 1) + MIN_OBJECT_HEIGHT_M)
    step_labels, _ = ndimage.label(has_step, EIGHT_CONNECTIVITY)
    is_long_step = has_step & (np.bincount(step_labels.ravel()) >= MIN_ROOF_CELLS)[step_labels]
    # The geometric filter is slow, so it runs only around the steps that could be walls.
    crop_labels, _ = ndimage.label(dilate(is_long_step, WALL_MARGIN_CELLS))
    is_raised = np.zeros_like(is_classified)
    for crop in ndimage.find_objects(crop_labels):
        is_raised[crop] |= _find_walled_regions(min_z[crop], is_classified[crop])
    return is_raised


def _find_walled_regions(min_z: np.ndarray, is_classified: np.ndarray) -> np.ndarray:
    """Return the mask of raised regions with walls, which distinguish a roof from a hilltop that the filter removed."""
    heights = min_z - filter_ground(min_z)
    is_raised = is_classified & (heights > MIN_OBJECT_HEIGHT_M)
    labels, region_count = ndimage.label(is_raised, EIGHT_CONNECTIVITY)
    is_border = is_raised & ~erode(is_raised, 1)
    with np.errstate(invalid="ignore"):
        drops = np.minimum(min_z - erode(min_z, 1), heights - erode(heights, 1))
    is_wall = is_border & (drops > MIN_OBJECT_HEIGHT_M)
    cell_counts, border_counts, wall_counts = (
        np.bincount(labels[mask], minlength=region_count + 1) for mask in (is_raised, is_border, is_wall)
    )
    is_roof = (cell_counts >= MIN_ROOF_CELLS) & (wall_counts >= MIN_WALL_FRACTION * border_counts)
    return is_roof[labels]


def estimate_ground(min_z: np.ndarray, classified_z: np.ndarray) -> GroundSurface:
    """Interpolate the ground class, and filter `min_z` where the class is absent. Bridges and ramps count as ground."""
    has_points = np.isfinite(min_z)
    is_classified = np.isfinite(classified_z)
    is_uncovered = has_points & ~dilate(is_classified, GROUND_CLASS_RADIUS_CELLS)
    measured_z = classified_z
    is_measured = is_classified
    if is_uncovered.sum() > MAX_UNCOVERED_FRACTION * has_points.sum():
        is_bare_earth = find_bare_earth(min_z) & is_uncovered
        rises = np.abs(np.gradient(interpolate_voids(min_z, is_bare_earth))).sum(axis=0)
        slope_corrections = np.minimum(SLOPE_CORRECTION_FRACTION * rises, MAX_SLOPE_CORRECTION_M)
        measured_z = np.where(is_classified, classified_z, min_z + slope_corrections)
        is_measured = is_classified | is_bare_earth
    ground = interpolate_voids(measured_z, is_measured)
    return GroundSurface(np.where(find_decks(min_z, ground), min_z, ground), is_measured)
