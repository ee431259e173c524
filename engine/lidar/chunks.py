"""Converts a laspy point record to `Points` on a grid."""

from typing import Any

import numpy as np

from ..core.grid import Bounds, Grid, Window
from .points import CLASS_FLAGS, NOISE_CLASSES, Points

# A point more than 2,000 km from the grid's origin, or 20 km from sea level, is an outlier.
MAX_OFFSET_CELLS = 4_000_000
MAX_ABS_Z_M = 20_000
# Assigns a point that lies exactly on a cell boundary to the same cell, whatever its file's scale and offset.
BOUNDARY_EPSILON = 1e-6


def convert_chunk(
    chunk: Any,
    grid: Grid,
    *,
    is_selected: np.ndarray,
    meters_per_z_unit: float,
    bounds: Bounds | None,
    ignore_classes: bool,
) -> tuple[Points, np.ndarray]:
    """Return the points of `chunk` that are selected, lie within `bounds`, and are neither noise nor outliers.

    The second result is their mask in `chunk`.
    """
    left, x_step, _, top, _, y_step = grid.transform
    with np.errstate(all="ignore"):
        rows = _floor_to_int32(_rescale_coordinates(chunk, "Y", origin=top, step=y_step))
        columns = _floor_to_int32(_rescale_coordinates(chunk, "X", origin=left, step=x_step))
        z = _rescale_coordinates(chunk, "Z", origin=0, step=1 / meters_per_z_unit).astype(np.float32)

    classes = np.asarray(chunk.classification)
    return_numbers = np.asarray(chunk.return_number)
    has_later_return = (return_numbers > 0) & (return_numbers < np.asarray(chunk.number_of_returns))
    flags = has_later_return.view(np.uint8)  # `HAS_LATER_RETURN` is the lowest bit.
    if not ignore_classes:
        flags |= CLASS_FLAGS[classes]
    points = Points(rows, columns, z, flags)

    window = Window(0, 0, 0, 0).buffer(MAX_OFFSET_CELLS)
    if bounds:
        window = grid.get_window(bounds).intersection(window)
    is_valid = points.is_in_window(window) & (np.abs(z) < MAX_ABS_Z_M) & is_selected
    for noise_class in NOISE_CLASSES:
        is_valid &= classes != noise_class
    return points if is_valid.all() else points.select(is_valid), is_valid


def _rescale_coordinates(chunk: Any, dimension: str, *, origin: float, step: float) -> np.ndarray:
    """Return `(coordinate - origin) / step` as float64, computed directly from the stored integers."""
    axis = "XYZ".index(dimension)
    values = chunk.array[dimension] * (chunk.scales[axis] / step)
    values += (chunk.offsets[axis] - origin) / step + BOUNDARY_EPSILON
    return values


def _floor_to_int32(values: np.ndarray) -> np.ndarray:
    """Overwrites `values`, to avoid a copy."""
    return np.floor(values, out=values).astype(np.int32)
