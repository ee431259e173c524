"""Makes the water level the ground under a classified building that floats, or stands on piles."""

import numpy as np
from scipy import ndimage

from ..core.morphology import dilate
from ..elevation.ground_filter import GroundSurface
from .binning import CellStatistics, merge_flags
from .points import BUILDING, GROUND, WATER

# A building is on the water if water covers a larger fraction of the open cells within this margin of it.
# A houseboat has a quay on one side, and a house beside a canal has the ground on three.
MIN_WATER_FRACTION = 0.5
MARGIN_COARSE_CELLS = 2
# Water returns few pulses, so a void within this distance of the water class is water.
WATER_RADIUS_COARSE_CELLS = 5


def apply_water_level(ground: GroundSurface, statistics: CellStatistics) -> GroundSurface:
    """Return `ground` with the level of the surrounding water under each component of the building class on water."""
    flags = merge_flags(statistics.flags)
    has_water = flags & (WATER | GROUND) == WATER
    is_water = has_water | (np.isinf(statistics.coarse_min_z) & dilate(has_water, WATER_RADIUS_COARSE_CELLS))
    is_building = flags & BUILDING > 0
    elevation, is_measured = ground.elevation.copy(), ground.is_measured.copy()
    labels, _ = ndimage.label(is_building)
    crops = ndimage.find_objects(labels)
    radius = MARGIN_COARSE_CELLS + WATER_RADIUS_COARSE_CELLS
    for label in np.unique(labels[is_building & dilate(is_water, 1)]):
        crop = tuple(slice(max(side.start - radius, 0), side.stop + radius) for side in crops[label - 1])
        component = labels[crop] == label
        is_around = dilate(component, MARGIN_COARSE_CELLS) & ~is_building[crop]
        if is_water[crop][is_around].sum() > MIN_WATER_FRACTION * is_around.sum():
            # The margin keeps the upsampling from blending the quay's elevation into the footprint.
            is_afloat = dilate(component, 1) & (component | ~is_building[crop])
            elevation[crop][is_afloat] = np.median(statistics.coarse_min_z[crop][has_water[crop]])
            is_measured[crop] |= is_afloat
    return GroundSurface(elevation, is_measured)
