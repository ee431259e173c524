"""Zonal statistics: measures the heights of existing footprints from any height source."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import shapely

from ..core.grid import Window
from ..core.polygons import repair_polygons
from ..core.storeys import estimate_storey_fields
from ..runtime.errors import IncompleteResultError
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import STOREY_HEIGHT_M
from .tiling import TileSource, compute_footprint_areas, map_tiles

# A larger footprint is sampled with a stride.
MAX_SAMPLE_CELLS = 40_000
# A footprint with data on a smaller fraction of its area has no height.
MIN_COVERAGE = 0.5
# A smaller footprint is buffered by more than half a cell's diagonal, so that it contains a cell center.
MIN_UNBUFFERED_AREA_CELLS = 4
SMALL_FOOTPRINT_BUFFER_CELLS = 0.75

# One-dimensional arrays of equal length, by name.
Table = dict[str, np.ndarray]
# A source's own NamedTuple of per-cell values: arrays of shape (cells,).
Samples = TypeVar("Samples", bound=tuple[np.ndarray, ...])


class HeightSource(TileSource, Protocol[Samples]):
    def sample_cells(self, tile: Window, loaded: Any, rows: np.ndarray, columns: np.ndarray) -> Samples:
        """Return the values that `measure_heights` needs, all NaN in a cell with no data.

        `rows` and `columns` index `grid`, and lie in `tile`. Called on any thread.
        """

    def measure_heights(self, samples: Samples, labels: np.ndarray, count: int, /) -> Table:
        """Return height fields in meters, shape (count,). `labels` assigns each cell to a footprint below `count`."""


@dataclass(frozen=True)
class _SampleBatch:
    """A source's `Samples`, and the footprint that each cell belongs to."""

    samples: Any
    footprint_indices: np.ndarray

    def compute_data_mask(self) -> np.ndarray:
        return np.isfinite(self.samples).any(axis=0)

    def concatenate(self, other: "_SampleBatch") -> "_SampleBatch":
        columns = map(np.concatenate, zip(self.samples, other.samples, strict=True))
        footprint_indices = np.concatenate([self.footprint_indices, other.footprint_indices])
        return _SampleBatch(self.samples._make(columns), footprint_indices)

    def select(self, is_selected: np.ndarray) -> "_SampleBatch":
        columns = [column[is_selected] for column in self.samples]
        return _SampleBatch(self.samples._make(columns), self.footprint_indices[is_selected])


class _FootprintSampler:
    """Assigns footprints, in cell coordinates, to tiles, and lists the cells to sample."""

    def __init__(self, footprints: np.ndarray, tiles: list[Window]) -> None:
        self._footprints = footprints
        self._strides = 1 + np.sqrt(shapely.area(footprints) / MAX_SAMPLE_CELLS)
        self._indices_by_tile: dict[Window, list[int]] = defaultdict(list)
        tile_polygons = np.array([tile.polygon for tile in tiles], dtype=object)
        for tile_index, footprint_index in shapely.STRtree(footprints).query(tile_polygons).T.tolist():
            self._indices_by_tile[tiles[tile_index]].append(footprint_index)
        # The tiles that have footprints.
        self.tiles = [tile for tile in tiles if tile in self._indices_by_tile]
        # Per footprint: the index in `self.tiles` of its last tile, and its area inside tiles, in cells.
        self.last_tile_indices = np.zeros(len(footprints), int)
        self.areas_in_tiles = np.zeros(len(footprints))
        for tile_index, tile in enumerate(self.tiles):
            indices = self._indices_by_tile[tile]
            self.last_tile_indices[indices] = tile_index
            self.areas_in_tiles[indices] += shapely.area(shapely.intersection(footprints[indices], tile.polygon))

    def list_cells(self, tile: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the column and the footprint index of each cell to sample in `tile`."""
        indices = self._indices_by_tile[tile]
        cells = [self._list_footprint_cells(index, tile) for index in indices]
        cell_counts = [len(rows) for rows, _ in cells]
        rows, columns = np.concatenate(cells, axis=1)
        return rows, columns, np.repeat(indices, cell_counts)

    def _list_footprint_cells(self, index: int, tile: Window) -> tuple[np.ndarray, np.ndarray]:
        footprint = self._footprints[index]
        stride = int(self._strides[index])
        left, top, right, bottom = (int(coordinate // 1) for coordinate in footprint.bounds)
        window = Window(top, left, bottom + 1, right + 1).intersection(tile)
        lattice = np.mgrid[window.top : window.bottom : stride, window.left : window.right : stride]
        rows, columns = lattice.reshape(2, -1)
        is_inside = shapely.contains_xy(footprint, columns + 0.5, rows + 0.5)
        return rows[is_inside], columns[is_inside]


def measure_footprints(
    source: HeightSource[Any],
    footprints: np.ndarray,
    progress: Progress = NULL_PROGRESS,
    *,
    storey_height_m: float = STOREY_HEIGHT_M,
) -> Table:
    """Return each height field in meters, the storey fields, and "coverage": the fraction of a footprint with data.

    `footprints` is an array of polygons in the source's CRS, and each result has its shape. Heights are NaN where
    coverage is below `MIN_COVERAGE`. Raises `IncompleteResultError` if parts of the input are unreadable.
    """
    unbuffered_footprints = repair_polygons(source.grid.to_cells(shapely.force_2d(footprints)))
    footprints = unbuffered_footprints.copy()
    is_small = (shapely.area(footprints) < MIN_UNBUFFERED_AREA_CELLS) & ~shapely.is_empty(footprints)
    footprints[is_small] = shapely.buffer(footprints[is_small], SMALL_FOOTPRINT_BUFFER_CELLS)
    sampler = _FootprintSampler(footprints, source.list_tiles())

    def sample_tile(tile: Window, loaded: Any) -> _SampleBatch:
        rows, columns, footprint_indices = sampler.list_cells(tile)
        return _SampleBatch(source.sample_cells(tile, loaded, rows, columns), footprint_indices)

    read_errors = list(source.read_errors)
    sample_counts = np.zeros(len(footprints))
    data_counts = np.zeros(len(footprints))
    fields: Table = defaultdict(lambda: np.full(len(footprints), np.nan))
    # The samples of the footprints whose last tile is still to come.
    pending: _SampleBatch | None = None
    for tile_index, result in enumerate(map_tiles(source, sampler.tiles, sample_tile, progress)):
        read_errors += result.read_errors
        if result.data:
            footprint_indices = result.data.footprint_indices
            np.add.at(data_counts, footprint_indices, result.data.compute_data_mask())
            pending = pending.concatenate(result.data) if pending else result.data
        else:
            _, _, footprint_indices = sampler.list_cells(sampler.tiles[tile_index])
        np.add.at(sample_counts, footprint_indices, 1)
        if not pending:
            continue
        is_complete = sampler.last_tile_indices[pending.footprint_indices] <= tile_index
        if not is_complete.any():
            continue
        complete = pending.select(is_complete)
        pending = pending.select(~is_complete)
        complete_indices, labels = np.unique(complete.footprint_indices, return_inverse=True)
        for name, heights in source.measure_heights(complete.samples, labels, len(complete_indices)).items():
            fields[name][complete_indices] = heights
    if read_errors:
        raise IncompleteResultError(read_errors)

    with np.errstate(invalid="ignore"):
        data_fractions = data_counts / np.maximum(sample_counts, 1)
        coverage = np.round(data_fractions * sampler.areas_in_tiles / shapely.area(footprints), 2)
    for heights in fields.values():
        heights[coverage < MIN_COVERAGE] = np.nan
    fields["coverage"] = coverage
    has_height = np.isfinite(fields["height"])
    areas_m2 = np.full(len(footprints), np.nan)
    areas_m2[has_height] = compute_footprint_areas(source, unbuffered_footprints[has_height])
    fields.update(estimate_storey_fields(fields, unbuffered_footprints, areas_m2, storey_height_m))
    return fields
