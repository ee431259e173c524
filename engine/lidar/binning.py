"""Aggregates points into per-cell statistics."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ..core.grid import Window
from ..elevation.resolution import COARSE_FACTOR
from .points import ALL_FLAGS, BUILDING, GROUND, HAS_LATER_RETURN, Points


@dataclass
class CellStatistics:
    """Rasters of one window. Elevations are float32 meters, infinite in a cell without a matching point."""

    max_z: np.ndarray
    min_z: np.ndarray
    max_last_return_z: np.ndarray  # Last returns penetrate foliage, but not roofs.
    max_building_z: np.ndarray | None  # None if the window has no point of the building class.
    flags: np.ndarray  # The union over the cell's points, uint8.
    classified_ground_z: np.ndarray  # The mean of the ground class on coarse cells, NaN where it is absent.

    @cached_property
    def coarse_min_z(self) -> np.ndarray:
        return downsample_minimum(self.min_z)


def bin_points(batches: Iterable[Points], window: Window, *, trusted_flags: int = ALL_FLAGS) -> CellStatistics:
    """Return the statistics of the points, ignoring flags outside `trusted_flags`.

    All points must lie in `window`, and its height and width must be multiples of `COARSE_FACTOR`.
    """
    max_z = np.full(window.size, -np.inf, np.float32)
    min_z = np.full(window.size, np.inf, np.float32)
    max_last_return_z = np.full(window.size, -np.inf, np.float32)
    max_building_z = None
    flags = np.zeros(window.size, np.uint8)
    row_count, column_count = window.shape
    coarse_shape = row_count // COARSE_FACTOR, column_count // COARSE_FACTOR
    ground_sums = np.zeros(coarse_shape).ravel()
    ground_counts = np.zeros_like(ground_sums)
    for points in batches:
        point_flags = points.flags & np.uint8(trusted_flags)
        rows, columns = points.rows - window.top, points.columns - window.left
        cell_indices = (rows * column_count + columns).astype(np.intp)
        np.maximum.at(max_z, cell_indices, points.z)
        np.minimum.at(min_z, cell_indices, points.z)
        last_return_z = points.z.copy()

        # One scatter for each flag in use is faster than `np.bitwise_or.at`.
        batch_flags = int(np.bitwise_or.reduce(point_flags))
        for flag in (1 << bit for bit in range(batch_flags.bit_length()) if batch_flags >> bit & 1):
            indices = np.flatnonzero(point_flags & flag > 0)
            flagged_cells = cell_indices[indices]
            flags[flagged_cells] |= flag
            if flag == HAS_LATER_RETURN:
                last_return_z[indices] = -np.inf
            elif flag == BUILDING:
                if max_building_z is None:
                    max_building_z = np.full(window.size, -np.inf, np.float32)
                np.maximum.at(max_building_z, flagged_cells, points.z[indices])
            elif flag == GROUND:
                coarse_indices = (rows // COARSE_FACTOR * coarse_shape[1] + columns // COARSE_FACTOR)[indices]
                coarse_indices = coarse_indices.astype(np.intp)
                ground_sums += np.bincount(coarse_indices, points.z[indices], len(ground_sums))
                ground_counts += np.bincount(coarse_indices, minlength=len(ground_counts))
        np.maximum.at(max_last_return_z, cell_indices, last_return_z)
    with np.errstate(invalid="ignore"):
        classified_ground_z = (ground_sums / ground_counts).astype(np.float32)
    return CellStatistics(
        max_z=max_z.reshape(window.shape),
        min_z=min_z.reshape(window.shape),
        max_last_return_z=max_last_return_z.reshape(window.shape),
        max_building_z=None if max_building_z is None else max_building_z.reshape(window.shape),
        flags=flags.reshape(window.shape),
        classified_ground_z=classified_ground_z.reshape(coarse_shape),
    )


def _reduce_to_coarse(array: np.ndarray, combine: np.ufunc) -> np.ndarray:
    rows = reduce(combine, [array[offset::COARSE_FACTOR] for offset in range(COARSE_FACTOR)])
    return reduce(combine, [rows[:, offset::COARSE_FACTOR] for offset in range(COARSE_FACTOR)])


def downsample_minimum(array: np.ndarray) -> np.ndarray:
    """Return the minimum of `array` in each coarse cell."""
    return _reduce_to_coarse(array, np.minimum)


def downsample_maximum(array: np.ndarray) -> np.ndarray:
    """Return the maximum of `array` in each coarse cell."""
    return _reduce_to_coarse(array, np.maximum)


def merge_flags(flags: np.ndarray) -> np.ndarray:
    """Return the union of the flags in each coarse cell."""
    return _reduce_to_coarse(flags, np.bitwise_or)
