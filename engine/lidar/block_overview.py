"""The lowest elevation and the classes of a point cloud in 8 m cells, stored only for the blocks with points."""

from dataclasses import dataclass, field

import numpy as np

from ..elevation.overview import OverviewCells
from .points import BUILDING, GROUND

# An overview cell is this many fine cells wide.
OVERVIEW_FACTOR = 16
# Larger sets of points in one block are subsampled, which leaves at least eight points per cell.
MAX_SAMPLE_POINTS = 1024


@dataclass
class BlockOverview:
    """Each dictionary maps a (block row, block column) to the flattened raster of that block."""

    # The side of a block, in overview cells.
    block_size: int
    min_z: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    flags: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    def add_records(self, block: tuple[int, int], records: np.ndarray) -> None:
        """Add the point store's `records`, which all lie in `block`."""
        sample = records[:: len(records) // MAX_SAMPLE_POINTS + 1]
        indices = (sample["row"] // OVERVIEW_FACTOR * self.block_size + sample["column"] // OVERVIEW_FACTOR).astype(
            np.intp
        )
        min_z, flags = self._get_rasters(block)
        np.minimum.at(min_z, indices, sample["z"].copy())
        for flag in (GROUND, BUILDING):
            flags[indices[sample["flags"] & flag > 0]] |= flag

    def merge(self, other: "BlockOverview") -> None:
        """Add the points of `other`."""
        for block in other.min_z:
            min_z, flags = self._get_rasters(block)
            np.minimum(min_z, other.min_z[block], out=min_z)
            flags |= other.flags[block]

    def list_cells(self, trusted_flags: int) -> OverviewCells:
        """Return the cells with points, ignoring the classes outside `trusted_flags`."""
        block_rows, block_columns = np.array(list(self.min_z), np.int32).T * self.block_size
        row_offsets, column_offsets = np.divmod(np.arange(self.block_size**2, dtype=np.int32), self.block_size)
        rows = np.add.outer(block_rows, row_offsets).ravel()
        columns = np.add.outer(block_columns, column_offsets).ravel()
        min_z = np.concatenate(list(self.min_z.values()))
        order = np.lexsort((columns, rows))
        order = order[np.isfinite(min_z)[order]]
        flags = np.concatenate(list(self.flags.values()))[order] & np.uint8(trusted_flags)
        return OverviewCells(
            rows[order], columns[order], min_z[order], is_ground=flags & GROUND > 0, is_building=flags == BUILDING
        )

    def _get_rasters(self, block: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        if block not in self.min_z:
            self.min_z[block] = np.full(self.block_size**2, np.inf, np.float32)
            self.flags[block] = np.zeros(self.block_size**2, np.uint8)
        return self.min_z[block], self.flags[block]
