"""The LiDAR network's input channels. They hold only geometry: intensity and color vary between point clouds."""

import numpy as np

from ..elevation.ground_filter import GroundSurface, find_ground
from ..elevation.interpolation import (
    OUT_OF_RANGE_DISTANCE,
    compute_neighbor_mean,
    find_nearest_valid,
    upsample_bilinear,
)
from .binning import CellStatistics
from .points import HAS_LATER_RETURN

# Channel indices. The height is above the ground, and the roughness is the difference from the neighbors' mean.
MAX_Z_HEIGHT_CHANNEL = 0
MIN_Z_HEIGHT_CHANNEL = 1
MAX_Z_ROUGHNESS_CHANNEL = 2
MIN_Z_ROUGHNESS_CHANNEL = 3
LATER_RETURN_CHANNEL = 4
POINT_DISTANCE_CHANNEL = 5
CHANNEL_COUNT = 6
# The lengths that are encoded as 0.5.
HEIGHT_SCALE_M = 6.0
ROUGHNESS_SCALE_M = 0.3
# In the roughness channel's encoding.
MAX_SMOOTH_ROUGHNESS = 0.4
FULL_EXTENT = np.s_[:, :]


def compute_ground_elevation(statistics: CellStatistics) -> np.ndarray:
    """Return the ground elevation in meters on the fine cells of `statistics`."""
    return upsample_ground(find_ground(statistics.coarse_min_z, statistics.classified_ground_z))


def upsample_ground(surface: GroundSurface) -> np.ndarray:
    """Return the elevation of `surface` on fine cells."""
    return upsample_bilinear(upsample_bilinear(surface.elevation))


def find_smooth_cells(channels: np.ndarray) -> np.ndarray:
    """Return the mask of cells that have only last returns and are coplanar with their neighbors, as roofs are."""
    return (np.abs(channels[MAX_Z_ROUGHNESS_CHANNEL]) < MAX_SMOOTH_ROUGHNESS) & (channels[LATER_RETURN_CHANNEL] == 0)


def _apply_softsign(lengths_m: np.ndarray, scale_m: float, *, out: np.ndarray) -> None:
    """Write `x / (|x| + scale_m)` to `out`. It lies in (-1, 1), with the highest resolution near zero."""
    np.abs(lengths_m, out=out)
    out += scale_m
    np.divide(lengths_m, out, out=out)


def compute_channels(
    statistics: CellStatistics, ground: np.ndarray, slices: tuple[slice, slice] = FULL_EXTENT
) -> np.ndarray:
    """Return the network input for the crop `slices` of `statistics`: (`CHANNEL_COUNT`, rows, columns) float32.

    `ground` is that crop's ground elevation in meters. An empty cell takes the values of the nearest cell with points,
    or the ground elevation if none is in range.
    """
    nearest_indices, squared_distances = find_nearest_valid(np.isfinite(statistics.max_z[slices]))
    void_indices = np.flatnonzero(squared_distances == OUT_OF_RANGE_DISTANCE)
    channels = np.empty((CHANNEL_COUNT, *ground.shape), np.float32)
    for raster, height_channel, roughness_channel in (
        (statistics.max_z, MAX_Z_HEIGHT_CHANNEL, MAX_Z_ROUGHNESS_CHANNEL),
        (statistics.min_z, MIN_Z_HEIGHT_CHANNEL, MIN_Z_ROUGHNESS_CHANNEL),
    ):
        elevation = np.ascontiguousarray(raster[slices]).take(nearest_indices)
        elevation.put(void_indices, ground.take(void_indices))
        _apply_softsign(elevation - ground, HEIGHT_SCALE_M, out=channels[height_channel])
        roughness = elevation - compute_neighbor_mean(elevation)
        _apply_softsign(roughness, ROUGHNESS_SCALE_M, out=channels[roughness_channel])
    channels[LATER_RETURN_CHANNEL] = (statistics.flags[slices] & HAS_LATER_RETURN).take(nearest_indices)
    channels[POINT_DISTANCE_CHANNEL] = np.sqrt(squared_distances * np.float32(1 / OUT_OF_RANGE_DISTANCE))
    return channels
