"""Reads XYZ, WMS, WMTS and other layers that are not files, through their QGIS provider."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from qgis.core import Qgis, QgsFeedback, QgsRasterBlock, QgsRasterBlockFeedback, QgsRasterDataProvider, QgsRectangle
from qgis.PyQt.QtCore import Qt

from ...engine.core.crs import compute_meters_per_unit
from ...engine.core.grid import Bounds, Grid, Window
from ...engine.imagery.bands import expand_bands
from ...engine.imagery.detector import TILE_MARGIN_CELLS
from ...engine.imagery.raster import PartialReadError
from ...engine.imagery.scene import check_pixel_size
from ...engine.runtime.errors import CanceledError, InputError
from .tile_requests import RequestMonitor, estimate_tile_count

MAX_AREA_KM2 = 2000
COLOR_TYPES = (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied)
# Bit offsets in an ARGB32 pixel.
ARGB_SHIFT_BY_BAND = {1: 16, 2: 8, 3: 0}
ARGB_ALPHA_SHIFT = 24
MIN_VALID_ALPHA = 128
MAX_PROVIDER_ERROR_LENGTH = 200
RETRY_DELAYS_S = (1.0, 2.0, 4.0)
CANCEL_POLL_INTERVAL_S = 0.05
# After this many reads in a row have used up their retries, failures are not retried until a read succeeds.
MAX_CONSECUTIVE_FAILED_READS = 3
# After this many failed reads with no data at all, the server is considered unavailable.
MAX_INITIAL_FAILED_READS = 36


class WebRaster:
    """A `Raster` over `extent` (in `crs`) with cells of `cell_size` metres. Raise `InputError` if over a limit."""

    files: Sequence[Path] = ()

    def __init__(
        self,
        provider: QgsRasterDataProvider,
        *,
        name: str,
        crs: str | None,
        extent: Bounds,
        cell_size: float,
        bands: Sequence[int],
        feedback: QgsFeedback,
        monitor: RequestMonitor,
    ) -> None:
        if not crs:
            raise InputError(f"{name} has no CRS: set one on the layer.")
        self.provider = provider
        self.name = name
        self.feedback = feedback
        self._monitor = monitor
        self._is_rendered = provider.dataType(1) in COLOR_TYPES
        band_count = 3 if self._is_rendered else provider.bandCount()
        self.bands = expand_bands(bands or ((1, 2, 3) if band_count >= 3 else (1,)), band_count, name)
        self.may_be_elevation = not bands and band_count == 1 and provider.dataType(1) != Qgis.DataType.Byte
        self.cache_key = provider.dataSourceUri(), self.bands
        left, bottom, right, top = extent
        meters_per_unit = compute_meters_per_unit(crs, ((left + right) / 2, (bottom + top) / 2))
        area_km2 = (right - left) * (top - bottom) * meters_per_unit.prod() / 1e6
        if not area_km2 <= MAX_AREA_KM2:
            raise InputError(
                f"The extent covers {area_km2:,.0f} km2 of {name}; the limit for a web layer is {MAX_AREA_KM2:,} km2."
            )
        if resolutions := provider.nativeResolutions():
            check_pixel_size(name, min(resolutions) * meters_per_unit.max())
        x_step, y_step = (cell_size / meters_per_unit).tolist()
        row_count = math.ceil((top - bottom) / y_step)
        column_count = math.ceil((right - left) / x_step)
        self.grid = Grid((left, x_step, 0, top, 0, -y_step), row_count, column_count, crs).crop(
            Window(0, 0, row_count, column_count).buffer(TILE_MARGIN_CELLS)
        )
        self._extent_window = self.grid.window.buffer(-TILE_MARGIN_CELLS)
        # None for a layer that is not tiled.
        self.tile_count = (
            estimate_tile_count(self.grid.get_bounds(self.grid.window), resolutions, x_step) if resolutions else None
        )
        self._abandoned_urls: set[str] = set()
        self._consecutive_failure_count = 0
        self._initial_failure_count = 0
        self._has_received_data = False

    def may_have_data(self, grid: Grid, window: Window) -> bool:
        return True

    def read(self, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return pixels (3, H, W) and a boolean valid mask (H, W).

        Retry failed requests with exponential backoff, then raise `PartialReadError`.
        """
        is_retrying = self._consecutive_failure_count < MAX_CONSECUTIVE_FAILED_READS
        for delay in (*(RETRY_DELAYS_S if is_retrying else ()), None):
            with self._monitor.record_failures() as failures:
                pixels, valid_mask = self._read_once(grid, window, failures)
            self._has_received_data |= bool(valid_mask.any())
            if not failures or valid_mask.all():
                self._consecutive_failure_count = 0
                return pixels, valid_mask
            if delay is None or failures.keys() <= self._abandoned_urls:
                break
            self._sleep(delay)
        self._abandoned_urls |= failures.keys()
        self._consecutive_failure_count += 1
        # Tiles that are missing in the margin alone, as at the edge of a server's coverage, lose no building.
        required_cells = window.intersection(self._extent_window)
        if not required_cells.size or valid_mask[required_cells.to_slices(window)].all():
            return pixels, valid_mask
        message = f"{self.name} has no data for part of the extent: its server failed ({min(failures.values())})."
        if not self._has_received_data:
            self._initial_failure_count += 1
        if self._initial_failure_count >= MAX_INITIAL_FAILED_READS:
            raise InputError(message)
        raise PartialReadError(message, pixels, valid_mask)

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.feedback.isCanceled():
            time.sleep(CANCEL_POLL_INTERVAL_S)

    def _read_once(self, grid: Grid, window: Window, failures: dict[str, str]) -> tuple[np.ndarray, np.ndarray]:
        """Add the provider's own errors to `failures`."""
        # A block owns its bytes, so it must outlive their copying.
        blocks = [
            self._read_block(band, grid, window, failures) for band in ((1,) if self._is_rendered else self.bands)
        ]
        if not all(block.isValid() for block in blocks):
            return np.zeros((3, *window.shape), np.uint8), np.zeros(window.shape, bool)
        if self._is_rendered:
            colors = np.frombuffer(blocks[0].data().data(), np.uint32).reshape(window.shape)
            channels = [(colors >> ARGB_SHIFT_BY_BAND[band]).astype(np.uint8) for band in self.bands]
            alpha = colors >> ARGB_ALPHA_SHIFT
            return np.stack(channels), alpha >= MIN_VALID_ALPHA
        pixels = np.ma.stack([block.as_numpy(True) for block in blocks])
        return pixels.filled(0), ~np.ma.getmaskarray(pixels).all(axis=0)

    def _read_block(self, band: int, grid: Grid, window: Window, failures: dict[str, str]) -> QgsRasterBlock:
        if self.feedback.isCanceled():
            raise CanceledError
        row_count, column_count = window.shape
        feedback = QgsRasterBlockFeedback()
        connection = self.feedback.canceled.connect(feedback.cancel, Qt.ConnectionType.DirectConnection)
        try:
            block = self.provider.block(band, QgsRectangle(*grid.get_bounds(window)), column_count, row_count, feedback)
        finally:
            self.feedback.canceled.disconnect(connection)
        if self.feedback.isCanceled():
            raise CanceledError
        if not failures and (feedback.errors() or not block.isValid()):
            failures[repr(window)] = next(iter(feedback.errors()), "no data")[:MAX_PROVIDER_ERROR_LENGTH]
            return QgsRasterBlock()
        return block
