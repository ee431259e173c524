"""Writes synthetic images as GeoTIFF, and scans as LAS or LAZ."""

from pathlib import Path

import numpy as np
from osgeo import gdal, gdal_array

from ...engine.core.crs import create_spatial_reference
from ...engine.core.grid import Grid
from ...engine.runtime.dependencies import require_module
from .lidar_scan import UNCLASSIFIED, SimulatedPoints

CRS = "EPSG:32631"
# The top left corner of every synthetic scene. It lies in the North Sea, so that no scene is mistaken for real data.
WEST = 500_000.0
NORTH = 6_000_000.0


def create_grid(size_cells: int, cell_size: float = 1.0) -> Grid:
    return Grid((WEST, cell_size, 0, NORTH, 0, -cell_size), size_cells, size_cells, CRS)


def write_image(image: np.ndarray, cell_size: float, path: Path) -> None:
    """`image` is (band, row, column) in 0..1."""
    dataset = gdal_array.OpenArray(np.ascontiguousarray(np.rint(image * 255), np.uint8))
    dataset.SetGeoTransform(create_grid(image.shape[1], cell_size).transform)
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    gdal.GetDriverByName("GTiff").CreateCopy(str(path), dataset, options=["PHOTOMETRIC=RGB", "TILED=YES"])


def write_point_cloud(points: SimulatedPoints, path: Path, classified: bool = False) -> None:
    laspy = require_module("laspy")
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales = (0.01, 0.01, 0.01)
    header.offsets = (WEST, NORTH, 0)
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(create_spatial_reference(CRS).ExportToWkt()))
    header.global_encoding.wkt = True
    las = laspy.LasData(header)
    las.x = WEST + points.x
    las.y = NORTH - points.y
    las.z = points.z
    las.return_number = np.ones(len(points.x), np.uint8)
    las.number_of_returns = 1 + points.has_later_return.astype(np.uint8)
    las.classification = points.classes if classified else np.full(len(points.x), UNCLASSIFIED, np.uint8)
    las.write(path)
