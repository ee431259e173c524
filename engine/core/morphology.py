"""Grayscale and binary morphology with a square of side 2 * radius + 1, on arrays of shape (row, column).

Each result has the input's shape and dtype. Shifting whole arrays is many times faster than SciPy's filters.
"""

import numpy as np


def _apply_square_filter(array: np.ndarray, radius: int, combine: np.ufunc) -> np.ndarray:
    """Apply a separable filter whose radius about doubles with each pass. Cells beyond the border are ignored."""
    result = array
    for axis in (0, 1):
        current_radius = 0
        while current_radius < radius:
            shift = min(current_radius + 1, radius - current_radius)
            source = result.swapaxes(0, axis)
            result = result.copy()
            target = result.swapaxes(0, axis)
            combine(target[shift:], source[:-shift], out=target[shift:])
            combine(target[:-shift], source[shift:], out=target[:-shift])
            current_radius += shift
    return result


def dilate(array: np.ndarray, radius: int) -> np.ndarray:
    return _apply_square_filter(array, radius, np.maximum)


def erode(array: np.ndarray, radius: int) -> np.ndarray:
    return _apply_square_filter(array, radius, np.minimum)


def apply_opening(array: np.ndarray, radius: int) -> np.ndarray:
    """Remove peaks narrower than the square."""
    return dilate(erode(array, radius), radius)


def apply_closing(array: np.ndarray, radius: int) -> np.ndarray:
    """Fill pits narrower than the square."""
    return erode(dilate(array, radius), radius)
