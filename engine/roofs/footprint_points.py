"""Sorts streamed points by footprint in a temporary file, so that only one building's points are in memory."""

import tempfile
import weakref
from collections import defaultdict

import numpy as np
import shapely

from ..runtime.errors import OutputError

MAX_IN_MEMORY_BYTES = 24 * 2**20
# The x and y are relative to the corner of the footprint's bounding box, so float32 is precise enough.
RECORD_DTYPE = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("rank", "u1")])


class FootprintPointStore:
    """The points within each of `footprints`, an array of valid polygons or multipolygons."""

    def __init__(self, footprints: np.ndarray) -> None:
        self._footprints = footprints
        self._bounds = shapely.bounds(footprints)
        self._tree = shapely.STRtree(footprints)
        self._file = tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # By footprint index: the byte offset and the byte count of each run of its records.
        self._runs: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def intersects(self, geometry: shapely.Geometry) -> bool:
        """Return whether `geometry` intersects the bounding box of any footprint."""
        return bool(len(self._tree.query(geometry)))

    def add(self, points: np.ndarray, ranks: np.ndarray) -> None:
        """Store those of `points` (points, 3) that lie in a footprint, each with its uint8 rank.

        Raise `OutputError` if the temporary file cannot be written.
        """
        if not len(points):
            return
        order = np.argsort(points[:, 0])
        x, y, z = (column[order] for column in points.T)
        for index in self._tree.query(shapely.box(x[0], y.min(), x[-1], y.max())).tolist():
            left, bottom, right, top = self._bounds[index]
            start, end = np.searchsorted(x, [left, right])
            members = start + np.flatnonzero((y[start:end] > bottom) & (y[start:end] < top))
            members = members[shapely.contains_xy(self._footprints[index], x[members], y[members])]
            if len(members):
                columns = [x[members] - left, y[members] - bottom, z[members], ranks[order[members]]]
                self._append_records(index, np.rec.fromarrays(columns, dtype=RECORD_DTYPE).tobytes())

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the points and ranks of a footprint, in an order that does not depend on how they were added."""
        data = bytearray()
        for offset, size in self._runs.get(index, ()):
            self._file.seek(offset)
            data += self._file.read(size)
        records = np.frombuffer(data, RECORD_DTYPE)
        points = np.column_stack([records["x"], records["y"], records["z"]]).astype(float)
        points[:, :2] += self._bounds[index, :2]
        order = np.lexsort(points.T)
        return points[order], records["rank"][order]

    def _append_records(self, index: int, data: bytes) -> None:
        self._runs[index].append((self._file.tell(), len(data)))
        try:
            self._file.write(data)
        except OSError as error:
            raise OutputError(
                f"Points cannot be written to the temporary directory {tempfile.gettempdir()}: {error.strerror}."
            ) from error
