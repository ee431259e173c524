"""The imagery detector: runs the model on the tiles of an image, and thresholds its output to a building mask."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ..core.grid import Bounds, Window
from ..core.grouping import compute_group_geometric_means
from ..core.morphology import dilate
from ..core.onnx_model import INPUT_STRIDE, OnnxModel, pad_to_stride
from ..pipeline.tiling import TileResult
from ..runtime.errors import InputError, ParameterError
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import MIN_BUILDING_AREA_M2
from ..vectorization.sparse_mask import SparseMask
from ..vectorization.vectorizer import VectorizationOptions
from .raster import Raster
from .scene import ImageScene
from .stretch import IDENTITY_STRETCH, ContrastStretch

TILE_SIZE_CELLS = 768
# Context around a tile: a tower's roof and shadow lie far from its footprint.
TILE_MARGIN_CELLS = 64
MAX_AREA_KM2 = 250_000
M2_PER_KM2 = 1e6

# A building cell's probability exceeds both the model's `building_threshold` and a fraction of the local maximum. The
# threshold is low, to detect occluded footprints; alone, it would make the clearly visible ones too large.
LOCAL_MAXIMUM_FRACTION = 0.5
LOCAL_MAXIMUM_RADIUS_CELLS = 3

# See `VectorizationOptions`.
WALL_PENALTY = 6
MIN_HOLE_AREA_M2 = 20

# A geometric mean needs positive values.
MIN_CELL_HEIGHT_M = 0.1
HEIGHT_DECIMALS = 1
# The test-time transforms besides the identity: (quarter turns, column step). A step of -1 is a horizontal flip.
AUGMENTATIONS = ((0, -1), (1, 1), (2, -1))


class HeightSamples(NamedTuple):
    """The predicted height of each cell and the bounds of its interval, in meters. The names are the output fields."""

    height: np.ndarray
    height_low: np.ndarray
    height_high: np.ndarray

    @classmethod
    def from_outputs(
        cls, probabilities: np.ndarray, heights: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> "HeightSamples":
        """Sample the model's `heights` at `rows` and `columns` of `probabilities`."""
        stride = _get_height_stride(probabilities, heights)
        return cls(*heights[:, rows // stride, columns // stride])


@dataclass(frozen=True, kw_only=True)
class ImageryOptions:
    # In meters. Used only for an image with no georeference.
    pixel_size: float | None = None
    # In the image's CRS.
    extent: Bounds | None = None
    # Averages the predictions for four rotations and flips of each tile.
    test_time_augmentation: bool = False
    min_building_area_m2: float = MIN_BUILDING_AREA_M2
    # Multiplies every predicted height.
    height_scale: float = 1.0
    # True if the pixels are already stretched to 0..255, as in a training sample.
    is_stretched: bool = False


DEFAULT_OPTIONS = ImageryOptions()
# Receives a tile and its probability and height bands, shape (2, rows, columns). Called on any thread.
RasterWriter = Callable[[Window, np.ndarray], None]
# The unstretched pixels, shape (3, rows, columns), and the valid mask of a tile with its margin.
LoadedTile = tuple[np.ndarray, np.ndarray]


class ImageryDetector:
    """A `BuildingDetector` and `HeightSource` for one image."""

    # An image that opens has read errors only in its tiles.
    read_errors: tuple[str, ...] = ()

    def __init__(
        self,
        scene: ImageScene,
        model: OnnxModel,
        options: ImageryOptions,
        *,
        target_window: Window,
        stretch: ContrastStretch | None,
    ) -> None:
        self.scene = scene
        self.model = model
        self.options = options
        self.grid = scene.grid
        self.cell_size = scene.cell_size
        self.target_window = target_window
        # None if the image is blank, or too small to contain a building.
        self.stretch = stretch
        self._write_raster: RasterWriter | None = None

    @classmethod
    def open(
        cls,
        raster: Raster,
        model: OnnxModel,
        options: ImageryOptions = DEFAULT_OPTIONS,
        *,
        progress: Progress = NULL_PROGRESS,
    ) -> "ImageryDetector":
        """Sample `raster` to fit its stretch. Raises `InputError` or `ParameterError` if it cannot be processed."""
        scene = ImageScene(raster, model.cell_size, options.pixel_size)
        target_window = _compute_target_window(scene, options.extent)
        # Fitted to the whole image, so that the extent does not change the predictions inside it.
        stretch = IDENTITY_STRETCH if options.is_stretched else scene.fit_stretch(scene.grid.window, progress)
        return cls(scene, model, options, target_window=target_window, stretch=stretch)

    def with_height_scale(self, height_scale: float) -> "ImageryDetector":
        """Return a copy that shares the open image and the model."""
        detector = copy.copy(self)
        detector.options = replace(self.options, height_scale=height_scale)
        return detector

    def with_raster_writer(self, write_raster: RasterWriter) -> "ImageryDetector":
        """Return a copy that also passes the bands of each tile to `write_raster`."""
        detector = copy.copy(self)
        detector._write_raster = write_raster
        return detector

    @property
    def input_paths(self) -> list[Path]:
        return [*self.scene.raster.files, self.model.path]

    @property
    def cache_key(self) -> object:
        return self.scene.raster.cache_key, self.options

    @property
    def vectorization_options(self) -> VectorizationOptions:
        # Not cached: the closure would form a reference cycle, which keeps the image open after the job.
        return VectorizationOptions(
            measure_heights=lambda values, labels, count: self.measure_heights(HeightSamples(**values), labels, count),
            wall_penalty=WALL_PENALTY,
            min_building_area_m2=self.options.min_building_area_m2,
            min_hole_area_m2=MIN_HOLE_AREA_M2,
            min_confidence=self.model.calibration.min_confidence,
            boundary_uncertainty=self.model.calibration.boundary_uncertainty,
        )

    def create_subset(self, tiles: list[Window]) -> "ImageryDetector":
        """Return the detector itself, since a raster is pickled as its path."""
        return self

    def measure_heights(self, samples: HeightSamples, labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
        """Aggregate the cells' heights by label. Return each field of `HeightSamples` in meters, shape (count,)."""
        # On held-out scenes, the geometric mean has a 2% lower error than the median.
        means = np.array(
            [compute_group_geometric_means(values.clip(MIN_CELL_HEIGHT_M), labels, count) for values in samples]
        )
        interval_ratios = (means / means[0]) ** self.model.calibration.interval_scale
        heights = self.options.height_scale * means[0] * interval_ratios
        return HeightSamples(*np.round(heights, HEIGHT_DECIMALS))._asdict()

    def allocate_threads(self, worker_count: int) -> None:
        self.model.allocate_threads(worker_count)

    def list_tiles(self) -> list[Window]:
        if not self.stretch:
            return []
        if max(self.target_window.shape) <= TILE_SIZE_CELLS + 2 * TILE_MARGIN_CELLS:
            return [self.target_window]
        return self.target_window.split_into_tiles(TILE_SIZE_CELLS)

    def _get_input_window(self, tile: Window) -> Window:
        return tile.buffer(TILE_MARGIN_CELLS).align(INPUT_STRIDE).intersection(self.grid.window)

    def load_tile(self, tile: Window, progress: Progress) -> TileResult[LoadedTile]:
        if not self.scene.raster.may_have_data(self.grid, tile):
            return TileResult(None)
        window = self._get_input_window(tile)
        data = self.scene.read_partial(window)
        has_data = data.valid_mask[tile.to_slices(window)].any()
        return TileResult((data.pixels, data.valid_mask) if has_data else None, data.read_errors)

    def predict(self, pixels: np.ndarray, valid_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's probabilities and heights, as (channel, row, column), padded to the model's stride.

        The probability channels are building and, optionally, edge. The height channels are the fields of
        `HeightSamples`, at a resolution that may be lower by an integer factor.
        """
        image = cast(ContrastStretch, self.stretch).apply(pixels, valid_mask)
        outputs = self.model.predict(image)
        if self.options.test_time_augmentation:
            image = pad_to_stride(image)
            for quarter_turns, column_step in AUGMENTATIONS:
                augmented_image = np.rot90(image, quarter_turns, axes=(1, 2))[..., ::column_step]
                augmented_outputs = self.model.predict(np.ascontiguousarray(augmented_image))
                for total, output in zip(outputs, augmented_outputs, strict=True):
                    total += np.rot90(output[..., ::column_step], -quarter_turns, axes=(1, 2))
            outputs = [total / (1 + len(AUGMENTATIONS)) for total in outputs]
        return outputs[0], outputs[1]

    def sample_cells(self, tile: Window, loaded: LoadedTile, rows: np.ndarray, columns: np.ndarray) -> HeightSamples:
        pixels, valid_mask = loaded
        window = self._get_input_window(tile)
        rows, columns = rows - window.top, columns - window.left
        samples = HeightSamples.from_outputs(*self.predict(pixels, valid_mask), rows, columns)
        return HeightSamples(*(np.where(valid_mask[rows, columns], values, np.nan) for values in samples))

    def detect_buildings(self, tile: Window, loaded: LoadedTile) -> SparseMask:
        pixels, valid_mask = loaded
        probabilities, heights = self.predict(pixels, valid_mask)
        window = self._get_input_window(tile)
        tile_slices = tile.to_slices(window)
        building_probability = probabilities[0]
        local_maxima = dilate(building_probability, LOCAL_MAXIMUM_RADIUS_CELLS)
        thresholds = np.maximum(local_maxima * LOCAL_MAXIMUM_FRACTION, self.model.calibration.building_threshold)
        is_building = (building_probability > thresholds)[tile_slices]
        if self._write_raster:
            stride = _get_height_stride(probabilities, heights)
            tile_heights = heights[0].repeat(stride, axis=0).repeat(stride, axis=1)[tile_slices]
            tile_heights = np.where(is_building, tile_heights * self.options.height_scale, 0)
            bands = [building_probability[tile_slices], tile_heights]
            self._write_raster(tile, np.where(valid_mask[tile_slices], bands, np.nan))
        tile_rows, tile_columns = np.nonzero(is_building & valid_mask[tile_slices])
        # Relative to `window`.
        rows = tile_rows + (tile.top - window.top)
        columns = tile_columns + (tile.left - window.left)
        confidence = building_probability[rows, columns]
        if len(probabilities) > 1:
            is_core = confidence - probabilities[1, rows, columns] > self.model.calibration.core_margin
        else:
            is_core = np.ones(len(rows), bool)
        return SparseMask(
            tile_rows + tile.top,
            tile_columns + tile.left,
            confidence=confidence,
            is_core=is_core,
            is_truncated=dilate(~valid_mask, 1)[rows, columns],
            values=HeightSamples.from_outputs(probabilities, heights, rows, columns)._asdict(),
        )


def _compute_target_window(scene: ImageScene, extent: Bounds | None) -> Window:
    window = scene.grid.get_window(extent).intersection(scene.grid.window) if extent else scene.grid.window
    if not window.size:
        raise ParameterError(f"The extent lies outside {scene.raster.name}: EXTENT is {extent} in the image's CRS.")
    area_m2 = window.size * scene.cell_size**2
    if area_m2 > MAX_AREA_KM2 * M2_PER_KM2:
        raise InputError(
            f"{scene.raster.name} covers {area_m2 / M2_PER_KM2:,.0f} km2, "
            f"more than the limit of {MAX_AREA_KM2:,} km2: set a smaller EXTENT."
        )
    return window


def _get_height_stride(probabilities: np.ndarray, heights: np.ndarray) -> int:
    """Return the side of one cell of `heights`, in cells of `probabilities`."""
    return probabilities.shape[1] // heights.shape[1]
