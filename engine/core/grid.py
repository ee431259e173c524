"""A georeferenced raster grid, and rectangular windows of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

# Minimum x, minimum y, maximum x, maximum y.
Bounds = tuple[float, float, float, float]

# As QGIS draws an image with no georeference: x is the column and y is minus the row.
UNGEOREFERENCED_TRANSFORM = (0.0, 1.0, 0.0, 0.0, 0.0, -1.0)
# Cell coordinates are rounded to this many decimals, so that floating-point error adds no row or column to a window.
CELL_COORDINATE_DECIMALS = 4


class Window(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, excluding `bottom` and `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def polygon(self) -> shapely.Polygon:
        return shapely.box(self.left, self.top, self.right, self.bottom)

    def buffer(self, cells: int) -> "Window":
        return Window(self.top - cells, self.left - cells, self.bottom + cells, self.right + cells)

    def align(self, step: int) -> "Window":
        """Return the smallest enclosing window whose sides are at multiples of `step`."""
        top, left, bottom, right = self
        return Window(top - top % step, left - left % step, bottom + -bottom % step, right + -right % step)

    def intersection(self, other: "Window") -> "Window":
        return Window(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def union(self, other: "Window") -> "Window":
        """Return the bounding window of both."""
        return Window(
            min(self.top, other.top),
            min(self.left, other.left),
            max(self.bottom, other.bottom),
            max(self.right, other.right),
        )

    def to_slices(self, outer: "Window") -> tuple[slice, slice]:
        """Return the row and column slices of this window in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def split_into_tiles(self, size: int) -> list["Window"]:
        """Return tiles that cover the window in row-major order, with boundaries at multiples of `size`."""
        return [
            Window(top, left, top + size, left + size).intersection(self)
            for top in range(self.top - self.top % size, self.bottom, size)
            for left in range(self.left - self.left % size, self.right, size)
        ]


@dataclass(frozen=True)
class Grid:
    """`transform` is a GDAL geotransform: from column and row to the CRS."""

    transform: tuple[float, ...]
    row_count: int
    column_count: int
    crs: str | None

    @property
    def window(self) -> Window:
        return Window(0, 0, self.row_count, self.column_count)

    @property
    def matrix(self) -> np.ndarray:
        """The linear part of `transform`, shape (2, 2)."""
        return np.reshape(self.transform, (2, 3))[:, 1:]

    @property
    def origin(self) -> np.ndarray:
        return np.reshape(self.transform, (2, 3))[:, 0]

    def to_map(self, geometries: np.ndarray) -> np.ndarray:
        """Transform geometries from cell coordinates (column, row) to the CRS."""
        matrix = self.matrix
        origin = self.origin
        return shapely.transform(geometries, lambda points: points @ matrix.T + origin)

    def to_cells(self, geometries: np.ndarray) -> np.ndarray:
        """Transform geometries from the CRS to cell coordinates (column, row)."""
        inverse = np.linalg.inv(self.matrix)
        origin = self.origin
        return shapely.transform(geometries, lambda points: (points - origin) @ inverse.T)

    def get_window(self, bounds: Bounds) -> Window:
        """Return the window that covers `bounds`, in the CRS. It may extend beyond the grid."""
        left, top, right, bottom = np.round(
            shapely.bounds(self.to_cells(shapely.box(*bounds))), CELL_COORDINATE_DECIMALS
        )
        return Window(int(np.floor(top)), int(np.floor(left)), int(np.ceil(bottom)), int(np.ceil(right)))

    def get_bounds(self, window: Window) -> Bounds:
        return self.to_map(window.polygon).bounds

    def crop(self, window: Window) -> "Grid":
        left, top = (self.origin + self.matrix @ (window.left, window.top)).tolist()
        return Grid((left, *self.transform[1:3], top, *self.transform[4:]), *window.shape, self.crs)

    def resample(self, row_count: int, column_count: int) -> "Grid":
        """Return a grid with the same extent and another shape."""
        scale = (1, self.column_count / column_count, self.row_count / row_count) * 2
        transform = tuple(value * factor for value, factor in zip(self.transform, scale, strict=True))
        return Grid(transform, row_count, column_count, self.crs)
