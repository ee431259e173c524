"""Stores points in a temporary file, sorted into square blocks, so that only one tile is in memory at a time."""

import heapq
import operator
import tempfile
import threading
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..core.grid import Window
from ..runtime.errors import OutputError
from .block_overview import OVERVIEW_FACTOR, BlockOverview
from .points import Points

TILE_SIZE_CELLS = 896
BLOCK_BITS = 7
BLOCK_SIZE_CELLS = 1 << BLOCK_BITS
# The row and column are relative to the block. The padding lets records be moved as uint64.
RECORD_DTYPE = np.dtype([("z", "f4"), ("row", "u1"), ("column", "u1"), ("flags", "u1"), ("padding", "u1")])
MAX_IN_MEMORY_BYTES = 24 * 2**20
# The windows in which the classes are validated.
SAMPLE_WINDOW_CELLS = 2 * BLOCK_SIZE_CELLS
MAX_SAMPLE_WINDOWS = 16


class Coverage(NamedTuple):
    """The extent of a set of points: their bounding window, and the (top, left) of each tile that contains any."""

    window: Window
    tile_origins: set[tuple[int, int]]
    point_count: int
    block_count: int
    flags: int  # The union over all points.
    sample_windows: list[Window]

    @classmethod
    def merge(cls, coverages: Sequence["Coverage"]) -> "Coverage":
        return cls(
            window=reduce(Window.union, [coverage.window for coverage in coverages]),
            tile_origins=set().union(*(coverage.tile_origins for coverage in coverages)),
            point_count=sum(coverage.point_count for coverage in coverages),
            block_count=sum(coverage.block_count for coverage in coverages),
            flags=reduce(operator.or_, [coverage.flags for coverage in coverages]),
            sample_windows=_select_sample_windows(
                window for coverage in coverages for window in coverage.sample_windows
            ),
        )


def _select_sample_windows(windows: Iterable[Window]) -> list[Window]:
    """Bottom-k sampling by hash: merging the samples of several files gives the sample of their union."""
    return heapq.nsmallest(MAX_SAMPLE_WINDOWS, set(windows), key=lambda window: zlib.crc32(str(tuple(window)).encode()))


def _get_block_range(window: Window) -> Window:
    """Return the blocks that `window` intersects, in block indices."""
    return Window(*(side // BLOCK_SIZE_CELLS for side in window.align(BLOCK_SIZE_CELLS)))


class PointStore:
    """Points indexed by block. Once all are added, any thread may read them."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.point_count = 0
        self.flags = 0
        self.window: Window | None = None
        self.overview = BlockOverview(BLOCK_SIZE_CELLS // OVERVIEW_FACTOR)
        # For each (block row, block column): the first record index and the record count of each run of its points.
        self.blocks: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)

    @property
    def coverage(self) -> Coverage | None:
        """The extent of the stored points, or None if there are none."""
        if not self.window:
            return None
        block_origins = [(row * BLOCK_SIZE_CELLS, column * BLOCK_SIZE_CELLS) for row, column in self.blocks]
        block_windows = [
            Window(top, left, top + BLOCK_SIZE_CELLS, left + BLOCK_SIZE_CELLS) for top, left in block_origins
        ]
        return Coverage(
            window=self.window,
            tile_origins={(top - top % TILE_SIZE_CELLS, left - left % TILE_SIZE_CELLS) for top, left in block_origins},
            point_count=self.point_count,
            block_count=len(self.blocks),
            flags=self.flags,
            sample_windows=_select_sample_windows(window.align(SAMPLE_WINDOW_CELLS) for window in block_windows),
        )

    def add(self, points: Points) -> None:
        """Append `points`. Raise `OutputError` if the temporary file cannot be written."""
        if not len(points.z):
            return
        self.flags |= int(np.bitwise_or.reduce(points.flags))
        rows, columns = points.rows, points.columns
        window = Window(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)
        self.window = window.union(self.window or window)
        top, left, bottom, right = _get_block_range(window)
        # numpy sorts keys of up to 16 bits, enough for a typical file, by radix sort in linear time.
        key_type = np.min_scalar_type((bottom - top) * (right - left))
        block_rows = ((rows >> BLOCK_BITS) - top).astype(key_type)
        block_columns = ((columns >> BLOCK_BITS) - left).astype(key_type)
        keys = block_rows * (right - left) + block_columns
        records = np.zeros(len(keys), RECORD_DTYPE)
        records["z"] = points.z
        records["flags"] = points.flags
        records["row"] = rows & (BLOCK_SIZE_CELLS - 1)
        records["column"] = columns & (BLOCK_SIZE_CELLS - 1)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        records = records.view(np.uint64)[order].view(RECORD_DTYPE)
        starts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(keys)], strict=True):
            row, column = divmod(int(keys[start]), right - left)
            self.blocks[top + row, left + column].append((self.point_count + start, end - start))
            self.overview.add_records((top + row, left + column), records[start:end])
        try:
            self._file.write(records.view(np.uint64).data)
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Points cannot be written to the temporary directory {tempfile.gettempdir()}: {error.strerror}."
            ) from error
        self.point_count += len(keys)

    def read_batches(self, window: Window) -> Iterator[Points]:
        """Yield the points of every block that `window` intersects, one row of blocks at a time."""
        top, left, bottom, right = _get_block_range(window)
        for row in range(top, bottom):
            runs = [(column, *run) for column in range(left, right) for run in self.blocks.get((row, column), ())]
            if runs:
                records = np.frombuffer(
                    b"".join(self._read_records(start, count) for _, start, count in runs), RECORD_DTYPE
                )
                block_columns, _, counts = np.array(runs).T
                column_offsets = np.repeat((block_columns * BLOCK_SIZE_CELLS).astype(np.int32), counts)
                yield Points(
                    records["row"].astype(np.int32) + row * BLOCK_SIZE_CELLS,
                    records["column"] + column_offsets,
                    records["z"].copy(),
                    records["flags"].copy(),
                )

    def _read_records(self, start: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(start * RECORD_DTYPE.itemsize)
            return self._file.read(count * RECORD_DTYPE.itemsize)
