"""The ground under roofs that are too wide for one tile's ground filter, computed once for the whole point cloud."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.grid import Window
from ..core.morphology import erode
from ..elevation.ground_filter import GroundSurface, find_ground
from ..elevation.overview import find_roof_candidates
from ..elevation.resolution import COARSE_FACTOR
from ..elevation.wide_roofs import estimate_ground_under_roof
from .binning import CellStatistics, bin_points, merge_flags
from .block_overview import OVERVIEW_FACTOR, BlockOverview
from .point_store import BLOCK_SIZE_CELLS, TILE_SIZE_CELLS, PointStore
from .points import BUILDING

# The morphological filter removes a roof that contains no square of this radius.
MIN_ROOF_RADIUS_OVERVIEW_CELLS = 2
# The ground around a candidate is read to at least this distance.
CONTEXT_MARGIN_CELLS = 64
# A tile has a ground class if a larger fraction of its coarse cells has it.
MIN_GROUND_CLASS_FRACTION = 0.1


class RoofCandidate(NamedTuple):
    """A block-aligned window of fine cells, and the mask of its overview cells that may be a wide roof."""

    window: Window
    mask: np.ndarray


class GroundPatch(NamedTuple):
    """The ground elevation in meters on `window`, which is in coarse cells. It is NaN outside the roof."""

    window: Window
    elevation: np.ndarray


def list_roof_candidates(overview: BlockOverview, trusted_flags: int) -> list[RoofCandidate]:
    cells = overview.list_cells(trusted_flags)
    candidates = []
    for indices in find_roof_candidates(cells):
        rows, columns = cells.rows[indices], cells.columns[indices]
        sides = rows.min(), columns.min(), rows.max() + 1, columns.max() + 1
        window = Window(*(int(side) * OVERVIEW_FACTOR for side in sides))
        window = window.buffer(CONTEXT_MARGIN_CELLS).align(BLOCK_SIZE_CELLS)
        mask = np.zeros([size // OVERVIEW_FACTOR for size in window.shape], bool)
        mask[rows - window.top // OVERVIEW_FACTOR, columns - window.left // OVERVIEW_FACTOR] = True
        if erode(ndimage.binary_fill_holes(mask), MIN_ROOF_RADIUS_OVERVIEW_CELLS).any():
            candidates.append(RoofCandidate(window, mask))
    return candidates


def compute_ground_patch(store: PointStore, candidate: RoofCandidate, trusted_flags: int) -> GroundPatch | None:
    """Return the ground under `candidate`, or None if it is not a roof."""
    window = to_coarse_window(candidate.window)
    min_z = np.empty(window.shape, np.float32)
    classified_z = np.empty_like(min_z)
    is_building_class = np.empty(window.shape, bool)
    # Only one tile of fine cells is in memory at a time.
    for tile in candidate.window.split_into_tiles(TILE_SIZE_CELLS):
        statistics = bin_points(store.read_batches(tile), tile, trusted_flags=trusted_flags)
        slices = to_coarse_window(tile).to_slices(window)
        min_z[slices] = statistics.coarse_min_z
        classified_z[slices] = statistics.classified_ground_z
        is_building_class[slices] = merge_flags(statistics.flags) & BUILDING > 0

    factor = OVERVIEW_FACTOR // COARSE_FACTOR
    elevation = estimate_ground_under_roof(
        min_z,
        classified_z,
        is_candidate=candidate.mask.repeat(factor, axis=0).repeat(factor, axis=1),
        is_building_class=is_building_class,
    )
    for rows, columns in ndimage.find_objects(np.isfinite(elevation).view(np.uint8)):
        top, left = window.top, window.left
        roof_window = Window(top + rows.start, left + columns.start, top + rows.stop, left + columns.stop)
        return GroundPatch(roof_window, elevation[rows, columns].copy())
    return None


def find_patched_ground(statistics: CellStatistics, window: Window, patches: Sequence[GroundPatch]) -> GroundSurface:
    """Return the ground surface of `statistics`, which covers `window`, with `patches` in place of their roofs."""
    window = to_coarse_window(window)
    patch_z = np.full(window.shape, np.nan, np.float32)
    for patch in patches:
        overlap = patch.window.intersection(window)
        if overlap.size:
            target = patch_z[overlap.to_slices(window)]
            # The patch of a tower may have its podium as the ground.
            np.fmin(target, patch.elevation[overlap.to_slices(patch.window)], out=target)
    is_patched = np.isfinite(patch_z)
    min_z = np.where(is_patched, patch_z, statistics.coarse_min_z)
    classified_z = statistics.classified_ground_z
    # A patch completes the ground class, so that the slow geometric filter need not run.
    if np.isfinite(classified_z).mean() > MIN_GROUND_CLASS_FRACTION:
        classified_z = np.where(is_patched, patch_z, classified_z)
    ground = find_ground(min_z, classified_z)
    return GroundSurface(np.where(is_patched, patch_z, ground.elevation), ground.is_measured | is_patched)


def to_coarse_window(window: Window) -> Window:
    """Convert a window of fine cells whose sides are multiples of `COARSE_FACTOR`."""
    return Window(*(side // COARSE_FACTOR for side in window))
