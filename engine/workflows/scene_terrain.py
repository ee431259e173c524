"""Builds the ground surface of a 3D scene from a DTM or from the buildings' bases, and its texture from an image."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from osgeo import gdal, gdal_array
from scipy import ndimage

from ..core.crs import compute_meters_per_unit, get_horizontal_crs, is_same_crs, reproject_geometries
from ..core.grid import Bounds, Grid
from ..dsm.elevation_raster import ElevationRaster
from ..elevation.interpolation import fill_with_nearest, interpolate_voids
from ..formats.city_scene import GROUND_COLOR, TerrainMesh, parse_color
from ..formats.png import encode_image
from ..imagery.raster import Raster
from ..imagery.stretch import ContrastStretch, extract_patches
from ..runtime.errors import InputError
from ..runtime.progress import Progress

MAX_TERRAIN_SIDE_CELLS = 512
MIN_TERRAIN_CELL_SIZE_M = 2
# Phones load a texture of this size.
MAX_TEXTURE_SIDE_PX = 4096
# The level of detail that is requested from a web layer.
MIN_WEB_PIXEL_SIZE_M = 0.25
TEXTURE_TILE_SIDE_PX = 1024
JPEG_QUALITY = 85
BASE_SMOOTHING_RADIUS_M = 8
EDGE_SEGMENT_COUNT = 16


@dataclass(frozen=True)
class LocalFrame:
    """Coordinates in meters from `origin`. A point's x and y in `crs` are `(local + origin) / meters_per_unit`."""

    crs: str | None
    origin: np.ndarray
    meters_per_unit: float = 1.0

    def create_grid(self, bounds: Bounds, row_count: int, column_count: int) -> Grid:
        """Return the grid in `crs` that covers the local `bounds`."""
        left, bottom, right, top = ((np.array(bounds) + np.tile(self.origin, 2)) / self.meters_per_unit).tolist()
        transform = (left, (right - left) / column_count, 0, top, 0, (bottom - top) / row_count)
        return Grid(transform, row_count, column_count, self.crs)

    def to_local(self, points: np.ndarray, crs: str | None) -> np.ndarray:
        """Transform `points`, shape (n, 2), from `crs`."""
        if crs and self.crs and not is_same_crs(crs, self.crs) and len(points):
            # Most corners of a solid's faces share their x and y with several others.
            unique, inverse = np.unique(points[:, 0] + 1j * points[:, 1], return_inverse=True)
            reprojected = reproject_geometries(shapely.points(unique.real, unique.imag), crs, self.crs)
            points = shapely.get_coordinates(reprojected)[inverse]
        return points * self.meters_per_unit - self.origin

    def to_crs(self, bounds: Bounds, crs: str | None) -> Bounds:
        """Return the bounding box in `crs` of the local `bounds`."""
        grid = self.create_grid(bounds, 1, 1)
        return _reproject_extent(grid, crs).bounds

    def get_extent(self, grid: Grid, bounds: Bounds) -> shapely.Polygon:
        """Return the local outline of the cells of `grid` that cover `bounds`. The rest may lie outside the CRS."""
        window = grid.get_window(self.to_crs(bounds, grid.crs)).intersection(grid.window)
        if not window.size:
            return shapely.Polygon()
        extent = _reproject_extent(grid.crop(window), self.crs)
        return shapely.transform(extent, lambda points: points * self.meters_per_unit - self.origin)


# Opens an image for an extent in its own CRS and a pixel size in meters. Only a web layer uses the two.
ImageOpener = Callable[[Bounds, float], Raster]


@dataclass(frozen=True)
class ImageSource:
    crs: str | None
    open: ImageOpener


def _reproject_extent(grid: Grid, crs: str | None) -> shapely.Polygon:
    outline = grid.to_map(shapely.segmentize(grid.window.polygon, max(grid.window.shape) / EDGE_SEGMENT_COUNT))
    return reproject_geometries(outline, grid.crs, crs) if grid.crs and crs else outline


def _compute_shape(bounds: Bounds, min_cell_size: float, max_side_cells: int) -> tuple[int, int]:
    """Return the row and column counts of nearly square cells that cover `bounds`."""
    left, bottom, right, top = bounds
    sides = np.array([top - bottom, right - left])
    cell_size = max(min_cell_size, sides.max() / max_side_cells)
    row_count, column_count = np.maximum(np.rint(sides / cell_size), 1).astype(int).tolist()
    return row_count, column_count


def sample_dtm(dtm: ElevationRaster, frame: LocalFrame, bounds: Bounds) -> TerrainMesh:
    """Return the terrain in the local `bounds`, with voids filled. Raise `InputError` if `dtm` has no data there."""
    row_count, column_count = _compute_shape(bounds, MIN_TERRAIN_CELL_SIZE_M, MAX_TERRAIN_SIDE_CELLS)
    # A vertex is the center of a cell, so the grid has one more row and column, and half a cell of margin.
    grid = frame.create_grid(bounds, row_count, column_count)
    left, top = (grid.origin - grid.matrix @ (0.5, 0.5)).tolist()
    grid = Grid((left, *grid.transform[1:3], top, *grid.transform[4:]), row_count + 1, column_count + 1, grid.crs)
    elevations = dtm.interpolate_elevations(grid, grid.window, (bounds[2] - bounds[0]) / column_count)
    valid_mask = np.isfinite(elevations)
    if not valid_mask.any():
        raise InputError(f"DTM={dtm.name} has no data under the buildings: check that they overlap, and their CRSs.")
    return TerrainMesh(bounds, fill_with_nearest(elevations, valid_mask).astype(float))


def interpolate_bases(base_points: np.ndarray, bounds: Bounds) -> TerrainMesh:
    """Return a smooth surface near `base_points` (n, 3), which lie within `bounds`."""
    if np.ptp(base_points[:, 2]) == 0:
        return TerrainMesh(bounds, np.full((2, 2), base_points[0, 2]))
    left, bottom, right, top = bounds
    row_count, column_count = _compute_shape(bounds, MIN_TERRAIN_CELL_SIZE_M, MAX_TERRAIN_SIDE_CELLS)
    rows = np.rint((top - base_points[:, 1]) / (top - bottom) * row_count).astype(int)
    columns = np.rint((base_points[:, 0] - left) / (right - left) * column_count).astype(int)
    elevations = np.full((row_count + 1, column_count + 1), np.inf, np.float32)
    np.minimum.at(elevations, (rows, columns), base_points[:, 2])
    elevations = interpolate_voids(elevations, np.isfinite(elevations))
    radius_cells = BASE_SMOOTHING_RADIUS_M * column_count / (right - left)
    return TerrainMesh(bounds, ndimage.gaussian_filter(elevations, radius_cells, mode="nearest").astype(float))


def open_image(source: ImageSource, frame: LocalFrame, bounds: Bounds) -> Raster:
    left, bottom, right, top = bounds
    pixel_size = max(MIN_WEB_PIXEL_SIZE_M, max(right - left, top - bottom) / MAX_TEXTURE_SIDE_PX)
    return source.open(frame.to_crs(bounds, source.crs), pixel_size)


def render_texture(image: Raster, image_grid: Grid, frame: LocalFrame, bounds: Bounds, progress: Progress) -> bytes:
    """Return a JPEG of the local `bounds`. Raise `InputError` if `image`, on `image_grid`, has no data there."""
    extent = frame.to_crs(bounds, image_grid.crs)
    pixel_size = frame.meters_per_unit * np.linalg.norm(image_grid.matrix, axis=0).min()
    if image_grid.crs:
        center = np.reshape(extent, (2, 2)).mean(axis=0)
        pixel_size = compute_meters_per_unit(image_grid.crs, center, axes=image_grid.matrix).min()
    target_grid = frame.create_grid(bounds, *_compute_shape(bounds, pixel_size, MAX_TEXTURE_SIDE_PX))
    # The image is downsampled as it is read, which limits the memory and uses its overviews.
    scale = min(pixel_size / (target_grid.transform[1] * frame.meters_per_unit), 1)
    shape = [max(round(count * scale), 1) for count in image_grid.window.shape]
    source_grid = image_grid.resample(*shape)
    window = source_grid.get_window(extent).intersection(source_grid.window)
    pixels = None
    valid_mask = np.zeros(window.shape, bool)
    for tile in progress.track(window.split_into_tiles(TEXTURE_TILE_SIDE_PX) if window.size else []):
        rows, columns = tile.to_slices(window)
        tile_pixels, valid_mask[rows, columns] = image.read(image.grid.resample(*shape), tile)
        if valid_mask[rows, columns].any():
            if pixels is None:
                pixels = np.zeros((3, *window.shape), tile_pixels.dtype)
            pixels[:, rows, columns] = tile_pixels
    if pixels is None:
        raise InputError(
            f"IMAGE={image.name} has no data under the buildings: check that they overlap, and their CRSs."
        )
    if pixels.dtype != np.uint8:
        pixels = _stretch_to_bytes(pixels, valid_mask, image.name)
    ground_color = parse_color(GROUND_COLOR)
    pixels[:, ~valid_mask] = ground_color[:, None]
    texture = np.tile(ground_color[:, None, None], (1, *target_grid.window.shape))
    _warp_pixels(pixels, source_grid.crop(window), texture, target_grid)
    return encode_image(texture, "JPEG", [f"QUALITY={JPEG_QUALITY}"])


def _stretch_to_bytes(pixels: np.ndarray, valid_mask: np.ndarray, name: str) -> np.ndarray:
    valid_mask &= np.isfinite(pixels).all(axis=0)
    patches = extract_patches(pixels, valid_mask)
    if not patches.size:
        raise InputError(f"IMAGE={name} has too few pixels under the buildings for a contrast stretch.")
    return np.rint(255 * ContrastStretch.fit(patches).apply(pixels, valid_mask)).astype(np.uint8)


def _warp_pixels(source: np.ndarray, source_grid: Grid, target: np.ndarray, target_grid: Grid) -> None:
    """Overwrite the part of `target` that `source` covers. Both have shape (bands, rows, columns)."""
    datasets = [gdal_array.OpenArray(pixels) for pixels in (target, source)]
    for dataset, grid in zip(datasets, (target_grid, source_grid), strict=True):
        dataset.SetGeoTransform(grid.transform)
        if source_grid.crs and target_grid.crs:
            dataset.SetProjection(get_horizontal_crs(grid.crs or "").ExportToWkt())
    gdal.Warp(*datasets, resampleAlg="bilinear")
    datasets[0].FlushCache()
