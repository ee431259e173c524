"""Distinguishes a building from a landform by its boundary: vertical walls, and a regular outline.

All arrays are (rows, columns) coarse cells, with elevations in meters.
"""

import numpy as np
import shapely
from scipy import ndimage

MIN_WALL_HEIGHT_M = 2.0
# A wall's foot is level: the next cell is lower by less than this. Below a cliff or on a slope, the descent continues.
MAX_FOOT_DROP_M = 1.0
# The fraction of walls in the part of the boundary that has data on both sides, and in the whole boundary.
MIN_OBSERVED_WALL_FRACTION = 0.5
MIN_BOUNDARY_WALL_FRACTION = 0.4
# A landform has slopes, so that at most this fraction of its drops are walls, or an irregular outline of cliffs.
MAX_SLOPE_WALL_FRACTION = 0.5
MIN_CLIFF_WALL_FRACTION = 0.85
# A region with a smaller fraction of observed boundary is truncated by the edge of the data.
MIN_COMPLETE_BOUNDARY_FRACTION = 0.9
# The mean resultant length of the wall directions modulo 360 / order degrees: 1 if all agree, 0 for a circle.
# Order 4 matches right angles, the higher ones match oblique wings, and order 2 matches parallel walls.
REGULAR_OUTLINE_ORDERS = (4, 8, 12)
MIN_REGULAR_RESULTANT = 0.25
MIN_TRUNCATED_REGULAR_RESULTANT = 0.4
MAX_PARALLEL_RESULTANT = 0.8
DIRECTION_SIGMA_CELLS = 1.5
# A complete outline that is not regular must fill this fraction of its convex hull, and have a planar top.
MIN_SOLIDITY = 0.95
MAX_PLANE_RESIDUAL_M = 0.25
PADDING_CELLS = 6


class RegionBoundary:
    """The boundary of the mask `region`, which has no holes, in a `surface` that is NaN where there is no data.

    A boundary may be evidence of neither a building nor a landform.
    """

    def __init__(self, region: np.ndarray, surface: np.ndarray) -> None:
        self._region = np.pad(region, PADDING_CELLS)
        self._surface = np.pad(surface, PADDING_CELLS, constant_values=np.nan)
        self._cell_indices, steps = _find_boundary_edges(self._region)
        top_z, foot_z, beyond_z = (self._surface.take(self._cell_indices + distance * steps) for distance in range(3))
        self._is_observed = np.isfinite(top_z) & np.isfinite(foot_z)
        self._is_drop = top_z - foot_z > MIN_WALL_HEIGHT_M
        self._is_wall = self._is_drop & ~(foot_z - beyond_z > MAX_FOOT_DROP_M)

    def is_building(self) -> bool:
        min_wall_count = max(
            MIN_OBSERVED_WALL_FRACTION * self._is_observed.sum(), MIN_BOUNDARY_WALL_FRACTION * len(self._is_wall)
        )
        return bool(self._is_wall.sum() > min_wall_count) and self._has_regular_outline()

    def is_landform(self) -> bool:
        wall_count = self._is_wall.sum()
        if wall_count <= MAX_SLOPE_WALL_FRACTION * self._is_drop.sum():
            return True
        return bool(wall_count > MIN_CLIFF_WALL_FRACTION * self._is_observed.sum()) and not self._has_regular_outline()

    def _has_regular_outline(self) -> bool:
        gradients = np.gradient(ndimage.gaussian_filter(self._region.astype(np.float32), DIRECTION_SIGMA_CELLS))
        angles = np.arctan2(*(gradient.take(self._cell_indices[self._is_wall]) for gradient in gradients))
        parallel_resultant, *resultants = (
            float(abs(np.exp(1j * order * angles).mean())) for order in (2, *REGULAR_OUTLINE_ORDERS)
        )
        if self._is_observed.mean() < MIN_COMPLETE_BOUNDARY_FRACTION:
            # Walls in one direction only may be a scarp, or the retaining walls of an embankment.
            return max(resultants) > MIN_TRUNCATED_REGULAR_RESULTANT and parallel_resultant < MAX_PARALLEL_RESULTANT
        if max(resultants) > MIN_REGULAR_RESULTANT:
            return True
        cells = np.column_stack(np.unravel_index(self._cell_indices, self._region.shape))
        hull = shapely.convex_hull(shapely.multipoints(cells))
        return bool(self._region.sum() > MIN_SOLIDITY * hull.area) and _is_planar(self._region, self._surface)


def _find_boundary_edges(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of the inner cell of each boundary edge, and the index offset to its outer cell."""
    is_inside = region.ravel()
    width = region.shape[1]
    edges = []
    for step in (1, -1, width, -width):
        indices = np.flatnonzero(is_inside & ~np.roll(is_inside, -step))
        edges.append((indices, np.full(len(indices), step)))
    inner, steps = np.concatenate(edges, axis=1)
    return inner, steps


def _is_planar(region: np.ndarray, surface: np.ndarray) -> bool:
    rows, columns = np.nonzero(region & np.isfinite(surface))
    design = np.column_stack([rows, columns, np.ones(len(rows))])
    elevations = surface[rows, columns]
    coefficients = np.linalg.lstsq(design, elevations, rcond=None)[0]
    return bool(np.median(np.abs(elevations - design @ coefficients)) < MAX_PLANE_RESIDUAL_M)
