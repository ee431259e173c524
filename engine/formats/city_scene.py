"""What the 3D formats write: building meshes and a terrain, in meters from a local origin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..runtime.schema import HEIGHT_COLORS
from .meshes import BuildingMeshes

GROUND_COLOR = "#8f9a8a"


@dataclass(frozen=True)
class TerrainMesh:
    """A regular grid of vertices. The first is the top left corner of `bounds`, and the last the bottom right."""

    # Minimum x, minimum y, maximum x, maximum y.
    bounds: tuple[float, float, float, float]
    # Shape (rows, columns).
    elevations: np.ndarray
    # Covers `bounds`.
    texture_jpeg: bytes | None = None

    def create_texture_coordinates(self) -> np.ndarray:
        """Return each vertex's column and row, from 0 to 1, shape (vertices, 2)."""
        row_count, column_count = self.elevations.shape
        return np.stack(np.meshgrid(np.linspace(0, 1, column_count), np.linspace(0, 1, row_count)), -1).reshape(-1, 2)

    def create_vertices(self) -> np.ndarray:
        left, bottom, right, top = self.bounds
        points = (left, top) + self.create_texture_coordinates() * (right - left, bottom - top)
        return np.column_stack([points, self.elevations.ravel()])

    def create_triangles(self) -> np.ndarray:
        column_count = self.elevations.shape[1]
        top_left_indices = np.arange(self.elevations.size).reshape(self.elevations.shape)[:-1, :-1]
        corner_offsets = (0, column_count, 1, column_count, column_count + 1, 1)
        return (top_left_indices.reshape(-1, 1) + corner_offsets).reshape(-1, 3)

    def interpolate_elevations(self, points: np.ndarray) -> np.ndarray:
        """Return the bilinear elevation at `points`, whose first two columns are x and y."""
        left, bottom, right, top = self.bounds
        row_count, column_count = self.elevations.shape
        rows = (top - points[:, 1]) / (top - bottom) * (row_count - 1)
        columns = (points[:, 0] - left) / (right - left) * (column_count - 1)
        return ndimage.map_coordinates(self.elevations, [rows, columns], order=1, mode="nearest")


@dataclass(frozen=True)
class CityScene:
    """`names`, `heights` and `attributes` have one entry per mesh."""

    title: str
    # A metric CRS, or None.
    crs: str | None
    # In `crs`. The coordinates of `meshes` and `terrain` are relative to it.
    origin: tuple[float, float, float]
    # Clockwise from the y axis to true north, at the origin.
    north_angle_degrees: float
    meshes: BuildingMeshes
    names: list[str]
    heights: np.ndarray
    attributes: list[dict[str, Any]]
    terrain: TerrainMesh | None

    @property
    def color_indices(self) -> np.ndarray:
        """Each building's index in `HEIGHT_COLORS`."""
        return np.searchsorted(list(HEIGHT_COLORS)[:-1], self.heights)


def parse_color(color: str) -> np.ndarray:
    """Return the red, green and blue bytes of "#rrggbb"."""
    return np.frombuffer(bytes.fromhex(color.removeprefix("#")), np.uint8)


def convert_to_y_up(points: np.ndarray) -> np.ndarray:
    """Rotate `points` (n, 3) to the axes of glTF and three.js: east, up and south."""
    return points[:, [0, 2, 1]] * (1, 1, -1)
