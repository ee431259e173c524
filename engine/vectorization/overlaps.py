"""Removes the overlaps that orthogonalization creates between adjacent footprints."""

import numpy as np
import shapely

from ..core.polygons import find_intersecting_pairs, get_largest_part

# A small gap remains a gap after the rounding of a later reprojection; a shared edge could become an overlap.
CLEARANCE_CELLS = 0.02


def remove_overlaps(footprints: np.ndarray, fixed_footprints: np.ndarray) -> np.ndarray:
    """Return `footprints`, in cells, clipped so that they overlap neither one another nor `fixed_footprints`.

    Of two overlapping `footprints`, the larger is clipped.
    """
    fixed_count = len(fixed_footprints)
    polygons = np.concatenate([fixed_footprints, footprints])
    priorities = np.concatenate([np.full(fixed_count, np.inf), -shapely.area(footprints)])
    first, second = find_intersecting_pairs(polygons)
    first_has_priority = priorities[first] >= priorities[second]
    kept_indices = np.where(first_has_priority, first, second)
    clipped_indices = np.where(first_has_priority, second, first)
    is_mutable = clipped_indices >= fixed_count
    obstacles = shapely.buffer(polygons[kept_indices[is_mutable]], CLEARANCE_CELLS, join_style="mitre")
    for index, obstacle in zip(clipped_indices[is_mutable], obstacles, strict=True):
        polygons[index] = get_largest_part(polygons[index].difference(obstacle))
    return polygons[fixed_count:]
