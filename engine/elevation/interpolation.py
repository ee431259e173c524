"""Void filling and upsampling for (rows, columns) elevation rasters."""

import numpy as np
from scipy import ndimage

SEARCH_RADIUS_CELLS = 3
INDEX_BITS = 25
# A squared distance, in cells, that exceeds any within the search radius.
OUT_OF_RANGE_DISTANCE = 2 * SEARCH_RADIUS_CELLS**2 + 1
JACOBI_ITERATIONS_PER_LEVEL = 4


def find_nearest_valid(valid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's nearest valid cell as a flat index (intp), and the squared distance to it in cells (uint8).

    A cell with none within `SEARCH_RADIUS_CELLS` on both axes gets its own index and `OUT_OF_RANGE_DISTANCE`.
    This is the separable Euclidean distance transform of Saito and Toriwaki (1994), limited to that radius.
    """
    # A key has the squared distance in its high bits and the index in its low bits, so one minimum selects both.
    keys = np.arange(valid_mask.size, dtype=np.int32).reshape(valid_mask.shape)
    # The product is faster than `np.where` on an irregular mask.
    keys += ~valid_mask * np.int32(OUT_OF_RANGE_DISTANCE << INDEX_BITS)
    for axis in (0, 1):
        previous_keys = keys
        keys = keys.copy()
        target = keys.swapaxes(0, axis)
        for offset in range(1, SEARCH_RADIUS_CELLS + 1):
            candidates = (previous_keys + (offset**2 << INDEX_BITS)).swapaxes(0, axis)
            np.minimum(target[offset:], candidates[:-offset], out=target[offset:])
            np.minimum(target[:-offset], candidates[offset:], out=target[:-offset])
    indices = (keys & ((1 << INDEX_BITS) - 1)).astype(np.intp)
    squared_distances = (keys >> INDEX_BITS).astype(np.uint8)
    return indices, squared_distances


def fill_with_nearest(values: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return `values` with each invalid cell set to the nearest valid one, at any distance."""
    indices = ndimage.distance_transform_edt(~valid_mask, return_distances=False, return_indices=True)
    return values[tuple(indices)]


def compute_neighbor_mean(array: np.ndarray) -> np.ndarray:
    """Return the mean of each cell's four neighbors, repeating the edges. `np.pad` would dominate on small arrays."""
    total = np.concatenate([array[:1], array[:-1]])
    total[:-1] += array[1:]
    total[-1] += array[-1]
    total[:, 1:] += array[:, :-1]
    total[:, 0] += array[:, 0]
    total[:, :-1] += array[:, 1:]
    total[:, -1] += array[:, -1]
    total /= 4
    return total


def upsample_bilinear(array: np.ndarray) -> np.ndarray:
    """Return `array` with twice the rows and columns, interpolated bilinearly between cell centers."""
    for axis in (1, 0):
        upsampled = np.repeat(array, 2, axis)
        target = upsampled.swapaxes(0, axis)
        quarter_steps = (np.diff(array, axis=axis) / 4).swapaxes(0, axis)
        target[1:-1:2] += quarter_steps
        target[2::2] -= quarter_steps
        array = upsampled
    return array


def interpolate_voids(values: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return `values` with the invalid cells interpolated, or zeros if no cell is valid.

    The result approximates the solution of Laplace's equation: it is the pull-push algorithm of Gortler et al. (1996),
    "The Lumigraph", with Jacobi iterations on each level of the pyramid.
    """
    valid_values = np.where(valid_mask, values, np.float32(0))
    if valid_mask.all() or not valid_mask.any():
        return valid_values
    valid_counts = _sum_2x2_blocks(valid_mask.astype(np.float32))
    coarse = interpolate_voids(_sum_2x2_blocks(valid_values) / np.maximum(valid_counts, 1), valid_counts > 0)
    row_count, column_count = valid_mask.shape
    filled = np.where(valid_mask, values, upsample_bilinear(coarse)[:row_count, :column_count])
    for _ in range(JACOBI_ITERATIONS_PER_LEVEL):
        filled = np.where(valid_mask, values, compute_neighbor_mean(filled))
    return filled


def _sum_2x2_blocks(array: np.ndarray) -> np.ndarray:
    total = array[::2, ::2].copy()
    for addend in (array[1::2, ::2], array[::2, 1::2], array[1::2, 1::2]):
        total[: addend.shape[0], : addend.shape[1]] += addend
    return total
