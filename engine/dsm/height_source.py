"""Heights from a surface model and a terrain model."""

import numpy as np

from ..core.grid import Window
from ..elevation.roof_heights import RoofSamples, measure_roofs
from ..pipeline.tiling import TileResult
from ..runtime.errors import InputError
from ..runtime.progress import Progress
from .elevation_raster import AMBIGUOUS_FILL_VALUES, FILL_RADIUS_CELLS, ElevationRaster

TILE_SIZE_CELLS = 1024
# The DTM is read this far beyond the DSM's extent.
TERRAIN_MARGIN_CELLS = 8
# A coarser DSM averages roofs with the ground around them.
MAX_DSM_CELL_SIZE_M = 5.0
# A larger difference between DSM and DTM is an object, not noise.
MIN_OBJECT_HEIGHT_M = 2.0


class DsmHeightSource:
    """Samples roof elevations from a DSM and ground elevations from a DTM, on the DSM's grid."""

    measure_heights = staticmethod(measure_roofs)
    read_errors: tuple[str, ...] = ()

    def __init__(self, surface: ElevationRaster, terrain: ElevationRaster) -> None:
        """Raise `InputError` if the cells of `surface` exceed `MAX_DSM_CELL_SIZE_M`."""
        self.surface = surface
        self.terrain = terrain
        self.grid = surface.grid
        self.cell_size = surface.measure_cell_size()
        if round(self.cell_size, 1) > MAX_DSM_CELL_SIZE_M:
            raise InputError(
                f"DSM {surface.name} has {self.cell_size:.3g} m cells, too coarse to resolve buildings "
                f"(the limit is {MAX_DSM_CELL_SIZE_M:g} m)."
            )
        self._cells_above_terrain = 0
        self._cells_below_terrain = 0

    def check_surface_above_terrain(self) -> None:
        """Raise `InputError` if, in the tiles loaded so far, the DSM lies below the DTM more often than above it."""
        if self._cells_below_terrain > self._cells_above_terrain:
            raise InputError(
                f"DSM {self.surface.name} lies below DTM {self.terrain.name}: "
                "they are swapped, or differ in vertical datum or unit."
            )

    def allocate_threads(self, worker_count: int) -> None:
        """Do nothing: this source runs no model."""

    def list_tiles(self) -> list[Window]:
        return self.grid.window.split_into_tiles(TILE_SIZE_CELLS)

    def load_tile(self, tile: Window, progress: Progress) -> TileResult[tuple[np.ndarray, np.ndarray]]:
        """Return the surface and the ground elevation in meters, in the shape of `tile`, NaN in voids."""
        context = tile.buffer(FILL_RADIUS_CELLS).intersection(self.grid.window.buffer(TERRAIN_MARGIN_CELLS))
        ground = self.terrain.interpolate_elevations(self.grid, context, self.cell_size)[tile.to_slices(context)]
        surface = self.surface.read_surface(self.grid, tile, ground)
        heights = surface - ground
        # A void that spans the window has no border step. It is detected by the DSM lying far above all of it.
        is_all_fill = np.isin(ground[np.isfinite(ground)], np.multiply(AMBIGUOUS_FILL_VALUES, self.terrain.scale)).all()
        if is_all_fill and not (heights < MIN_OBJECT_HEIGHT_M).any():
            return TileResult((surface, np.full_like(ground, np.nan)))
        self._cells_above_terrain += int((heights > MIN_OBJECT_HEIGHT_M).sum())
        self._cells_below_terrain += int((heights < -MIN_OBJECT_HEIGHT_M).sum())
        return TileResult((surface, ground))

    def sample_cells(
        self, tile: Window, loaded: tuple[np.ndarray, np.ndarray], rows: np.ndarray, columns: np.ndarray
    ) -> RoofSamples:
        """Return the samples at the grid cells (`rows`, `columns`), NaN in voids."""
        roof, ground = (raster[rows - tile.top, columns - tile.left] for raster in loaded)
        return RoofSamples(roof, ground, near_ground=np.ones(len(rows))).mask_invalid(np.isfinite(roof - ground))
