"""Generates large inputs for the speed benchmark by tiling small ones."""

from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import laspy
import numpy as np
import shapely
from osgeo import gdal, gdal_array

from ..engine.core.building import Building
from ..engine.core.crs import create_spatial_reference
from ..engine.formats.geojson import write_geojson
from ..training.synthetic.writers import CRS, create_grid

TILE_SIZE_PX = 512
PIXEL_SIZE_M = 0.5
MAX_DISTINCT_TILE_COUNT = 256
# The vertices of an eight-sided footprint in metres, as complex numbers x + yj.
FOOTPRINT_VERTICES = np.array([0, 14, 14 + 6j, 10 + 6j, 10 + 10j, 4 + 10j, 4 + 8j, 8j])
BUILDING_SPACING_M = 22
POSITION_STD_M = 1
ROTATION_MEAN_RADIANS = 0.4
ROTATION_STD_RADIANS = 0.08
HEIGHT_RANGE_M = (3, 30)


def write_mosaic(image_paths: Sequence[Path], tiles_per_side: int, path: Path) -> Path:
    """Write a square GeoTIFF that cycles through `image_paths`, each of which is `TILE_SIZE_PX` square."""
    size = TILE_SIZE_PX * tiles_per_side
    creation_options = ["TILED=YES", "PHOTOMETRIC=RGB", "BIGTIFF=IF_SAFER"]
    tiles = [gdal_array.LoadFile(str(image_path))[:3] for image_path in image_paths[:MAX_DISTINCT_TILE_COUNT]]
    # GDAL closes the dataset when the function returns and drops this reference.
    dataset = gdal.GetDriverByName("GTiff").Create(str(path), size, size, 3, gdal.GDT_Byte, creation_options)
    dataset.SetGeoTransform(create_grid(size, PIXEL_SIZE_M).transform)
    dataset.SetProjection(create_spatial_reference(CRS).ExportToWkt())
    for (top, left), tile in zip(product(range(0, size, TILE_SIZE_PX), repeat=2), cycle(tiles)):
        dataset.WriteArray(tile, left, top)
    dataset.FlushCache()
    return path


def write_large_point_cloud(source_path: Path, point_count: int, path: Path) -> Path:
    """Write a grid of copies of `source_path` that has about `point_count` points in total."""
    las = laspy.read(source_path)
    copy_count = max(round(point_count / len(las)), 1)
    copies_per_side = int(np.ceil(copy_count**0.5))
    source_x = np.array(las.X)
    source_y = np.array(las.Y)
    with laspy.open(path, "w", header=las.header) as writer:
        for copy_index in range(copy_count):
            column, row = divmod(copy_index, copies_per_side)
            las.X = source_x + column * np.ptp(source_x)
            las.Y = source_y + row * np.ptp(source_y)
            writer.write_points(las.points)
        if las.evlrs:
            writer.write_evlrs(las.evlrs)
    return path


def write_building_grid(building_count: int, seed: int, path: Path) -> Path:
    """Write a jittered grid of buildings as GeoJSON. Most footprints of two seeds match each other."""
    rng = np.random.default_rng(seed)
    rotations = rng.normal(ROTATION_MEAN_RADIANS, ROTATION_STD_RADIANS, (building_count, 1))
    rows, columns = np.divmod(np.arange(building_count), int(building_count**0.5))
    jitter_x, jitter_y = rng.normal(0, POSITION_STD_M, (building_count, 2)).T
    positions = BUILDING_SPACING_M * (columns + 1j * rows) + (jitter_x + 1j * jitter_y)
    vertices = FOOTPRINT_VERTICES * np.exp(1j * rotations) + positions[:, np.newaxis]
    footprints = create_grid(0).to_map(shapely.polygons(np.stack([vertices.real, vertices.imag], axis=-1)))
    heights = rng.uniform(*HEIGHT_RANGE_M, building_count).round(1).tolist()
    write_geojson(map(Building, footprints, heights), CRS, CRS, path)
    return path
