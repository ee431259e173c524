"""Selects the red, green and blue bands of a file, and the bands that mask it."""

import re
from collections.abc import Sequence

import numpy as np
from osgeo import gdal

from ..runtime.errors import ParameterError
from .band_order import is_red_first

RGB_TAGS = (gdal.GCI_RedBand, gdal.GCI_GreenBand, gdal.GCI_BlueBand)
RGB_NAMES = ("red", "green", "blue")
WORLDVIEW_RGB = (5, 3, 2)
RGB_WAVELENGTHS_NM = (655, 550, 480)
MAX_WAVELENGTH_ERROR_NM = 45
# Optical wavelengths in micrometers are under this value, and those in nanometers are over it.
MAX_WAVELENGTH_UM = 100
NANOMETERS_PER_MICROMETER = 1000
ALPHA_SAMPLE_ROW_COUNT = 3
# In a true alpha band, more than this fraction of the non-zero pixels has the maximum value.
MIN_OPAQUE_FRACTION = 0.5
WAVELENGTH_KEY = re.compile(r"(cent(er|re|ral)[_ ])?wavelength(_[nu]m)?", re.IGNORECASE)
NUMBER = re.compile(r"\d*\.?\d+")
NUMBER_WITH_LENGTH_UNIT = re.compile(r"\d*\.?\d+(?= ?(nm|[uµ]m|nanomet|micromet))", re.IGNORECASE)


def list_bands(dataset: gdal.Dataset) -> list[gdal.Band]:
    return [dataset.GetRasterBand(number) for number in range(1, dataset.RasterCount + 1)]


def _get_color_tags(dataset: gdal.Dataset) -> list[int]:
    return [band.GetColorInterpretation() for band in list_bands(dataset)]


def expand_bands(requested: Sequence[int], band_count: int, name: str) -> tuple[int, ...]:
    """Return three band numbers for the BANDS parameter. Raises `ParameterError` if the image lacks any of them."""
    if len(requested) not in (1, 3) or not all(1 <= band <= band_count for band in requested):
        raise ParameterError(
            f"BANDS is {','.join(map(str, requested))}, and {name} has {band_count} bands: "
            "choose three of them (red, green, blue) or one (greyscale)."
        )
    return tuple(requested) if len(requested) == 3 else tuple(requested) * 3


def select_bands(
    dataset: gdal.Dataset, name: str, requested: Sequence[int], rendered: Sequence[int]
) -> tuple[tuple[int, ...], str]:
    """Return three band numbers and the reason for the log. `rendered` has the bands of the layer's renderer."""
    band_count = dataset.RasterCount
    if requested:
        return expand_bands(requested, band_count, name), "as asked"
    if band_count < 3:
        return (1, 1, 1), "the image is greyscale"
    # Wavelengths come first: GDAL tags the first three bands of a byte GeoTIFF as RGB by default.
    if by_wavelength := _select_by_wavelength(dataset):
        return by_wavelength, "from their wavelengths"
    tags = _get_color_tags(dataset)
    if set(RGB_TAGS) <= set(tags):
        return tuple(tags.index(tag) + 1 for tag in RGB_TAGS), "from the file's colour tags"
    names = [band.GetDescription().lower() for band in list_bands(dataset)]
    if set(RGB_NAMES) <= set(names):
        return tuple(names.index(color) + 1 for color in RGB_NAMES), "from their names"
    # QGIS renders bands 1, 2, 3 of any untagged file, so only another order is the user's choice.
    if len(rendered) == 3 and tuple(rendered) != (1, 2, 3):
        return tuple(rendered), "from the layer's renderer"
    if band_count == 8:
        return WORLDVIEW_RGB, "WorldView's order for eight bands"
    if band_count == 4 and tags[3] != gdal.GCI_AlphaBand and dataset.GetRasterBand(1).DataType != gdal.GDT_Byte:
        bands = (1, 2, 3) if is_red_first(dataset) else (3, 2, 1)
        return bands, "estimated from the pixel values; set BANDS if that is wrong"
    return (1, 2, 3), "the file has no colour tags"


def _read_wavelength_nm(band: gdal.Band) -> float:
    """The center wavelength from the band's metadata or description; NaN if it states none."""
    metadata = band.GetMetadata() | (band.GetMetadata("IMAGERY") or {})
    matches = [NUMBER.search(value) for key, value in metadata.items() if WAVELENGTH_KEY.fullmatch(key)]
    match = next(filter(None, matches), None) or NUMBER_WITH_LENGTH_UNIT.search(band.GetDescription())
    wavelength = float(match[0]) if match else np.nan
    return wavelength * NANOMETERS_PER_MICROMETER if wavelength < MAX_WAVELENGTH_UM else wavelength


def _select_by_wavelength(dataset: gdal.Dataset) -> tuple[int, ...] | None:
    wavelengths = [_read_wavelength_nm(band) for band in list_bands(dataset)]
    # Shape (color, band).
    errors = np.nan_to_num(np.abs(np.subtract.outer(RGB_WAVELENGTHS_NM, wavelengths)), nan=np.inf)
    bands = tuple((errors.argmin(axis=1) + 1).tolist())
    return bands if errors.min(axis=1).max() <= MAX_WAVELENGTH_ERROR_NM and len(set(bands)) == 3 else None


def get_mask_bands(dataset: gdal.Dataset, bands: Sequence[int]) -> list[gdal.Band]:
    """Masks of which at least one is non-zero wherever there is data; none without a no-data value or a mask."""
    first_band = dataset.GetRasterBand(bands[0])
    flags = first_band.GetMaskFlags()
    if flags & gdal.GMF_NODATA:
        return [dataset.GetRasterBand(band).GetMaskBand() for band in set(bands)]
    return [first_band.GetMaskBand()] if flags == gdal.GMF_PER_DATASET else []


def get_alpha_band(dataset: gdal.Dataset) -> gdal.Band | None:
    """Return the alpha band, unless its values are continuous: near infrared is often tagged as alpha."""
    tags = _get_color_tags(dataset)
    if gdal.GCI_AlphaBand not in tags:
        return None
    band = dataset.GetRasterBand(tags.index(gdal.GCI_AlphaBand) + 1)
    # Evenly spaced, without the first and the last row.
    rows = np.linspace(0, band.YSize - 1, ALPHA_SAMPLE_ROW_COUNT + 2).astype(int)[1:-1]
    sample = np.concatenate([band.ReadAsArray(0, int(row), band.XSize, 1) for row in rows])
    visible = sample[sample > 0]
    return band if not visible.size or np.mean(visible == visible.max()) > MIN_OPAQUE_FRACTION else None
