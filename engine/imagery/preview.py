"""Renders an image that LabelMe cannot open as a PNG that it can."""

import os

import numpy as np
from osgeo import gdal

from ..formats.png import encode_png
from ..runtime.progress import Progress
from .bands import RGB_TAGS, list_bands
from .orientation import Orientation
from .raster import RasterFile
from .scene import ImageScene

TILE_SIDE_CELLS = 1024
# Qt 6 refuses to decode an image of over 256 MiB, at four bytes per pixel.
MAX_PREVIEW_PIXELS = 2**26
LABELME_DRIVERS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "GTiff")
LABELME_TIFF_COMPRESSIONS = (None, "LZW", "DEFLATE", "PACKBITS", "JPEG", "YCbCr JPEG")
LABELME_BAND_TAGS = ((gdal.GCI_GrayIndex,), (gdal.GCI_PaletteIndex,), RGB_TAGS, (*RGB_TAGS, gdal.GCI_AlphaBand))


def can_labelme_open(raster: RasterFile) -> bool:
    """LabelMe reads with Pillow, which handles plain 8-bit gray, palette, RGB and RGBA files."""
    dataset = raster.file_dataset
    driver = dataset.GetDriver().ShortName
    bands = list_bands(dataset)
    compression = dataset.GetMetadataItem("COMPRESSION", "IMAGE_STRUCTURE")
    return (
        driver in LABELME_DRIVERS
        and (driver != "GTiff" or compression in LABELME_TIFF_COMPRESSIONS)
        and bands[0].DataType == gdal.GDT_Byte
        and tuple(band.GetColorInterpretation() for band in bands) in LABELME_BAND_TAGS
        and os.path.isfile(raster.path)
        and not raster.settings.open_options
    )


def render_preview(raster: RasterFile, orientation: Orientation, progress: Progress) -> bytes:
    """Return a stretched 8-bit RGB PNG of `raster` at full resolution. `raster` must ignore its georeference.

    Raises `CorruptInputError` if any block is unreadable.
    """
    scene = ImageScene(raster, cell_size=1, pixel_size=1)
    # An elevation raster is a valid backdrop for labels.
    raster.may_be_elevation = False
    image = np.zeros((3, *scene.grid.window.shape), np.uint8)
    if stretch := scene.fit_stretch(scene.grid.window, progress.subrange(0, 0)):
        for tile in progress.track(scene.grid.window.split_into_tiles(TILE_SIDE_CELLS)):
            rows, columns = tile.to_slices(scene.grid.window)
            image[:, rows, columns] = np.rint(255 * stretch.apply(*scene.read(tile)))
    return encode_png(orientation.orient_pixels(image))
