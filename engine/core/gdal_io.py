"""GDAL helpers that behave alike in every supported release."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from osgeo import gdal

from ..runtime.errors import InputError


@contextmanager
def suppress_gdal_warnings() -> Iterator[None]:
    """Keep GDAL's warnings off stderr. `gdal.quiet_errors` does the same, but needs GDAL 3.8."""
    gdal.PushErrorHandler("CPLQuietErrorHandler")
    try:
        yield
    finally:
        gdal.PopErrorHandler()


def open_raster_dataset(path: str, open_options: Sequence[str] = ()) -> gdal.Dataset:
    """Open `path` read-only. Raises `InputError` if it is unreadable or has no bands."""
    try:
        dataset = gdal.OpenEx(path, gdal.OF_RASTER | gdal.OF_VERBOSE_ERROR, open_options=list(open_options))
    except RuntimeError as error:
        raise InputError(f"{Path(path).name} cannot be read as an image: {error}") from error
    if not dataset.RasterCount:
        raise InputError(f"{Path(path).name} has no image bands.")
    return dataset
