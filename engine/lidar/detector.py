"""The building detector and height source for point clouds."""

import copy
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import shapely

from ..core.grid import Window
from ..core.morphology import apply_closing, apply_opening, dilate
from ..core.onnx_model import INPUT_STRIDE, OnnxModel
from ..core.rasterization import polygonize_labels
from ..elevation.resolution import CELL_SIZE_M, COARSE_CELL_SIZE_M, COARSE_FACTOR
from ..elevation.roof_heights import RoofSamples, measure_roofs
from ..pipeline.tiling import DistributedMap, TileResult
from ..runtime.errors import InputError
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import MIN_BUILDING_AREA_M2
from ..vectorization.sparse_mask import SparseMask
from ..vectorization.vectorizer import VectorizationOptions
from .binning import CellStatistics, bin_points, merge_flags
from .channels import compute_channels, upsample_ground
from .class_fusion import MIN_BUILDING_PROBABILITY, fuse_classes
from .dataset import PointCloudDataset
from .glass_roofs import make_glass_roofs_opaque
from .ground_patches import find_patched_ground, to_coarse_window
from .houseboats import apply_water_level
from .indexing import PointCloudIndex, build_index, select_files
from .point_store import BLOCK_SIZE_CELLS, TILE_SIZE_CELLS, PointStore
from .points import BUILDING, GROUND, WATER
from .tile_rasters import TileRasters, find_roof_steps

# The ground filter needs context beyond the edges of a large roof. The network needs less.
GROUND_MARGIN_CELLS = BLOCK_SIZE_CELLS
NETWORK_MARGIN_CELLS = 32
MIN_BUILDING_HEIGHT_M = 1.8
# A void of this radius is missing data. A smaller one is water or a roof of low reflectance.
MIN_NO_DATA_RADIUS_COARSE_CELLS = 10
# Gaps between points up to twice this radius count as covered.
COVERAGE_RADIUS_CELLS = 4
# A footprint with no ground point within this distance has no height.
MAX_GROUND_DISTANCE_M = 50


def _measure_mask_heights(values: dict[str, np.ndarray], labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Apply `measure_roofs` to the columns of a `SparseMask`."""
    return measure_roofs(RoofSamples(**values), labels, count)


VECTORIZATION_OPTIONS = VectorizationOptions(
    _measure_mask_heights,
    wall_penalty=2,
    min_building_area_m2=MIN_BUILDING_AREA_M2,
    min_hole_area_m2=8,
    min_confidence=0.75,
    min_core_area_m2=20,
    min_building_height_m=MIN_BUILDING_HEIGHT_M,
)


@dataclass(frozen=True, kw_only=True)
class LidarOptions:
    # Separates roof parts whose heights differ by a storey or more.
    split_at_steps: bool = False
    min_building_area_m2: float = MIN_BUILDING_AREA_M2


DEFAULT_OPTIONS = LidarOptions()


class LidarDetector:
    """Detects building cells with the network and the trusted classes, and samples roof and ground elevations."""

    measure_heights = staticmethod(measure_roofs)

    @classmethod
    def open(
        cls,
        point_cloud: PointCloudDataset,
        model: OnnxModel,
        options: LidarOptions = DEFAULT_OPTIONS,
        *,
        progress: Progress = NULL_PROGRESS,
        distributed_map: DistributedMap | None = None,
    ) -> "LidarDetector":
        """Read the points and validate their classes. Raise `InputError` if there are no usable points.

        With `distributed_map`, the workers read the files, and this process receives only their summaries.
        """
        return cls(point_cloud, build_index(point_cloud, progress, distributed_map), model, options)

    def __init__(
        self, point_cloud: PointCloudDataset, index: PointCloudIndex, model: OnnxModel, options: LidarOptions
    ) -> None:
        self.point_cloud = point_cloud
        self.model = model
        self.options = options
        self.cell_size = CELL_SIZE_M
        self.vectorization_options = replace(VECTORIZATION_OPTIONS, min_building_area_m2=options.min_building_area_m2)
        self.read_errors = index.read_errors
        self.grid = point_cloud.grid
        self.data_window = index.coverage.window
        self.target_window = index.target_window
        self.class_audit = index.class_audit
        self._ground_patches = index.ground_patches
        self._tile_origins = index.coverage.tile_origins
        self._file_windows = index.file_windows
        self._store = index.store
        self._store_errors: tuple[str, ...] = ()

    def create_subset(self, tiles: list[Window]) -> "LidarDetector":
        """Return a copy for a worker, which reads only the points that `tiles` need."""
        window = reduce(Window.union, map(self._get_context_window, tiles))
        subset = copy.copy(self)
        subset.point_cloud = select_files(self.point_cloud, self._file_windows, window)
        subset._ground_patches = [
            patch for patch in self._ground_patches if patch.window.intersection(to_coarse_window(window)).size
        ]
        subset.read_errors = ()
        subset._file_windows = []
        subset._tile_origins = set()
        return subset

    @property
    def input_paths(self) -> list[Path]:
        return [*(file.path for file in self.point_cloud.files), self.model.path]

    @property
    def cache_key(self) -> object:
        return self.point_cloud.options, self.point_cloud.meters_per_z_unit, self.options

    def allocate_threads(self, worker_count: int) -> None:
        self.model.allocate_threads(worker_count)

    def list_tiles(self) -> list[Window]:
        if max(self.target_window.shape) <= TILE_SIZE_CELLS:
            return [self.target_window]
        # Only the tiles with points: one outlier can extend the window by thousands of kilometers.
        tiles = [
            Window(top, left, top + TILE_SIZE_CELLS, left + TILE_SIZE_CELLS).intersection(self.target_window)
            for top, left in sorted(self._tile_origins)
        ]
        return [tile for tile in tiles if tile.size]

    def load_tile(self, tile: Window, progress: Progress) -> TileResult[PointStore]:
        """Return the whole store. It is thread-safe, so each worker thread reads its own tile from it."""
        store = self._load_store()
        return TileResult(store, self._store_errors)

    def detect_buildings(self, tile: Window, loaded: PointStore) -> SparseMask:
        """Return the building cells of `tile`. Raise `InputError` if the point cloud has no ground points."""
        if not self.class_audit.has_ground_points:
            raise InputError(
                f"{self.point_cloud.name} has no ground points around its roofs, so heights cannot be measured."
            )
        rasters = self._rasterize_tile(tile, loaded)
        channels = compute_channels(rasters.statistics, rasters.ground, rasters.slices)
        probability = fuse_classes(self.model.predict(channels)[0][0], channels, rasters, self.class_audit)
        row_slice, column_slice = tile.to_slices(rasters.window)
        rows, columns = np.nonzero(probability[row_slice, column_slice] > MIN_BUILDING_PROBABILITY)
        rows, columns = rows + row_slice.start, columns + column_slice.start
        is_core = np.ones(len(rows), bool)
        if self.options.split_at_steps:
            is_core = ~find_roof_steps(rasters)[rows, columns]
        cells = SparseMask(
            rows + rasters.window.top,
            columns + rasters.window.left,
            confidence=probability[rows, columns],
            is_core=is_core,
            is_truncated=_find_no_data_cells(rasters.statistics)[rasters.get_coarse_indices(rows, columns)],
            values=rasters.sample_elevations(rows, columns)._asdict(),
        )
        cells.is_truncated |= cells.is_on_border(self.target_window.buffer(-1))
        return cells

    def sample_cells(self, tile: Window, loaded: PointStore, rows: np.ndarray, columns: np.ndarray) -> RoofSamples:
        """Return the samples at the grid cells (`rows`, `columns`), NaN where there is no data."""
        rasters = self._rasterize_tile(tile, loaded)
        rows, columns = rows - rasters.window.top, columns - rasters.window.left
        # Where a file holds only roofs, the ground filter classifies the lowest of them as ground.
        is_roof = merge_flags(rasters.statistics.flags) & (BUILDING | GROUND) == BUILDING
        is_ground = rasters.has_ground_points & ~is_roof & self.class_audit.has_ground_points
        is_near_ground = dilate(is_ground, round(MAX_GROUND_DISTANCE_M / COARSE_CELL_SIZE_M))
        samples = rasters.sample_elevations(rows, columns)
        samples = samples._replace(near_ground=is_near_ground[rasters.get_coarse_indices(rows, columns)])
        coverage_mask = apply_closing(np.isfinite(rasters.statistics.max_z), COVERAGE_RADIUS_CELLS)
        is_covered = coverage_mask[rasters.slices][rows, columns]
        return samples.mask_invalid(is_covered)

    def compute_coverage_polygon(self) -> shapely.Geometry:
        """Return the area that has points, in the grid's CRS."""
        polygons = []
        for tile in self.list_tiles():
            context = self._get_context_window(tile)
            is_no_data = _find_no_data_cells(bin_points(self._load_store().read_batches(context), context))
            valid_mask = ~is_no_data.repeat(COARSE_FACTOR, axis=0).repeat(COARSE_FACTOR, axis=1)
            polygons += list(polygonize_labels(valid_mask[tile.to_slices(context)], tile)[0])
        return self.grid.to_map(shapely.union_all(polygons))

    def _load_store(self) -> PointStore:
        """Return the store. A subset on a cluster worker reads its files on the first call."""
        if not self._store:
            self._store, self._store_errors, _ = self.point_cloud.read_points()
        return self._store

    def _get_context_window(self, tile: Window) -> Window:
        return tile.buffer(GROUND_MARGIN_CELLS).intersection(self.data_window).align(BLOCK_SIZE_CELLS)

    def _rasterize_tile(self, tile: Window, store: PointStore) -> TileRasters:
        context = self._get_context_window(tile)
        statistics = bin_points(store.read_batches(context), context, trusted_flags=self.class_audit.trusted_flags)
        window = tile.buffer(NETWORK_MARGIN_CELLS).intersection(self.data_window).align(INPUT_STRIDE)
        slices = window.to_slices(context)
        ground = find_patched_ground(statistics, context, self._ground_patches)
        if self.class_audit.trusted_flags & WATER and statistics.max_building_z is not None:
            ground = apply_water_level(ground, statistics)
        make_glass_roofs_opaque(statistics, ground.elevation)
        return TileRasters(
            window=window,
            statistics=statistics,
            slices=slices,
            ground=upsample_ground(ground)[slices],
            has_ground_points=ground.is_measured,
        )


def _find_no_data_cells(statistics: CellStatistics) -> np.ndarray:
    """Return the mask of coarse cells in or adjacent to a large void."""
    is_empty = ~np.isfinite(statistics.coarse_min_z)
    return dilate(apply_opening(is_empty, MIN_NO_DATA_RADIUS_COARSE_CELLS), 1)
