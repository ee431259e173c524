"""Windowed writing of Float32 GeoTIFFs."""

import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely
from osgeo import gdal

from ..core.building import Building, get_geometries, get_heights
from ..core.gdal_io import suppress_gdal_warnings
from ..core.grid import Grid, Window
from ..core.rasterization import rasterize_polygons
from ..runtime.errors import OutputError
from ..runtime.progress import Progress
from ..runtime.transaction import stage_output

NO_DATA_VALUE = -9999
MAX_CELL_COUNT = 10**11
CREATION_OPTIONS = ["TILED=YES", "COMPRESS=DEFLATE", "ZLEVEL=1", "SPARSE_OK=YES", "BIGTIFF=IF_SAFER", "INTERLEAVE=BAND"]


class _GeoTiffWriter:
    """Writes disjoint windows from any thread, and records their checksums for the read-back."""

    def __init__(self, path: Path, area: Window) -> None:
        self._path = path
        self._area = area
        self._lock = threading.Lock()
        self._checksums: dict[Window, int] = {}
        self._dataset: gdal.Dataset | None = None

    @contextmanager
    def _lock_dataset(self) -> Iterator[None]:
        try:
            with self._lock, suppress_gdal_warnings():
                yield
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise OutputError(f"{self._path.name} cannot be written; the disk may be full: {cause}") from error

    def _get_offset(self, window: Window) -> tuple[int, int]:
        return window.left - self._area.left, window.top - self._area.top

    def create_dataset(self, grid: Grid, band_names: Sequence[str]) -> None:
        with self._lock_dataset():
            self._dataset = gdal.GetDriverByName("GTiff").Create(
                str(self._path), *self._area.shape[::-1], len(band_names), gdal.GDT_Float32, CREATION_OPTIONS
            )
            self._dataset.SetGeoTransform(grid.crop(self._area).transform)
            self._dataset.SetProjection(grid.crs or "")
            for number, name in enumerate(band_names, start=1):
                self._dataset.GetRasterBand(number).SetDescription(name)
                self._dataset.GetRasterBand(number).SetNoDataValue(NO_DATA_VALUE)

    def write_window(self, window: Window, bands: np.ndarray) -> None:
        values = np.nan_to_num(bands.astype(np.float32, order="C"), copy=False, nan=NO_DATA_VALUE)
        with self._lock_dataset():
            # After a cancel, a worker thread can finish its tile once the dataset is closed.
            if self._dataset:
                self._dataset.WriteArray(values, *self._get_offset(window))
                self._dataset.FlushCache()
                self._checksums[window] = zlib.crc32(values.data)

    def close_dataset(self) -> None:
        with self._lock_dataset():
            dataset = self._dataset
            self._dataset = None
            # `Dataset.Close` needs GDAL 3.8. Dropping the reference hides errors, and a traceback may hold another.
            if dataset:
                dataset.__swig_destroy__(dataset)

    def verify_windows(self) -> None:
        """Compare checksums: in a sparse file, a block whose write failed reads as no data, with no error."""
        try:
            with self._lock_dataset():
                self._dataset = gdal.Open(str(self._path))
                for window, checksum in self._checksums.items():
                    stored_bytes = self._dataset.ReadRaster(*self._get_offset(window), *window.shape[::-1])
                    if zlib.crc32(stored_bytes) != checksum:
                        raise RuntimeError(f"{window} differs from the values that were written.")
                    self._dataset.FlushCache()
        finally:
            self.close_dataset()


@contextmanager
def open_geotiff_writer(
    path: Path, grid: Grid, area: Window, band_names: Sequence[str]
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Yield a thread-safe function that writes a (band, row, column) array to a window, with NaN for no data.

    The file covers the window `area` of `grid`. Raises OutputError if it is too large or cannot be written.
    """
    if area.size > MAX_CELL_COUNT:
        raise OutputError(
            f"{path.name} would have {area.size:,} cells, more than the limit of {MAX_CELL_COUNT:,} cells: "
            "give a smaller extent."
        )
    with stage_output(path) as output:
        writer = _GeoTiffWriter(output.temporary_path, area)
        try:
            writer.create_dataset(grid, band_names)
            yield writer.write_window
        finally:
            writer.close_dataset()
        output.check_not_truncated()
        writer.verify_windows()


def write_height_raster(
    buildings: Sequence[Building], grid: Grid, area: Window, tiles: list[Window], path: Path, progress: Progress
) -> None:
    """Write one band with each building's height in metres in its cells, and 0 elsewhere. `tiles` partition `area`."""
    footprints = grid.to_cells(get_geometries(buildings))
    heights = get_heights(buildings)
    tree = shapely.STRtree(footprints)
    with open_geotiff_writer(path, grid, area, ["height"]) as write_window:
        for tile in progress.track(tiles):
            building_indices = tree.query(tile.polygon)
            labels = rasterize_polygons(footprints[building_indices], tile)
            # Label 0 is the background.
            height_by_label = np.append(0, heights[building_indices])
            write_window(tile, height_by_label[labels][np.newaxis])
