"""Detects overlapping files whose elevations disagree, such as two vertical datums or a height-normalized copy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from ..elevation.resolution import COARSE_FACTOR
from ..runtime.errors import InputError
from .las_files import LasFile
from .points import HAS_LATER_RETURN, UNCLASSIFIED_CLASS, Points

# One coarse cell in this many is sampled, on a skewed lattice that even a narrow overlap intersects.
LATTICE_PERIOD = 17
LATTICE_SKEW = 4
MIN_COMMON_CELLS = 5
# Two files disagree if one is more than `MAX_Z_OFFSET_M` above the other in this fraction of their common cells.
MAX_Z_OFFSET_M = 1.5
MIN_OFFSET_FRACTION = 0.8


class ElevationSample:
    """The lowest last return of one file in each sampled coarse cell, and the classes that the file contains."""

    def __init__(self) -> None:
        self.cell_keys = np.empty(0, np.int64)  # The row in the high 32 bits, plus the column.
        self.elevations = np.empty(0, np.float32)
        self.classes: set[int] = set()

    def add_points(self, points: Points, classification: np.ndarray) -> None:
        class_codes = np.flatnonzero(np.bincount(classification)).tolist()
        # Code 0, never classified, is equivalent to unclassified.
        self.classes |= {code or UNCLASSIFIED_CLASS for code in class_codes}
        rows, columns = points.rows // COARSE_FACTOR, points.columns // COARSE_FACTOR
        is_sampled = ((rows * LATTICE_SKEW + columns) % LATTICE_PERIOD == 0) & (points.flags & HAS_LATER_RETURN == 0)
        keys = np.concatenate([self.cell_keys, (rows[is_sampled].astype(np.int64) << 32) + columns[is_sampled]])
        elevations = np.concatenate([self.elevations, points.z[is_sampled]])
        self.cell_keys, cell_indices = np.unique(keys, return_inverse=True)
        self.elevations = np.full(len(self.cell_keys), np.inf, np.float32)
        np.minimum.at(self.elevations, cell_indices, elevations)


def find_overlapping_pairs(files: Sequence[LasFile]) -> list[tuple[Path, Path]]:
    """Return the pairs of files whose header bounds have a common area."""
    boxes = shapely.box(*np.array([file.bounds for file in files]).reshape(-1, 4).T)
    first, second = shapely.STRtree(boxes).query(boxes)
    is_overlap = (first < second) & ~shapely.touches(boxes[first], boxes[second])
    return [(files[i].path, files[j].path) for i, j in zip(first[is_overlap], second[is_overlap], strict=True)]


def check_elevations_agree(pairs: Sequence[tuple[Path, Path]], samples: dict[Path, ElevationSample]) -> None:
    """Raise `InputError`, naming both files, for the first pair with a systematic Z offset."""
    for first_path, second_path in pairs:
        first, second = samples.get(first_path), samples.get(second_path)
        # Files with no class in common are one point cloud split by class, such as ground and vegetation.
        if not first or not second or not first.classes & second.classes:
            continue
        _, first_indices, second_indices = np.intersect1d(first.cell_keys, second.cell_keys, return_indices=True)
        offsets = first.elevations[first_indices] - second.elevations[second_indices]
        if len(offsets) < MIN_COMMON_CELLS:
            continue
        median_offset = np.median(offsets)
        if np.mean(offsets * np.sign(median_offset) > MAX_Z_OFFSET_M) >= MIN_OFFSET_FRACTION:
            raise InputError(
                f"{first_path} and {second_path} overlap, but their Z values differ by {abs(median_offset):.1f} m: "
                "remove a height-normalized copy, or convert the files to one vertical datum and unit."
            )
