"""Reads a DSM or DTM in meters, and detects the voids that it does not declare."""

from pathlib import Path

import numpy as np
from osgeo import gdal
from scipy import ndimage

from ..core.crs import compute_meters_per_unit, get_horizontal_crs, get_vertical_unit
from ..core.gdal_io import open_raster_dataset
from ..core.grid import Grid, Window
from ..core.morphology import dilate
from ..runtime.errors import InputError
from ..runtime.units import get_meters_per_unit

# The search radius for filling voids in a DTM. Some, such as the Dutch AHN, have one under every building.
FILL_RADIUS_CELLS = 200
# Added to the radius over which bilinear resampling blends a fill value into valid cells.
BLEND_MARGIN_CELLS = 2
MAX_ELEVATION_M = 9000
# Fill values that files use without declaring them. These are also possible elevations, so a region of one is a void
# only if the median step at its border exceeds `MIN_VOID_STEP_M` and one quantization step.
AMBIGUOUS_FILL_VALUES = (0, -1, -99, -100, -999, -1000)
MIN_VOID_STEP_M = 0.5
UNDECLARED_FILL_VALUES = (-9999, 9999, -32767, -32768, 32767, 65535)


class ElevationRaster:
    """The first band of a DSM or DTM, read in meters on any grid."""

    @classmethod
    def open(cls, path: str, crs: str | None, unit: float | None) -> "ElevationRaster":
        """`crs` and `unit`, in meters per stored unit, override the file's. Raise `InputError` if no unit is known."""
        return cls(Path(path).name, open_raster_dataset(path), crs=crs, unit=unit)

    def __init__(self, name: str, dataset: gdal.Dataset, *, crs: str | None, unit: float | None) -> None:
        self.name = name
        self.dataset = dataset
        self.crs = crs or self.dataset.GetProjection() or None
        band = self.dataset.GetRasterBand(1)
        declared_unit = (
            unit or get_meters_per_unit(band.GetUnitType()) or get_vertical_unit(self.dataset.GetProjection())
        )
        if not declared_unit and not self.crs:
            raise InputError(f"{self.name} has no CRS and no vertical unit: set UNIT to metres or feet.")
        self.is_unit_assumed = not declared_unit
        self.unit = declared_unit or get_horizontal_crs(self.crs or "").GetLinearUnits()
        self.scale = (band.GetScale() or 1) * self.unit
        self.offset = (band.GetOffset() or 0) * self.unit

    @property
    def grid(self) -> Grid:
        return Grid(self.dataset.GetGeoTransform(), self.dataset.RasterYSize, self.dataset.RasterXSize, self.crs)

    def measure_cell_size(self) -> float:
        """Return the longer side of a cell in meters."""
        grid = self.grid
        center = grid.origin + grid.matrix @ (grid.column_count / 2, grid.row_count / 2)
        if not self.crs:
            return float(np.linalg.norm(self.unit * grid.matrix, axis=0).max())
        return float(compute_meters_per_unit(self.crs, center, axes=grid.matrix).max())

    def read_surface(self, grid: Grid, window: Window, ground: np.ndarray) -> np.ndarray:
        """Return the nearest cell's elevation in meters on a window of `grid`, NaN in voids.

        An ambiguous fill value is a void only where it lies below `ground`: in a normalized DSM, 0 is the ground.
        """
        values = self._warp(grid, window, "near").ReadAsArray()
        elevations = np.where(self._find_invalid_values(values), np.nan, values) * self.scale + self.offset
        is_void = np.isin(values, AMBIGUOUS_FILL_VALUES) & (elevations < ground - MIN_VOID_STEP_M)
        return np.where(is_void, np.nan, elevations)

    def interpolate_elevations(self, grid: Grid, window: Window, cell_size: float) -> np.ndarray:
        """Return bilinear elevations in meters, with voids filled. `cell_size` is that of `grid`, in meters."""
        is_void = self._find_undeclared_voids(self._warp(grid, window, "near").ReadAsArray())
        dataset = self._warp(grid, window, "bilinear")
        band = dataset.GetRasterBand(1)
        # Resampling has blended the fill value into the cells around a void.
        blend_radius = int(self.measure_cell_size() / cell_size / 2) + BLEND_MARGIN_CELLS
        values = np.where(dilate(is_void, blend_radius), np.nan, band.ReadAsArray())
        if np.isnan(values).any():
            band.WriteArray(values)
            gdal.FillNodata(band, None, FILL_RADIUS_CELLS, 0, ["TEMP_FILE_DRIVER=MEM"])
            values = band.ReadAsArray()
        return values * self.scale + self.offset

    def _find_invalid_values(self, values: np.ndarray) -> np.ndarray:
        max_value = (MAX_ELEVATION_M + abs(self.offset)) / abs(self.scale)
        return np.isin(values, UNDECLARED_FILL_VALUES) | (np.abs(values) > max_value)

    def _find_undeclared_voids(self, values: np.ndarray) -> np.ndarray:
        is_void = self._find_invalid_values(values)
        is_valid = np.isfinite(values) & ~is_void
        for fill_value in AMBIGUOUS_FILL_VALUES:
            is_fill = values == fill_value
            if not is_fill.any():
                continue
            is_quantized = (values[is_valid] % 1 == 0).all()
            min_step = max(MIN_VOID_STEP_M / abs(self.scale), 1.0 if is_quantized else 0.0)
            steps = dilate(np.where(is_valid, np.abs(values - fill_value), 0), 1)
            labels, region_count = ndimage.label(is_fill)
            border_sizes, steep_sizes = (
                np.bincount(labels[is_fill & (steps > threshold)], minlength=region_count + 1)
                for threshold in (0, min_step)
            )
            is_mostly_steep = 2 * steep_sizes > border_sizes
            is_void |= is_mostly_steep[labels]
        return is_void

    def _warp(self, grid: Grid, window: Window, resampling: str) -> gdal.Dataset:
        row_count, column_count = window.shape
        target = gdal.GetDriverByName("MEM").Create("", column_count, row_count, 1, gdal.GDT_Float32)
        target.SetGeoTransform(grid.crop(window).transform)
        band = target.GetRasterBand(1)
        band.SetNoDataValue(np.nan)
        band.Fill(np.nan)
        crs_options = (
            {"srcSRS": get_horizontal_crs(self.crs), "dstSRS": get_horizontal_crs(grid.crs)}
            if self.crs and grid.crs
            else {}
        )
        try:
            gdal.Warp(
                target, self.dataset, options=gdal.WarpOptions(["-novshift"], resampleAlg=resampling, **crs_options)
            )
        except RuntimeError as error:
            raise InputError(f"{self.name} cannot be read: {str(error).splitlines()[0]}") from error
        return target
