"""Extraction pipeline: vectorize each tile, merge components across tile boundaries, and transform them to the CRS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from ..core.building import Building, get_geometries, get_heights, replace_geometries
from ..core.grid import Window
from ..core.polygons import get_largest_part
from ..core.storeys import estimate_storey_fields
from ..runtime.errors import IncompleteResultError
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import STOREY_HEIGHT_M
from ..vectorization.overlaps import remove_overlaps
from ..vectorization.sparse_mask import SparseMask
from ..vectorization.stitching import merge_fragments, split_at_seams, split_fragments
from ..vectorization.vectorizer import vectorize_masks
from .detector import BuildingDetector
from .tiling import TileResult, compute_footprint_areas, map_tiles

# Orthogonalization never moves a boundary further than this.
MAX_BOUNDARY_SHIFT_CELLS = 16
# A building in a region is complete if it extends no further than this beyond the region.
REGION_MARGIN_CELLS = 400
# After clipping and overlap removal, a footprint must keep this fraction of the minimum building area.
MIN_CLIPPED_AREA_FRACTION = 0.5


class TileBuildings(NamedTuple):
    # The buildings that lie entirely in the tile, in cell coordinates.
    buildings: list[Building]
    # The cells of the components that touch a boundary with another tile.
    seam_mask: SparseMask


# Vectorizes the tiles, and yields one result per tile, in order.
TileExecutor = Callable[[BuildingDetector, list[Window], Progress], Iterator[TileResult[TileBuildings]]]


def run_on_threads(
    detector: BuildingDetector, tiles: list[Window], progress: Progress, *, worker_count: int | None = None
) -> Iterator[TileResult[TileBuildings]]:
    """The `TileExecutor` that uses threads of this process."""
    return map_tiles(detector, tiles, partial(_vectorize_tile, detector), progress, worker_count=worker_count)


def extract_buildings(
    detector: BuildingDetector,
    progress: Progress = NULL_PROGRESS,
    *,
    region: Geometry | None = None,
    executor: TileExecutor = run_on_threads,
    storey_height_m: float = STOREY_HEIGHT_M,
) -> Iterator[Building]:
    """Yield buildings in the CRS of `detector.grid`, a row of tiles at a time, with "area" (m2) and the storey fields.

    With a `region`, in the same CRS, yield only those whose representative point lies in it. If parts of the input
    are unreadable, raises `IncompleteResultError` after the last building.
    """
    tiles = detector.list_tiles()
    if region is not None:
        region = detector.grid.to_cells(region)
        shapely.prepare(region)
        tiles = [tile for tile in tiles if region.intersects(tile.buffer(REGION_MARGIN_CELLS).polygon)]
    read_errors = list(detector.read_errors)
    buildings: list[Building] = []
    fragments: list[SparseMask] = []
    # Footprints from earlier rows that a later one could still overlap.
    finished_footprints = np.empty(0, object)
    for index, result in enumerate(executor(detector, tiles, progress)):
        tile = tiles[index]
        read_errors += result.read_errors
        if result.data:
            buildings += result.data.buildings
            fragments += split_fragments(result.data.seam_mask)
        is_last_tile = index + 1 == len(tiles)
        if not is_last_tile and tiles[index + 1].top == tile.top:
            continue
        merged_masks, fragments = merge_fragments(fragments, tile.bottom if is_last_tile else tile.bottom - 1)
        buildings += vectorize_masks(merged_masks, detector.vectorization_options, detector.cell_size)
        buildings = _clip_buildings(buildings, finished_footprints, detector)

        first_unfinished_row = min((fragment.window.top for fragment in fragments), default=tile.bottom)
        finished_footprints = np.concatenate([finished_footprints, get_geometries(buildings)])
        bottom_rows = shapely.bounds(finished_footprints)[:, 3]
        finished_footprints = finished_footprints[bottom_rows > first_unfinished_row - MAX_BOUNDARY_SHIFT_CELLS]

        if region is not None:
            buildings = _select_in_region(buildings, region)
        yield from _georeference_buildings(buildings, detector, storey_height_m)
        buildings = []
    if read_errors:
        raise IncompleteResultError(read_errors)
    progress.update(1)


def _vectorize_tile(detector: BuildingDetector, tile: Window, loaded: Any) -> TileBuildings:
    mask = detector.detect_buildings(tile, loaded)
    mask.is_truncated |= mask.is_on_border(detector.target_window)
    interior_mask, seam_mask = split_at_seams(mask, tile, detector.target_window)
    buildings = vectorize_masks([interior_mask], detector.vectorization_options, detector.cell_size)
    return TileBuildings(buildings, seam_mask)


def _clip_buildings(
    buildings: list[Building], finished_footprints: np.ndarray, detector: BuildingDetector
) -> list[Building]:
    """Clip to the target window, remove overlaps, and drop the footprints that become too small."""
    footprints = get_geometries(buildings)
    target_polygon = detector.target_window.polygon
    for index in np.flatnonzero(~shapely.covers(target_polygon, footprints)):
        footprints[index] = get_largest_part(footprints[index].intersection(target_polygon))
    footprints = remove_overlaps(footprints, finished_footprints)
    areas_m2 = shapely.area(footprints) * detector.cell_size**2
    min_area_m2 = detector.vectorization_options.min_building_area_m2 * MIN_CLIPPED_AREA_FRACTION
    footprints[areas_m2 < min_area_m2] = None
    return replace_geometries(buildings, footprints)


def _select_in_region(buildings: list[Building], region: Geometry) -> list[Building]:
    in_region = shapely.intersects(region, shapely.point_on_surface(get_geometries(buildings)))
    return [building for building, is_selected in zip(buildings, in_region, strict=True) if is_selected]


def _georeference_buildings(
    buildings: list[Building], detector: BuildingDetector, storey_height_m: float
) -> list[Building]:
    """Transform from cell coordinates to the grid's CRS, and set "area" and the storey fields."""
    if not buildings:
        return []
    cell_footprints = get_geometries(buildings)
    areas_m2 = compute_footprint_areas(detector, cell_footprints)
    heights = {"height": get_heights(buildings)}
    if "height_mean" in buildings[0].attributes:
        for name in ("height_eave", "height_max"):
            heights[name] = np.array([building.attributes[name] for building in buildings])
        # An intermediate value, not an output field.
        heights["height_mean"] = np.array([building.attributes.pop("height_mean") for building in buildings])
    columns = {"area": np.round(areas_m2, 2)} | estimate_storey_fields(
        heights, cell_footprints, areas_m2, storey_height_m
    )
    columns["storeys"] = columns["storeys"].astype(int)
    for name, column in columns.items():
        for building, value in zip(buildings, column.tolist(), strict=True):
            building.attributes[name] = value
    return replace_geometries(buildings, detector.grid.to_map(cell_footprints))
