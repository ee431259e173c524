"""Georeferencing of raw scenes, which have RPCs or ground control points instead of a geotransform."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from osgeo import gdal

from ..runtime.errors import ParameterError

METERS_PER_DEGREE = 111_320
DEM_CHECK_POINTS_PER_SIDE = 17


@dataclass(frozen=True)
class Terrain:
    """The ground under a scene with RPCs, in meters above the ellipsoid. `elevation_m` also fills gaps in `dem`."""

    elevation_m: float | None = None
    # A file, or any other dataset name that GDAL can open.
    dem: Path | str | None = None


def is_raw_scene(dataset: gdal.Dataset) -> bool:
    return not dataset.GetGeoTransform(can_return_null=True) and bool(
        dataset.GetGCPCount() or dataset.GetMetadata("RPC")
    )


def get_rpc_height_range(dataset: gdal.Dataset) -> tuple[float, float] | None:
    """The RPCs' minimum and maximum height in meters; None if RPCs do not georeference `dataset`."""
    rpc = dataset.GetMetadata("RPC")
    # GDAL prefers ground control points to RPCs.
    if not is_raw_scene(dataset) or dataset.GetGCPCount():
        return None
    offset, scale = (float(rpc.get(key, "0").split()[0]) for key in ("HEIGHT_OFF", "HEIGHT_SCALE"))
    return offset - abs(scale), offset + abs(scale)


def get_transformer_options(dataset: gdal.Dataset, terrain: Terrain) -> list[str]:
    """Return the options of `gdal.Transformer` that apply `terrain`; none unless RPCs georeference `dataset`."""
    height_range = get_rpc_height_range(dataset)
    if not height_range:
        return []
    if terrain.dem:
        fallback = [] if terrain.elevation_m is None else [f"RPC_DEM_MISSING_VALUE={terrain.elevation_m}"]
        return [f"RPC_DEM={terrain.dem}", *fallback]
    # GDAL's own default is sea level, which is a worse estimate than the RPCs' mean height.
    elevation_m = sum(height_range) / 2 if terrain.elevation_m is None else terrain.elevation_m
    return [f"RPC_HEIGHT={elevation_m}"]


def check_dem_coverage(dataset: gdal.Dataset, terrain: Terrain, name: str) -> None:
    """Raise `ParameterError` if the DEM has gaps under the scene: GDAL would silently omit those pixels."""
    if not terrain.dem or not get_rpc_height_range(dataset):
        return
    fractions = np.linspace(0, 1, DEM_CHECK_POINTS_PER_SIDE).tolist()
    points = [(x * dataset.RasterXSize, y * dataset.RasterYSize) for y in fractions for x in fractions]
    transformer = gdal.Transformer(dataset, None, get_transformer_options(dataset, terrain))
    _, succeeded = transformer.TransformPoints(False, points)
    if not all(succeeded):
        raise ParameterError(f"DEM does not cover all of {name}: use a larger one, or set GROUND_ELEVATION for gaps.")


def compute_max_rpc_shift(dataset: gdal.Dataset, height_range: tuple[float, float]) -> float:
    """Meters by which the scene's center moves between the middle and either end of `height_range`."""
    center = dataset.RasterXSize / 2, dataset.RasterYSize / 2
    (low_longitude, low_latitude, _), (high_longitude, high_latitude, _) = (
        gdal.Transformer(dataset, None, [f"RPC_HEIGHT={height}"]).TransformPoint(False, *center)[1]
        for height in height_range
    )
    east_shift = (high_longitude - low_longitude) * np.cos(np.radians(low_latitude))
    north_shift = high_latitude - low_latitude
    return float(np.hypot(east_shift, north_shift) * METERS_PER_DEGREE / 2)
