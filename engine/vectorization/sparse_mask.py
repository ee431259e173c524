"""The output of a detector: the grid cells that it classifies as building."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

import numpy as np

from ..core.grid import Window

ARRAY_FIELDS = ("rows", "columns", "confidence", "is_core", "is_truncated")


@dataclass
class SparseMask:
    """The building cells of a grid. Every array has one element per cell."""

    rows: np.ndarray
    columns: np.ndarray
    _: KW_ONLY
    # The building probability, from 0 to 1.
    confidence: np.ndarray
    # True away from any boundary between two buildings.
    is_core: np.ndarray
    # True next to missing data.
    is_truncated: np.ndarray
    # Detector-specific arrays, passed to its `measure_heights`.
    values: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: np.ndarray) -> "SparseMask":
        return self.from_arrays({name: array[selection] for name, array in self.to_arrays().items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ARRAY_FIELDS} | self.values

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "SparseMask":
        """The inverse of `to_arrays`."""
        values = {name: array for name, array in arrays.items() if name not in ARRAY_FIELDS}
        return cls(**{name: arrays[name] for name in ARRAY_FIELDS}, values=values)

    @classmethod
    def concatenate(cls, masks: Sequence["SparseMask"]) -> "SparseMask":
        """The result is in row-major order, like the cells of a single window."""
        arrays = [mask.to_arrays() for mask in masks]
        merged = cls.from_arrays({name: np.concatenate([by_name[name] for by_name in arrays]) for name in arrays[0]})
        return merged[np.lexsort((merged.columns, merged.rows))]

    @cached_property
    def window(self) -> Window:
        """The bounding box of the cells plus a margin of one cell, so that every cell has four neighbors in it."""
        return Window(
            int(self.rows.min()), int(self.columns.min()), int(self.rows.max()) + 1, int(self.columns.max()) + 1
        ).buffer(1)

    @cached_property
    def flat_indices(self) -> np.ndarray:
        """Flat indices into an array of shape `window.shape`."""
        return (self.rows - self.window.top) * self.window.shape[1] + (self.columns - self.window.left)

    def to_dense(self, values: np.ndarray | bool) -> np.ndarray:
        """Return an array of shape `window.shape` with `values` at the cells and zero elsewhere."""
        array = np.zeros(self.window.shape, np.asarray(values).dtype)
        array.ravel()[self.flat_indices] = values
        return array

    def is_on_border(self, window: Window) -> np.ndarray:
        """Return whether each cell lies in the outermost rows or columns of `window`, or outside it."""
        return (
            (self.rows <= window.top)
            | (self.rows >= window.bottom - 1)
            | (self.columns <= window.left)
            | (self.columns >= window.right - 1)
        )
