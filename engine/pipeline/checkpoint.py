"""Stores the finished tiles of a long job, so that it can resume after a cancellation or a crash."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely

from ..core.building import Building, get_geometries
from ..core.grid import Window
from ..runtime.file_io import serialize_json
from ..runtime.progress import Progress
from ..runtime.transaction import translate_write_errors
from ..vectorization.sparse_mask import SparseMask
from .detector import BuildingDetector
from .extraction import TileBuildings, TileExecutor
from .tiling import TileResult

ENGINE_DIRECTORY = Path(__file__).parents[1]
# A job with fewer tiles is not checkpointed.
MIN_TILE_COUNT = 16
RETENTION_DAYS = 14
SECONDS_PER_DAY = 86_400
KEY_LENGTH = 24


class TileCheckpoint:
    """Wraps a `TileExecutor`, and stores its results in a subdirectory of `root_directory`."""

    def __init__(self, root_directory: Path, executor: TileExecutor) -> None:
        self._root_directory = root_directory
        self._executor = executor
        self._job_directory: Path | None = None

    def run_tiles(
        self, detector: BuildingDetector, tiles: list[Window], progress: Progress
    ) -> Iterator[TileResult[TileBuildings]]:
        """A `TileExecutor` that computes only the tiles with no stored result. Raises `OutputError`."""
        if len(tiles) < MIN_TILE_COUNT:
            yield from self._executor(detector, tiles, progress)
            return
        self._job_directory = self._root_directory / self.compute_key(detector)
        self._remove_expired_checkpoints()
        paths = {tile: self._job_directory / ("_".join(map(str, tile)) + ".npz") for tile in tiles}
        finished_tiles = {tile for tile in tiles if paths[tile].exists()}
        if finished_tiles:
            progress.log(f"Resuming from {len(finished_tiles):,} finished tiles of {len(tiles):,}.")
        remaining_tiles = [tile for tile in tiles if tile not in finished_tiles]
        new_results = self._executor(detector, remaining_tiles, progress.subrange(len(finished_tiles) / len(tiles), 1))
        for tile in tiles:
            progress.check_canceled()
            if tile not in finished_tiles:
                result = next(new_results)
                if result.data and not result.read_errors and not detector.read_errors:
                    _write_tile(result.data, paths[tile])
                yield result
            elif stored_tile := _read_tile(paths[tile]):
                yield TileResult(stored_tile)
            else:
                # A power failure can leave a file empty.
                yield next(self._executor(detector, [tile], Progress(is_canceled=progress.is_canceled)))

    def discard(self) -> None:
        """Delete the stored tiles of this job."""
        if self._job_directory:
            shutil.rmtree(self._job_directory, ignore_errors=True)

    def compute_key(self, detector: BuildingDetector) -> str:
        """Hash the options, and the path, size and modification time of the inputs and the engine's source files."""
        paths = [*detector.input_paths, *sorted(ENGINE_DIRECTORY.rglob("*.py"))]
        file_states = [
            (path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()
        ]
        job_description = repr((file_states, detector.cache_key, detector.grid, detector.target_window))
        return hashlib.sha256(job_description.encode()).hexdigest()[:KEY_LENGTH]

    def _remove_expired_checkpoints(self) -> None:
        expiry_time = time.time() - RETENTION_DAYS * SECONDS_PER_DAY
        for directory in self._root_directory.glob("*"):
            if directory != self._job_directory and directory.stat().st_mtime < expiry_time:
                shutil.rmtree(directory, ignore_errors=True)


def _write_tile(tile: TileBuildings, path: Path) -> None:
    wkb_strings = shapely.to_wkb(get_geometries(tile.buildings), hex=True)
    records = [
        (wkb, building.height, building.attributes) for wkb, building in zip(wkb_strings, tile.buildings, strict=True)
    ]
    encoded_records = np.frombuffer(serialize_json(records).encode(), np.uint8)
    # A checkpoint is not an output, so it is outside the transaction. `_read_tile` rejects a truncated archive.
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, buildings=encoded_records, **tile.seam_mask.to_arrays())  # type: ignore[arg-type]


def _read_tile(path: Path) -> TileBuildings | None:
    """Return None if the file is corrupt."""
    with suppress(Exception), np.load(path) as archive:
        arrays = dict(archive)
        records = json.loads(arrays.pop("buildings").tobytes())
        buildings = [Building(shapely.from_wkb(wkb), height, attributes) for wkb, height, attributes in records]
        return TileBuildings(buildings, SparseMask.from_arrays(arrays))
    return None
