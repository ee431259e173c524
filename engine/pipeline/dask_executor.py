"""Runs the tile jobs on a Dask cluster, whose workers have Massing installed and can read the input."""

import io
import pickle  # nosec B403
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from ..core.grid import Window
from ..runtime.dependencies import require_module
from ..runtime.errors import CanceledError, ClusterError, MassingError
from ..runtime.progress import NULL_PROGRESS, Progress
from .detector import BuildingDetector
from .extraction import TileBuildings, run_on_threads
from .scheduling import map_in_order
from .tiling import TileResult

TILES_PER_TASK = 8
# Unread results take memory on the workers, so only a few tasks are submitted ahead.
PENDING_TASKS_PER_THREAD = 4
CONNECT_TIMEOUT_S = 10
# An adaptive cluster starts its workers only once it has tasks.
WORKER_TIMEOUT_S = 60
WORKER_POLL_INTERVAL_S = 1
RESULT_POLL_INTERVAL_S = 0.02


class DaskExecutor:
    """A connection to the scheduler at `address`. Each method raises `ClusterError` if the cluster fails."""

    def __init__(self, address: str) -> None:
        distributed = require_module("distributed")
        self._address = address
        if address.startswith(("tls://", "wss://")) and not distributed.Security().tls_ca_file:
            raise ClusterError(
                f"SCHEDULER {address} needs TLS certificates: set ca-file, client.cert and client.key "
                "under distributed.comm.tls in Dask's configuration."
            )
        try:
            self._client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except Exception as error:  # Dask's transports raise errors with no common base class.
            raise ClusterError(f"No Dask scheduler responds at {address} ({error!s:.200}).") from error

    def close(self) -> None:
        self._client.close()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], progress: Progress) -> Iterator[Any]:
        """Call `function` on each item on the workers, and yield the results in order. Both must be picklable."""

        def submit_task(item: Any) -> Any:
            # Serialized here, or the scheduler would open the input too, which it may not be able to read.
            return self._client.submit(_run_task, serialize_task(function, item), pure=False)

        try:
            yield from map_in_order(
                items,
                progress,
                submit=submit_task,
                wait_for_result=partial(self._wait_for_result, progress=progress),
                max_pending=PENDING_TASKS_PER_THREAD * (self._count_worker_threads() + 1),
            )
        except (MassingError, CanceledError):
            raise
        except Exception as error:  # Any exception on a worker or the scheduler is raised again here.
            raise ClusterError(
                f"The cluster at {self._address} failed ({error!s:.200}): "
                "each worker needs this release of Massing and the input."
            ) from error

    def _count_worker_threads(self) -> int:
        return sum(self._client.nthreads().values())

    def _wait_for_result(self, future: Any, progress: Progress) -> Any:
        """Raises `ClusterError` once the scheduler has had no worker for `WORKER_TIMEOUT_S`."""
        last_poll_time = last_worker_time = time.monotonic()
        had_workers = True
        while not future.done():
            progress.check_canceled()
            time.sleep(RESULT_POLL_INTERVAL_S)
            if time.monotonic() - last_poll_time < WORKER_POLL_INTERVAL_S:
                continue
            last_poll_time = time.monotonic()
            has_workers = self._count_worker_threads() > 0
            if has_workers:
                last_worker_time = last_poll_time
            elif had_workers:
                progress.warn(f"The scheduler at {self._address} has no workers: waiting {WORKER_TIMEOUT_S} s for one.")
            elif last_poll_time - last_worker_time > WORKER_TIMEOUT_S:
                raise ClusterError(
                    f"The scheduler at {self._address} had no workers for {WORKER_TIMEOUT_S} s: "
                    f"start one with dask worker {self._address}."
                )
            had_workers = has_workers
        return future.result()

    def run_tiles(
        self, detector: BuildingDetector, tiles: list[Window], progress: Progress
    ) -> Iterator[TileResult[TileBuildings]]:
        """A `TileExecutor` that sends each worker a batch of adjacent tiles from one row."""
        rows = [list(row) for _, row in groupby(tiles, lambda tile: tile.top)]
        batches = [row[start : start + TILES_PER_TASK] for row in rows for start in range(0, len(row), TILES_PER_TASK)]
        tasks = [(detector.create_subset(batch), batch) for batch in batches]
        for results in self.map(_vectorize_batch, tasks, progress):
            yield from results


class _TaskPickler(pickle.Pickler):
    """Pickles paths as absolute strings: a worker has another working directory, and cannot load a `WindowsPath`."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _restore_path, (value.absolute().as_posix(), value.exists())
        return NotImplemented


def _restore_path(path: str, exists_on_client: bool) -> Path:
    if exists_on_client and not Path(path).exists():
        raise ClusterError(f"A Dask worker cannot find {path}: each worker needs the input at the same absolute path.")
    return Path(path)


def serialize_task(function: Callable[[Any], Any], item: Any) -> bytes:
    buffer = io.BytesIO()
    _TaskPickler(buffer).dump((function, item))
    return buffer.getvalue()


def _run_task(task: bytes) -> Any:
    function, item = pickle.loads(task)  # nosec B301
    return function(item)


def _vectorize_batch(task: tuple[BuildingDetector, list[Window]]) -> list[TileResult[TileBuildings]]:
    detector, tiles = task
    # Dask gives each task one core.
    return list(run_on_threads(detector, tiles, NULL_PROGRESS, worker_count=1))
