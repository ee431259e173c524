"""The point attributes that extraction uses, and the mapping from ASPRS class codes to flags."""

from typing import NamedTuple

import numpy as np

from ..core.grid import Window

# Bits of `Points.flags`.
HAS_LATER_RETURN = 1  # The point is not the last return of its pulse.
GROUND = 2
BUILDING = 4
VEGETATION = 8
BRIDGE = 16
OTHER_OBJECT = 32
WATER = 64
ALL_FLAGS = 255

UNCLASSIFIED_CLASS = 1
NOISE_CLASSES = (7, 18)
# The flag of each class code, indexed by that code.
CLASS_FLAGS = np.full(256, OTHER_OBJECT, np.uint8)
# Never classified, unclassified, model key point and flight line overlap: these say nothing about the object.
CLASS_FLAGS[[0, UNCLASSIFIED_CLASS, 8, 12]] = 0
CLASS_FLAGS[2] = GROUND
CLASS_FLAGS[6] = BUILDING
CLASS_FLAGS[[3, 4, 5]] = VEGETATION
CLASS_FLAGS[9] = OTHER_OBJECT | WATER
CLASS_FLAGS[17] = BRIDGE


class Points(NamedTuple):
    """The grid cell of each point (int32), its elevation in meters (float32) and its flags (uint8)."""

    rows: np.ndarray
    columns: np.ndarray
    z: np.ndarray
    flags: np.ndarray

    def select(self, mask: np.ndarray) -> "Points":
        return Points(*(field[mask] for field in self))

    def is_in_window(self, window: Window) -> np.ndarray:
        rows, columns = self.rows, self.columns
        return (rows >= window.top) & (rows < window.bottom) & (columns >= window.left) & (columns < window.right)
