"""Draws polygon boundaries on an image, and encodes images as PNG."""

import uuid
from collections.abc import Sequence

import numpy as np
import shapely
from osgeo import gdal, gdal_array

from ..core.grid import Window
from ..core.rasterization import rasterize_polygons

Color = tuple[int, int, int]
BLUE = (0, 200, 255)
YELLOW = (255, 230, 0)


def draw_outlines(image: np.ndarray, layers: Sequence[tuple[np.ndarray, Color]]) -> np.ndarray:
    """Return a copy of `image`, uint8 (3, row, column), with the boundaries of each layer's polygons (in pixels)."""
    image = image.copy()
    window = Window(0, 0, *image.shape[1:])
    for polygons, color in layers:
        boundary_mask = rasterize_polygons(shapely.boundary(polygons), window) > 0
        image[:, boundary_mask] = np.array(color)[:, np.newaxis]
    return image


def encode_png(image: np.ndarray) -> bytes:
    return encode_image(image, "PNG")


def encode_image(image: np.ndarray, driver: str, options: Sequence[str] = ()) -> bytes:
    """Encode a uint8 array of shape (band, row, column) with a GDAL driver and its creation options."""
    memory_path = f"/vsimem/{uuid.uuid4().hex}.{driver.lower()}"
    dataset = gdal_array.OpenArray(np.ascontiguousarray(image))
    gdal.GetDriverByName(driver).CreateCopy(memory_path, dataset, options=list(options))
    file = gdal.VSIFOpenL(memory_path, "rb")
    try:
        return bytes(gdal.VSIFReadL(1, gdal.VSIStatL(memory_path).size, file))
    finally:
        gdal.VSIFCloseL(file)
        gdal.Unlink(memory_path)
