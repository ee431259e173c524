"""Preprocesses an image for inference and training: resamples it to a metric grid, masks fill, and fits a stretch."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.crs import compute_meters_per_unit
from ..core.grid import Window
from ..core.morphology import apply_opening
from ..runtime.errors import CorruptInputError, InputError, MassingError, ParameterError
from ..runtime.progress import NULL_PROGRESS, Progress
from .elevation_check import is_elevation
from .fill import add_resampling_margin, find_border_fill, find_border_fill_colors, find_sentinels
from .patch_sampling import sample_patches
from .raster import PartialReadError, Raster
from .stretch import ContrastStretch, extract_patches

MIN_PIXEL_SIZE_M = 0.001
MAX_PIXEL_SIZE_M = 2.5
# A fraction. A projection's scale factor makes a nominal pixel size differ from the size on the ground.
MAX_PIXEL_SIZE_TOLERANCE = 0.02
# Square pixels within this fraction of the model's cell size are not resampled, which is sharper and faster.
CELL_SIZE_TOLERANCE = 0.12
MAX_SQUARE_ASPECT_RATIO = 1.02
CUBIC_KERNEL_RADIUS_PIXELS = 2
# An image up to this size is read in one window, and any read error in it is fatal.
MAX_SMALL_IMAGE_CELLS = 1280**2
# After a read error, the window is read again in blocks of this size.
RETRY_BLOCK_SIDE_CELLS = 128
# Black regions that survive an opening with this radius are fill, declared or not. Smaller ones are shadow.
BLACK_FILL_RADIUS_CELLS = 3


def check_pixel_size(name: str, pixel_size: float) -> None:
    """Raise `InputError` if `pixel_size`, in meters, is over the limit for the image called `name`."""
    if pixel_size > MAX_PIXEL_SIZE_M * (1 + MAX_PIXEL_SIZE_TOLERANCE):
        raise InputError(
            f"{name} has pixels of {pixel_size:.3g} m, "
            f"too coarse to resolve buildings (the limit is {MAX_PIXEL_SIZE_M} m)."
        )


def _compute_pixel_sizes(raster: Raster, pixel_size: float | None) -> np.ndarray:
    """Return the meters on the ground per column and per row."""
    grid = raster.grid
    if grid.crs:
        center = grid.origin + grid.matrix @ (grid.column_count / 2, grid.row_count / 2)
        try:
            sizes = compute_meters_per_unit(grid.crs, center, axes=grid.matrix)
        except MassingError as error:
            raise InputError(f"{raster.name}: {error}") from error
    elif pixel_size:
        sizes = np.array([pixel_size, pixel_size])
    else:
        raise ParameterError(
            f"{raster.name} has no geotransform or no CRS: set PIXEL_SIZE to its pixel size in metres."
        )
    check_pixel_size(raster.name, sizes.max())
    if sizes.min() < MIN_PIXEL_SIZE_M:
        raise InputError(
            f"{raster.name} has pixels of {sizes.min():.3g} m, under the minimum of {MIN_PIXEL_SIZE_M} m: "
            f"check {'its CRS' if grid.crs else 'PIXEL_SIZE'}."
        )
    return sizes


class WindowData(NamedTuple):
    window: Window
    # Unstretched red, green and blue, shape (3, rows, columns).
    pixels: np.ndarray
    # Shape (rows, columns). False for no-data, fill and unreadable cells.
    valid_mask: np.ndarray
    read_errors: tuple[str, ...] = ()


class ImageScene:
    """A raster on a grid of about `cell_size` meters. `pixel_size`, in meters, applies only if it has no CRS."""

    def __init__(self, raster: Raster, cell_size: float, pixel_size: float | None = None) -> None:
        self.raster = raster
        sizes = _compute_pixel_sizes(raster, pixel_size)
        is_square = sizes.max() < MAX_SQUARE_ASPECT_RATIO * sizes.min()
        if is_square and abs(sizes.mean() / cell_size - 1) < CELL_SIZE_TOLERANCE:
            self.grid = raster.grid
            self.cell_size = float(sizes.mean())
            self._resampling_margin_cells = 0
        else:
            column_count, row_count = np.ceil(sizes * (raster.grid.column_count, raster.grid.row_count) / cell_size)
            self.grid = raster.grid.resample(int(row_count), int(column_count))
            self.cell_size = cell_size
            self._resampling_margin_cells = math.ceil(CUBIC_KERNEL_RADIUS_PIXELS * max(sizes.max() / cell_size, 1))
        self._last_read: WindowData | None = None

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels and the valid mask of `window`. Raises `CorruptInputError` if any cell is unreadable."""
        data = self.read_partial(window)
        if data.read_errors:
            raise CorruptInputError(data.read_errors[0])
        return data.pixels, data.valid_mask

    def read_partial(self, window: Window) -> WindowData:
        """Return the readable cells of `window`, and the errors of the others. A small corrupt image raises."""
        # Cached, since a small image is read twice: for its stretch, then for the model.
        if not self._last_read or self._last_read.window != window:
            self._last_read = self._mask_fill(self._read_unmasked(window))
        return self._last_read

    def _read_unmasked(self, window: Window) -> WindowData:
        try:
            return WindowData(window, *self.raster.read(self.grid, window))
        except PartialReadError as error:
            return WindowData(window, error.pixels, error.valid_mask, (str(error),))
        except CorruptInputError:
            if self.grid.window.size <= MAX_SMALL_IMAGE_CELLS:
                raise
        pixels = np.zeros((3, *window.shape), np.float32)
        valid_mask = np.zeros(window.shape, bool)
        read_errors = []
        for block in window.split_into_tiles(RETRY_BLOCK_SIDE_CELLS):
            rows, columns = block.to_slices(window)
            try:
                pixels[:, rows, columns], valid_mask[rows, columns] = self.raster.read(self.grid, block)
            except CorruptInputError as error:
                read_errors.append(str(error))
        return WindowData(window, pixels, valid_mask, tuple(read_errors))

    def _read_probe(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Read cells outside the current window. Their read errors do not affect the result, and are ignored."""
        data = self._read_unmasked(window)
        return data.pixels, data.valid_mask

    @cached_property
    def _fill_colors(self) -> list[np.ndarray]:
        return find_border_fill_colors(self._read_probe, self.grid.window)

    def _mask_fill(self, data: WindowData) -> WindowData:
        window, pixels, valid_mask, read_errors = data
        if not valid_mask.any():
            return WindowData(window, np.zeros(pixels.shape, np.uint8), valid_mask, read_errors)

        def crop_probe(probe: Window) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = probe.to_slices(window)
            return data.pixels[:, rows, columns], data.valid_mask[rows, columns]

        if window == self.grid.window:
            # The border is already in memory.
            self._fill_colors = find_border_fill_colors(crop_probe, window)
        fill_mask = find_border_fill(pixels, window, self._fill_colors, self._read_probe, self.grid.window)
        sentinel_mask = find_sentinels(pixels, valid_mask)
        if sentinel_mask is not None:
            fill_mask |= sentinel_mask
        valid_mask = valid_mask & ~add_resampling_margin(fill_mask & valid_mask, self._resampling_margin_cells)
        if not valid_mask.all():
            np.copyto(pixels, 0, where=~valid_mask)
        black_mask = ~pixels.any(axis=0)
        if black_mask.any():
            black_mask = apply_opening(black_mask, BLACK_FILL_RADIUS_CELLS)
        return WindowData(window, pixels, ~black_mask, read_errors)

    def fit_stretch(self, area: Window, progress: Progress = NULL_PROGRESS) -> ContrastStretch | None:
        """Return the stretch for `area`, or None if it has too little data to contain a building.

        Raises `InputError` for an elevation raster, and `CorruptInputError` if read errors leave no data.
        """
        read_errors: list[str] = []

        def read_patches(window: Window) -> np.ndarray:
            data = self.read_partial(window)
            read_errors.extend(data.read_errors)
            return extract_patches(data.pixels, data.valid_mask)

        if area.size <= MAX_SMALL_IMAGE_CELLS:
            patches = read_patches(area)
        else:
            patches = sample_patches(
                area, read_patches, lambda window: self.raster.may_have_data(self.grid, window), progress
            )
        if self.raster.may_be_elevation:
            self._check_not_elevation(patches, area)
        if patches.size:
            return ContrastStretch.fit(patches)
        if read_errors:
            raise CorruptInputError(read_errors[0])
        return None

    def _check_not_elevation(self, patches: np.ndarray, area: Window) -> None:
        if not np.diff(patches).any() and area.size <= MAX_SMALL_IMAGE_CELLS:
            # Perfectly level ground, as in a normalized DSM, has been masked as fill, and only flat roofs remain.
            pixels, valid_mask = self._read_probe(area)
            sentinel_mask = find_sentinels(pixels, valid_mask)
            patches = extract_patches(pixels, valid_mask if sentinel_mask is None else valid_mask & ~sentinel_mask)
        if patches.size and is_elevation(patches):
            raise InputError(
                f"{self.raster.name} is an elevation raster, not an image: pass it as DSM to "
                '"Add heights to footprints" (massing:addheights). If it is an image, set BANDS to 1.'
            )
