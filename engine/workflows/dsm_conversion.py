"""Presents a surface model as a point cloud, so that the ground filter and the LiDAR extractor apply to it."""

import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np

from ..core.grid import Bounds, Window
from ..core.onnx_model import OnnxModel
from ..dsm.elevation_raster import AMBIGUOUS_FILL_VALUES, ElevationRaster
from ..dsm.height_source import TILE_SIZE_CELLS
from ..lidar.dataset import EXTENT_MARGIN_M, PointCloudDataset, PointCloudOptions
from ..lidar.detector import LidarDetector
from ..runtime.dependencies import require_module
from ..runtime.errors import InputError
from ..runtime.progress import Progress

# A finer DSM is sampled with a stride.
MIN_DSM_SPACING_M = 0.2
# The LiDAR extractor needs about a point per 4 m2.
MAX_CELL_SIZE_M = 2.0
# The resolution of the stored coordinates.
XY_STEPS_PER_CELL = 500
Z_STEP_M = 0.001
# An ambiguous fill value this far below all other cells of its tile is a void. In a normalized DSM, 0 is the ground.
MIN_VOID_DEPTH_M = 30


def compute_stride(surface: ElevationRaster) -> int:
    return max(round(MIN_DSM_SPACING_M / surface.measure_cell_size()), 1)


def open_dsm_detector(surface: ElevationRaster, bounds: Bounds | None, progress: Progress) -> LidarDetector:
    """Return a detector and height source for `surface` that needs no DTM. See `_convert_to_point_cloud`."""
    point_cloud = _convert_to_point_cloud(surface, bounds, progress.subrange(0, 0.5))
    return LidarDetector.open(point_cloud, OnnxModel("lidar"), progress=progress.subrange(0.5, 1))


def _convert_to_point_cloud(surface: ElevationRaster, bounds: Bounds | None, progress: Progress) -> PointCloudDataset:
    """Return a temporary point cloud of the cell centers in and around `bounds`, or of all of them.

    Raise `InputError` if the cells exceed `MAX_CELL_SIZE_M`, or none is valid.
    """
    cell_size = surface.measure_cell_size()
    if round(cell_size, 1) > MAX_CELL_SIZE_M:
        raise InputError(
            f"DSM {surface.name} has {cell_size:.3g} m cells, too coarse to find the ground or the buildings "
            f"(the limit is {MAX_CELL_SIZE_M:g} m): set DTM and INPUT."
        )
    window = surface.grid.window
    if bounds:
        window = surface.grid.get_window(bounds).buffer(round(EXTENT_MARGIN_M / cell_size)).intersection(window)
    directory = tempfile.mkdtemp()
    try:
        path = Path(directory, "surface.las")
        if not window.size or not _write_cell_centers(surface, window, path, progress):
            raise InputError(f"DSM {surface.name} has no valid cells{' around the footprints' if bounds else ''}.")
        point_cloud = PointCloudDataset.open(path, PointCloudOptions(crs=surface.crs, unit=surface.unit))
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    point_cloud.name = surface.name
    weakref.finalize(point_cloud, shutil.rmtree, directory, ignore_errors=True)
    return point_cloud


def _write_cell_centers(surface: ElevationRaster, window: Window, path: Path, progress: Progress) -> int:
    """Write a LAS file with Z in the raster's unit, and return its point count."""
    laspy = require_module("laspy")
    grid = surface.grid
    stride = compute_stride(surface)
    header = laspy.LasHeader(point_format=0, version="1.4")
    header.scales = [*[np.abs(grid.matrix).max() / XY_STEPS_PER_CELL] * 2, Z_STEP_M / surface.unit]
    header.offsets = [*grid.crop(window).origin, 0]
    point_count = 0
    with laspy.open(path, "w", header=header) as writer:
        for tile in progress.track(window.split_into_tiles(TILE_SIZE_CELLS)):
            elevations = _read_elevations(surface, tile)[::stride, ::stride]
            rows, columns = np.nonzero(np.isfinite(elevations))
            if not len(rows):
                continue
            cells = np.column_stack([tile.left + stride * columns, tile.top + stride * rows]) + 0.5
            record = laspy.ScaleAwarePointRecord.zeros(len(rows), header=header)
            record.x, record.y = (cells @ grid.matrix.T + grid.origin).T
            record.z = elevations[rows, columns] / surface.unit
            writer.write_points(record)
            point_count += len(rows)
    return point_count


def _read_elevations(surface: ElevationRaster, tile: Window) -> np.ndarray:
    elevations = surface.read_surface(surface.grid, tile, np.full(tile.shape, -np.inf))
    fill_values = np.array(AMBIGUOUS_FILL_VALUES, elevations.dtype) * surface.scale + surface.offset
    is_fill = np.isin(elevations, fill_values)
    min_elevation = elevations.min(initial=np.inf, where=np.isfinite(elevations) & ~is_fill)
    return np.where(is_fill & (elevations < min_elevation - MIN_VOID_DEPTH_M), np.nan, elevations)
