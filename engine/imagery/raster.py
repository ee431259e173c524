"""Reads an image file's pixels at any resolution."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from osgeo import gdal

from ..core.gdal_io import open_raster_dataset
from ..core.grid import UNGEOREFERENCED_TRANSFORM, Grid, Window
from ..runtime.errors import CorruptInputError, InputError
from .bands import get_alpha_band, get_mask_bands, select_bands
from .layer_settings import LayerSettings, build_vrt
from .raw_scene import Terrain, check_dem_coverage, get_transformer_options, is_raw_scene

DEFAULT_SETTINGS = LayerSettings()
UNKNOWN_TERRAIN = Terrain()
# What GDAL reports for some files with no georeference.
IDENTITY_TRANSFORM = (0, 1, 0, 0, 0, 1)
# Downsampling by this factor or more is bilinear; any other resampling is cubic.
MIN_BILINEAR_FACTOR = 1.5


class PartialReadError(CorruptInputError):
    """Part of a window is unreadable. `pixels` and `valid_mask` hold the rest."""

    def __init__(self, message: str, pixels: np.ndarray, valid_mask: np.ndarray) -> None:
        super().__init__(message)
        self.pixels = pixels
        self.valid_mask = valid_mask


class Raster(Protocol):
    """A file, or a layer that only QGIS can read."""

    name: str
    grid: Grid

    @property
    def files(self) -> Sequence[Path]: ...

    @property
    def cache_key(self) -> object:
        """With the files, identifies this raster."""

    @property
    def may_be_elevation(self) -> bool:
        """Whether the band count and the data type are those of an elevation raster."""

    def may_have_data(self, grid: Grid, window: Window) -> bool:
        """False if the window is known to be empty without a read, as between the sources of a mosaic."""

    def read(self, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB pixels, shape (3, rows, columns), and the boolean valid mask of `window`.

        `grid` is a resampling of `self.grid`. Raises `CorruptInputError` or `PartialReadError`.
        """


class RasterFile:
    """An open GDAL dataset, as a `Raster`. It is pickled as the arguments that open it."""

    def __init__(
        self,
        path: str | Path,
        bands: Sequence[int] = (),
        rendered_bands: Sequence[int] = (),
        crs: str | None = None,
        *,
        settings: LayerSettings = DEFAULT_SETTINGS,
        terrain: Terrain = UNKNOWN_TERRAIN,
        ignore_georeference: bool = False,
    ) -> None:
        """Open `path`. Raises `InputError` if it is unreadable, and `ParameterError` for invalid `bands` or `terrain`.

        `bands` is the BANDS parameter, and `rendered_bands` those of the layer's renderer.
        `crs` overrides the file's own. With `ignore_georeference`, the grid is the file's stored pixels.
        """
        self.path = path = os.fspath(path)
        self.name = Path(path).name
        self.settings = settings
        self.terrain = terrain
        self._last_window_top = 0
        # A cluster makes each `Path` absolute and portable; a connection string must stay a string.
        source = Path(path) if os.path.exists(path) else path
        self._arguments = source, bands, rendered_bands, crs
        self._options = {"settings": settings, "terrain": terrain, "ignore_georeference": ignore_georeference}
        self.cache_key = self._arguments, self._options
        self.file_dataset = open_raster_dataset(path, settings.open_options)
        # Each dataset reads from the one before it, and does not keep it alive.
        self._datasets = datasets = [self.file_dataset]
        try:
            if settings.overrides_no_data:
                datasets.append(gdal.OpenEx(build_vrt(self.file_dataset, settings)))
            if self.file_dataset.GetRasterBand(1).GetColorTable() and self.file_dataset.RasterCount == 1:
                datasets.append(gdal.Translate("", datasets[-1], format="VRT", rgbExpand="rgba"))
                bands = ()
            self.bands, self.band_reason = select_bands(datasets[-1], self.name, bands, rendered_bands)
            self.is_warped = is_raw_scene(self.file_dataset) and not ignore_georeference
            if self.is_warped:
                datasets.append(self._warp_raw_scene(datasets[-1]))
            self._dataset = dataset = datasets[-1]
            self._mask_bands = get_mask_bands(dataset, self.bands)
            self._alpha_band = get_alpha_band(dataset)
        except RuntimeError as error:
            raise self._build_read_error(error) from error
        self.may_be_elevation = (
            not bands and dataset.RasterCount == 1 and dataset.GetRasterBand(1).DataType != gdal.GDT_Byte
        )
        transform = dataset.GetGeoTransform(can_return_null=True)
        self.is_georeferenced = bool(transform) and transform != IDENTITY_TRANSFORM and not ignore_georeference
        self.grid = Grid(
            transform if self.is_georeferenced else UNGEOREFERENCED_TRANSFORM,
            dataset.RasterYSize,
            dataset.RasterXSize,
            (crs or dataset.GetProjection() or None) if self.is_georeferenced else None,
        )

    def __reduce__(self) -> tuple[partial, tuple]:
        return partial(RasterFile, **self._options), self._arguments  # type: ignore[arg-type]

    @property
    def files(self) -> list[Path]:
        """The file with its sidecar files or the tiles of a virtual mosaic, and the DEM."""
        dem_files = [self.terrain.dem] if isinstance(self.terrain.dem, Path) else []
        return [Path(name) for name in self.file_dataset.GetFileList() or ()] + dem_files

    def may_have_data(self, grid: Grid, window: Window) -> bool:
        # Other drivers may report the unreadable blocks of a truncated file as empty.
        if self.is_warped or self.file_dataset.GetDriver().ShortName != "VRT":
            return True
        left, top, width, height = self._get_source_box(grid, window)
        source_window = Window(int(top), int(left), int(top + height) + 1, int(left + width) + 1)
        source_window = source_window.intersection(self.grid.window)
        row_count, column_count = source_window.shape
        band = self.file_dataset.GetRasterBand(min(self.bands[0], self.file_dataset.RasterCount))
        try:
            flags, _ = band.GetDataCoverageStatus(
                source_window.left, source_window.top, column_count, row_count, gdal.GDAL_DATA_COVERAGE_STATUS_DATA
            )
        except RuntimeError:
            # The read will report the cause.
            return True
        return flags != gdal.GDAL_DATA_COVERAGE_STATUS_EMPTY

    def read(self, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
        if window.top != self._last_window_top:
            # Windows are read in row-major order. GDAL's block cache would retain the rows above, up to 5% of the RAM.
            self._last_window_top = window.top
            self._dataset.FlushCache()
        box = self._get_source_box(grid, window)
        row_count, column_count = window.shape
        buffer_size = {"buf_xsize": column_count, "buf_ysize": row_count}
        downsampling_factor = self.grid.column_count / grid.column_count
        resampling = gdal.GRIORA_Cubic if downsampling_factor < MIN_BILINEAR_FACTOR else gdal.GRIORA_Bilinear
        try:
            valid_mask = np.full(window.shape, not self._mask_bands)
            for mask in self._mask_bands:
                valid_mask |= mask.ReadAsArray(*box, **buffer_size) > 0
            if self._alpha_band:
                valid_mask &= self._alpha_band.ReadAsArray(*box, **buffer_size) > 0
            if not valid_mask.any():
                return np.zeros((3, row_count, column_count), np.uint8), valid_mask
            pixels = self._dataset.ReadAsArray(*box, **buffer_size, band_list=self.bands, resample_alg=resampling)
        except RuntimeError as error:
            raise self._build_read_error(error) from error
        if pixels.dtype.kind == "c":
            raise InputError(f"{self.name} has data type {pixels.dtype}, as radar does: an optical image is required.")
        return pixels, valid_mask

    def _get_source_box(self, grid: Grid, window: Window) -> tuple[float, float, float, float]:
        """Left, top, width and height of a window of `grid`, in the pixels of `self.grid`."""
        x_scale = self.grid.column_count / grid.column_count
        y_scale = self.grid.row_count / grid.row_count
        left, top = window.left * x_scale, window.top * y_scale
        row_count, column_count = window.shape
        return (
            left,
            top,
            min(column_count * x_scale, self.grid.column_count - left),
            min(row_count * y_scale, self.grid.row_count - top),
        )

    def _warp_raw_scene(self, dataset: gdal.Dataset) -> gdal.Dataset:
        check_dem_coverage(dataset, self.terrain, self.name)
        options = get_transformer_options(dataset, self.terrain)
        return gdal.Warp("", dataset, format="VRT", resampleAlg="bilinear", transformerOptions=options)

    def _build_read_error(self, error: RuntimeError) -> CorruptInputError:
        return CorruptInputError(f"{self.name} is corrupt or truncated: {str(error).splitlines()[0]}")
