"""The rasters of one tile, and the roof elevations and roof steps derived from them."""

from dataclasses import dataclass

import numpy as np

from ..core.grid import Window
from ..core.morphology import apply_closing, apply_opening, dilate, erode
from ..elevation.interpolation import find_nearest_valid
from ..elevation.resolution import COARSE_FACTOR
from ..elevation.roof_heights import RoofSamples
from .binning import CellStatistics

MIN_ROOF_STEP_M = 2.5
# A larger elevation range within one cell is a wall or an eave, not a roof slope.
MAX_ROOF_RISE_PER_CELL_M = 1.2
# Depressions and protrusions up to these radii, such as light wells and chimneys, are not roof steps.
MAX_DEPRESSION_RADIUS_CELLS = 1
MAX_PROTRUSION_RADIUS_CELLS = 2


@dataclass(kw_only=True)
class TileRasters:
    """The rasters of `window`. `statistics` covers a larger context window, of which `slices` selects `window`."""

    window: Window
    statistics: CellStatistics
    slices: tuple[slice, slice]
    ground: np.ndarray  # Elevation in meters on the cells of `window`.
    has_ground_points: np.ndarray  # On the coarse cells of the context window.

    def get_coarse_indices(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert fine cells of `window` to coarse cells of the context window."""
        row_slice, column_slice = self.slices
        return (rows + row_slice.start) // COARSE_FACTOR, (columns + column_slice.start) // COARSE_FACTOR

    def sample_elevations(self, rows: np.ndarray, columns: np.ndarray) -> RoofSamples:
        """Return the samples at (`rows`, `columns`), relative to `window`, with `near_ground` set everywhere."""
        statistics = self.statistics
        roof = statistics.max_last_return_z[self.slices][rows, columns]
        if statistics.max_building_z is not None:
            building_z = statistics.max_building_z[self.slices][rows, columns]
            roof = np.where(np.isfinite(building_z), building_z, roof)
        # On a pitched roof, a cell's highest point lies above its center, by more at a higher point density.
        min_z = statistics.min_z[self.slices][rows, columns]
        with np.errstate(invalid="ignore"):
            roof = np.where(roof - min_z < MAX_ROOF_RISE_PER_CELL_M, (roof + min_z) / 2, roof)
        return RoofSamples(roof, self.ground[rows, columns], near_ground=np.ones(len(rows), bool))


def find_roof_steps(rasters: TileRasters) -> np.ndarray:
    """Return the mask of cells where the morphological gradient of the surface exceeds `MIN_ROOF_STEP_M`."""
    last_return_z = np.ascontiguousarray(rasters.statistics.max_last_return_z[rasters.slices])
    nearest_indices, _ = find_nearest_valid(np.isfinite(last_return_z))
    surface = np.maximum(last_return_z.take(nearest_indices), rasters.ground)
    surface = apply_closing(surface, MAX_DEPRESSION_RADIUS_CELLS)
    surface = apply_opening(surface, MAX_PROTRUSION_RADIUS_CELLS)
    return dilate(surface, 1) - erode(surface, 1) > MIN_ROOF_STEP_M
