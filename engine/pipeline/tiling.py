"""Runs a function over tiles on several threads, with progress reports and cancellation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import shapely

from ..core.crs import compute_ground_areas
from ..core.grid import Grid, Window
from ..runtime.cpu import get_cpu_count
from ..runtime.progress import Progress
from .scheduling import map_in_order

Data = TypeVar("Data")

# Calls a function on each item on remote workers, and yields the results in order.
DistributedMap = Callable[[Callable[[Any], Any], Sequence[Any], Progress], Iterator[Any]]

# Bounds memory: each worker holds a window and the network's activations for it.
MAX_WORKER_COUNT = 4
CANCEL_POLL_INTERVAL_S = 0.1


@dataclass(frozen=True)
class TileResult(Generic[Data]):
    """What was read or computed for one tile."""

    # None if the tile has no data.
    data: Data | None
    # One message per unreadable block or file. Its cells were treated as no data.
    read_errors: tuple[str, ...] = ()


class TileSource(Protocol):
    grid: Grid
    # In meters on the ground.
    cell_size: float

    @property
    def read_errors(self) -> Sequence[str]:
        """The errors from opening the input. Those from reading a tile are in its `TileResult`."""

    def list_tiles(self) -> list[Window]:
        """Return tiles in row-major order that cover every cell that may have data."""

    def load_tile(self, tile: Window, progress: Progress) -> TileResult[Any]:
        """Read the input in and around `tile`. Always called on the job's own thread."""

    def allocate_threads(self, worker_count: int, /) -> None:
        """Tell the source's model, if it has one, how many threads will process tiles at once."""


def compute_footprint_areas(source: TileSource, cell_footprints: np.ndarray) -> np.ndarray:
    """Return the ground areas in square meters of polygons in the cell coordinates of `source`."""
    if source.grid.crs:
        return compute_ground_areas(source.grid.to_map(cell_footprints), source.grid.crs)
    return shapely.area(cell_footprints) * source.cell_size**2


def get_worker_count(task_count: int) -> int:
    return max(min(get_cpu_count(), MAX_WORKER_COUNT, task_count), 1)


def map_tiles(
    source: TileSource,
    tiles: list[Window],
    function: Callable[[Window, Any], Data],
    progress: Progress,
    *,
    worker_count: int | None = None,
) -> Iterator[TileResult[Data]]:
    """Call `function` with each tile that has data and its loaded data. Yield one result per tile, in order.

    The next tile is read while the workers are busy. A caller that sets `worker_count` allocates the model's threads
    itself. Raises `CanceledError`, and whatever `function` raises.
    """
    if not worker_count:
        worker_count = get_worker_count(len(tiles))
        source.allocate_threads(worker_count)
    pool = ThreadPoolExecutor(worker_count)

    def process_tile(tile: Window, loaded: TileResult[Any]) -> TileResult[Data]:
        data = None if loaded.data is None else function(tile, loaded.data)
        return TileResult(data, loaded.read_errors)

    def submit_tile(tile: Window) -> Future[TileResult[Data]]:
        return pool.submit(process_tile, tile, source.load_tile(tile, progress))

    def wait_for_result(future: Future[TileResult[Data]]) -> TileResult[Data]:
        while True:
            progress.check_canceled()
            if wait([future], timeout=CANCEL_POLL_INTERVAL_S).done:
                return future.result()

    try:
        yield from map_in_order(
            tiles, progress, submit=submit_tile, wait_for_result=wait_for_result, max_pending=worker_count
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
