"""Draws the demo's image: buildings colored by height, over an image or a plain background."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from osgeo import ogr

from ..engine.core.grid import Grid
from ..engine.core.rasterization import rasterize_polygons
from ..engine.formats.png import draw_outlines
from ..engine.imagery.raster import RasterFile
from ..engine.imagery.stretch import ContrastStretch, extract_patches
from ..engine.runtime.schema import HEIGHT_COLORS

MAX_IMAGE_SIZE_PX = 1600
BACKGROUND_GRAY = 238
OUTLINE_COLOR = (51, 48, 46)
OVERLAY_OPACITY = 0.6
PANEL_GAP_PX = 8


def _read_buildings(layer_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the footprints and their heights, with 0 for a missing height."""
    dataset = ogr.Open(str(layer_path))
    wkb_geometries = []
    heights = []
    for feature in dataset.GetLayer(0):
        wkb_geometries.append(bytes(feature.GetGeometryRef().ExportToWkb()))
        heights.append(feature["height"] or 0)
    return shapely.from_wkb(np.array(wkb_geometries, object)), np.array(heights)


def count_buildings(layer_path: Path) -> int:
    return len(_read_buildings(layer_path)[0])


def _create_bounding_grid(footprints: np.ndarray) -> Grid:
    left, bottom, right, top = shapely.total_bounds(footprints) if len(footprints) else (0, 0, 1, 1)
    cell_size = max(right - left, top - bottom) / MAX_IMAGE_SIZE_PX
    row_count = int((top - bottom) / cell_size) + 1
    column_count = int((right - left) / cell_size) + 1
    return Grid((left, cell_size, 0, top, 0, -cell_size), row_count, column_count, None)


def _draw_background(image_path: Path | None, grid: Grid) -> np.ndarray:
    if image_path:
        pixels, valid_mask = RasterFile(image_path).read(grid, grid.window)
        patches = extract_patches(pixels, valid_mask)
        if patches.size:
            return 255 * ContrastStretch.fit(patches).apply(pixels, valid_mask)
    return np.full((3, grid.row_count, grid.column_count), BACKGROUND_GRAY, np.float32)


def draw_buildings(
    layer_path: Path, background_path: Path | None = None, extent_path: Path | None = None
) -> np.ndarray:
    """A uint8 (3, rows, columns) image. Its extent is that of the raster `extent_path`, or else of the buildings."""
    footprints, heights = _read_buildings(layer_path)
    grid = RasterFile(extent_path).grid if extent_path else _create_bounding_grid(footprints)
    downscale = max(max(grid.row_count, grid.column_count) / MAX_IMAGE_SIZE_PX, 1)
    grid = grid.resample(max(int(grid.row_count / downscale), 1), max(int(grid.column_count / downscale), 1))
    image = _draw_background(background_path, grid)
    footprints = grid.to_cells(footprints)
    palette = np.array([list(bytes.fromhex(color.removeprefix("#"))) for color in HEIGHT_COLORS.values()])
    building_colors = palette[np.searchsorted(list(HEIGHT_COLORS), heights)]
    labels = rasterize_polygons(footprints, grid.window)
    is_building = labels > 0
    fill_colors = building_colors[labels[is_building] - 1].T
    opacity = OVERLAY_OPACITY if background_path else 1
    image[:, is_building] += (fill_colors - image[:, is_building]) * opacity
    return draw_outlines(image.astype(np.uint8), [(footprints, OUTLINE_COLOR)])


def concatenate_panels(panels: Sequence[np.ndarray]) -> np.ndarray:
    """Join images of equal height from left to right, with white gaps."""
    padded = [np.pad(panel, [(0, 0), (0, 0), (0, PANEL_GAP_PX)], constant_values=255) for panel in panels]
    return np.concatenate(padded, axis=2)[..., :-PANEL_GAP_PX]
