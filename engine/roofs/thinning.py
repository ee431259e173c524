"""Thins a building's points to an even spacing, so that nearest neighbors span an area."""

import numpy as np
from scipy.spatial import cKDTree

from .planes import NORMAL_NEIGHBOR_COUNT, compute_covariances

# The voxel sizes to try. The larger ones are for scans that are dense along a line, but sparse between lines.
VOXEL_SIZES_M = (0.3, 0.5, 0.8)
# A larger roof gets larger voxels.
MAX_VOXEL_COUNT = 40_000
# A neighborhood is a line if its width is a smaller fraction of its length.
MIN_WIDTH_FRACTION = 0.3
MAX_LINEAR_FRACTION = 0.25
MAX_PROBE_COUNT = 100


def thin_points(points: np.ndarray, area: float) -> np.ndarray:
    """Return one of `points` (points, 3) per voxel. `area` is that of the footprint, in m2."""
    # Shuffled, so that the choice within a voxel is not biased by elevation.
    shuffled = points[np.random.default_rng(0).permutation(len(points))]
    for size in VOXEL_SIZES_M:
        voxels = ((shuffled - points.min(axis=0)) // max(size, np.sqrt(area / MAX_VOXEL_COUNT))).astype(np.int64)
        keys = np.ravel_multi_index(voxels.T, voxels.max(axis=0) + 1)
        thinned = shuffled[np.unique(keys, return_index=True)[1]]
        if not _has_linear_neighborhoods(thinned):
            break
    return thinned


def _has_linear_neighborhoods(points: np.ndarray) -> bool:
    if len(points) < NORMAL_NEIGHBOR_COUNT:
        return False
    _, neighbors = cKDTree(points).query(points[:: 1 + len(points) // MAX_PROBE_COUNT], NORMAL_NEIGHBOR_COUNT)
    variances = np.linalg.eigvalsh(compute_covariances(points[neighbors]))
    return np.mean(variances[:, 1] < MIN_WIDTH_FRACTION**2 * variances[:, 2]) > MAX_LINEAR_FRACTION
