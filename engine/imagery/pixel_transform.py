"""Transforms between the map and an image's pixels as LabelMe displays them."""

import numpy as np
import shapely
from osgeo import gdal

from ..runtime.errors import InputError
from .orientation import read_orientation
from .raster import RasterFile
from .raw_scene import get_transformer_options


class PixelTransform:
    """LabelMe's pixel frame: the file's stored pixels, after its EXIF orientation."""

    def __init__(self, raster: RasterFile) -> None:
        self.raster = raster
        self.name = raster.name
        self.crs = raster.grid.crs
        self.orientation = read_orientation(raster.path)
        self._stored_shape = raster.file_dataset.RasterYSize, raster.file_dataset.RasterXSize
        self.row_count, self.column_count = self.orientation.get_displayed_shape(self._stored_shape)

    def to_pixels(self, geometries: np.ndarray) -> np.ndarray:
        """From the raster's CRS to LabelMe's pixels. Raises `InputError` if a raw scene's transform fails."""
        if self.raster.is_warped:
            stored = self._transform_raw_scene(geometries, inverse=True)
        else:
            stored = self.raster.grid.to_cells(geometries)
        return self.orientation.to_displayed(stored, self._stored_shape)

    def to_map(self, geometries: np.ndarray) -> np.ndarray:
        """The inverse of `to_pixels`."""
        stored = self.orientation.to_stored(geometries, self._stored_shape)
        if self.raster.is_warped:
            return self._transform_raw_scene(stored, inverse=False)
        return self.raster.grid.to_map(stored)

    def to_raster_cells(self, geometries: np.ndarray) -> np.ndarray:
        """From LabelMe's pixels to the cells of `self.raster.grid`."""
        return self.raster.grid.to_cells(self.to_map(geometries))

    def _transform_raw_scene(self, geometries: np.ndarray, *, inverse: bool) -> np.ndarray:
        dataset = self.raster.file_dataset
        transformer = gdal.Transformer(dataset, None, get_transformer_options(dataset, self.raster.terrain))

        def transform_points(points: np.ndarray) -> np.ndarray:
            result, succeeded = transformer.TransformPoints(inverse, points.tolist()) if len(points) else ([], [])
            if not all(succeeded):
                raise InputError(f"Some buildings lie outside the domain of the RPCs or GCPs of {self.name}.")
            return np.reshape(result, (-1, 3))[:, :2]

        return shapely.transform(geometries, transform_points)
