"""Finds glass roofs, and removes the returns from the floor under them, so that the network sees an opaque roof."""

import numpy as np
from scipy import ndimage

from ..core.morphology import apply_closing, dilate, erode
from ..elevation.resolution import COARSE_FACTOR
from .binning import CellStatistics, downsample_maximum
from .points import HAS_LATER_RETURN

MIN_GLASS_HEIGHT_M = 2.2
MAX_FLOOR_HEIGHT_M = 0.8
# The range of the highest points of 3 x 3 coarse cells, and of the roof's returns within one coarse cell.
MAX_GLASS_RELIEF_M = 2.0
MAX_GLASS_THICKNESS_M = 1.2
# A glass roof contains a square of this radius in which this fraction of the coarse cells is translucent.
CORE_RADIUS_COARSE_CELLS = 2
MIN_TRANSLUCENT_FRACTION = 0.75
# The number of such squares' centers. A smaller region has too few cells for the join count test.
MIN_CORE_COARSE_CELLS = 36
# Pulses pass through glass at random, but between trailers or solar panels only along the gaps. This is the minimum
# number of adjacent cells that differ in opacity, as a fraction of the number expected at random.
MIN_JOIN_COUNT_RATIO = 0.7
MAX_GAP_RADIUS_CELLS = 3


def make_glass_roofs_opaque(statistics: CellStatistics, ground: np.ndarray) -> None:
    """Modify `statistics` in place. `ground` is the elevation of its coarse cells in meters."""
    top_z = downsample_maximum(statistics.max_z)
    is_translucent = (top_z > ground + MIN_GLASS_HEIGHT_M) & (statistics.coarse_min_z < ground + MAX_FLOOR_HEIGHT_M)
    # The inner cells of a roof are level with their neighbors. The outer ones are added at the end.
    is_inner = is_translucent & (dilate(top_z, 1) < erode(top_z, 1) + MAX_GLASS_RELIEF_M)
    rows, columns = np.nonzero(is_inner)
    for raster in (statistics.max_z, statistics.min_z):
        z = raster.reshape(len(ground), COARSE_FACTOR, -1, COARSE_FACTOR)[rows, :, columns, :].reshape(
            -1, COARSE_FACTOR**2
        )
        # Foliage has returns between its top and the ground.
        is_intermediate = (z > ground[rows, columns, None] + MAX_FLOOR_HEIGHT_M) & (
            z < top_z[rows, columns, None] - MAX_GLASS_THICKNESS_M
        )
        is_inner[rows, columns] &= ~is_intermediate.any(axis=1)
    core_size = 2 * CORE_RADIUS_COARSE_CELLS + 1
    is_core = ndimage.uniform_filter(is_inner.astype(np.float32), core_size) > MIN_TRANSLUCENT_FRACTION
    if is_core.sum() < MIN_CORE_COARSE_CELLS:
        return
    labels, _ = ndimage.label(dilate(is_core, CORE_RADIUS_COARSE_CELLS + 2))
    for label, crop in enumerate(ndimage.find_objects(labels), 1):
        if (is_core[crop] & (labels[crop] == label)).sum() < MIN_CORE_COARSE_CELLS:
            continue
        fine_crop = tuple(slice(COARSE_FACTOR * side.start, COARSE_FACTOR * side.stop) for side in crop)
        is_in_region, is_core_cell, min_roof_z = (
            array.repeat(COARSE_FACTOR, axis=0).repeat(COARSE_FACTOR, axis=1)
            for array in (labels[crop] == label, is_core[crop], ground[crop] + MIN_GLASS_HEIGHT_M)
        )
        max_z, min_z = statistics.max_z[fine_crop], statistics.min_z[fine_crop]
        if not _is_spatially_random(min_z > min_roof_z, is_core_cell & is_in_region & np.isfinite(min_z)):
            continue
        is_hit = is_in_region & (max_z > min_roof_z)
        # The padding keeps the closing from extending the roof to the crop's border.
        inner = np.s_[MAX_GAP_RADIUS_CELLS:-MAX_GAP_RADIUS_CELLS]
        is_roof = apply_closing(np.pad(is_hit, MAX_GAP_RADIUS_CELLS), MAX_GAP_RADIUS_CELLS)[inner, inner]
        max_z[is_roof & ~is_hit] = -np.inf
        min_z[is_roof] = np.where(is_hit, max_z, np.inf)[is_roof]
        statistics.max_last_return_z[fine_crop][is_roof] = max_z[is_roof]
        statistics.flags[fine_crop][is_roof] &= ~np.uint8(HAS_LATER_RETURN)


def _is_spatially_random(mask: np.ndarray, valid_mask: np.ndarray) -> bool:
    """The join count test: return whether adjacent valid cells of `mask` differ about as often as independent ones."""
    if not valid_mask.any():
        return False
    fraction = mask[valid_mask].mean()
    for values, is_valid in ((mask, valid_mask), (mask.T, valid_mask.T)):
        is_pair = is_valid[1:] & is_valid[:-1]
        expected_count = 2 * fraction * (1 - fraction) * is_pair.sum()
        if (np.diff(values, axis=0) & is_pair).sum() < np.floor(MIN_JOIN_COUNT_RATIO * expected_count):
            return False
    return True
