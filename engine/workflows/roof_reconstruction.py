"""Reconstructs the buildings of a survey from their footprints and a point cloud or a surface model."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import shapely

from ..core.crs import compute_ground_jacobians
from ..core.polygons import repair_polygons
from ..dsm.height_source import DsmHeightSource
from ..elevation.roof_heights import MIN_ROOF_HEIGHT_M
from ..lidar.detector import LidarDetector
from ..lidar.points import BUILDING, HAS_LATER_RETURN, VEGETATION
from ..pipeline.zonal_heights import Table
from ..roofs.building_model import BuildingModel, LocalFrame, build_model
from ..roofs.footprint_points import FootprintPointStore
from ..runtime.progress import Progress
from .dsm_conversion import compute_stride

RoofSource = LidarDetector | DsmHeightSource

# A building uses only its points of a rank or higher, if they are at least this fraction of all its points.
MIN_RANK_FRACTION = 0.5
# The fraction of the progress that reading the points takes.
READ_FRACTION = 0.15


class PointRank(IntEnum):
    """Increases with the evidence that a point lies on a roof."""

    VEGETATION = 0
    UNKNOWN = 1
    BUILDING = 2


def reconstruct_buildings(
    source: RoofSource, footprints: np.ndarray, heights: Table, progress: Progress
) -> Iterator[BuildingModel | None]:
    """Yield one model per footprint, in order, or None where it has no height or no area.

    `footprints` and the models are in the source's CRS. `heights` is the result of `measure_footprints`.
    """
    footprints = repair_polygons(shapely.force_2d(footprints))
    footprints[np.isnan(heights["height"])] = shapely.Polygon()
    store = store_points(source, footprints, progress.subrange(0, READ_FRACTION))
    for index, footprint in enumerate(progress.subrange(READ_FRACTION, 1).track(footprints)):
        if footprint.is_empty:
            yield None
            continue
        ground_z = float(heights["ground_z"][index])
        yield build_model(
            footprint,
            select_roof_points(*store.read(index), ground_z),
            create_frame(source, footprint),
            ground_z=ground_z,
            default_roof_z=ground_z + heights["height"][index],
        )


def store_points(source: RoofSource, footprints: np.ndarray, progress: Progress) -> FootprintPointStore:
    """Return the surface points within `footprints`, valid 2D polygons in the source's CRS, ranked by `PointRank`."""
    store = FootprintPointStore(footprints)
    if isinstance(source, LidarDetector):
        _store_cloud_points(source, store, progress)
    else:
        _store_dsm_points(source, store, progress)
    return store


def _store_cloud_points(detector: LidarDetector, store: FootprintPointStore, progress: Progress) -> None:
    """Decode the files again: the detector's own store rounds x and y to its cells."""
    for points, flags in detector.point_cloud.read_coordinates(progress):
        is_building = flags & detector.class_audit.trusted_flags & BUILDING > 0
        ranks = np.full(len(flags), PointRank.UNKNOWN, np.uint8)
        ranks[flags & VEGETATION > 0] = PointRank.VEGETATION
        ranks[is_building] = PointRank.BUILDING
        is_surface = is_building | (flags & HAS_LATER_RETURN == 0)
        store.add(points[is_surface], ranks[is_surface])


def _store_dsm_points(source: DsmHeightSource, store: FootprintPointStore, progress: Progress) -> None:
    grid = source.grid
    stride = compute_stride(source.surface)
    for tile in progress.track([tile for tile in source.list_tiles() if store.intersects(grid.to_map(tile.polygon))]):
        loaded = source.load_tile(tile, progress).data
        if loaded is None:
            continue
        rows, columns = np.mgrid[tile.top : tile.bottom : stride, tile.left : tile.right : stride].reshape(2, -1)
        samples = source.sample_cells(tile, loaded, rows, columns)
        is_raised = samples.roof - samples.ground >= MIN_ROOF_HEIGHT_M
        centers = (np.column_stack([columns, rows])[is_raised] + 0.5) @ grid.matrix.T + grid.origin
        points = np.column_stack([centers, samples.roof[is_raised]])
        store.add(points, np.full(len(points), PointRank.UNKNOWN, np.uint8))


def select_roof_points(points: np.ndarray, ranks: np.ndarray, ground_z: float) -> np.ndarray:
    """Return the points above the ground that have the highest rank with enough points."""
    is_raised = points[:, 2] >= ground_z + MIN_ROOF_HEIGHT_M
    for rank in (PointRank.BUILDING, PointRank.UNKNOWN):
        is_selected = is_raised & (ranks >= rank)
        if is_selected.sum() >= MIN_RANK_FRACTION * is_raised.sum():
            return points[is_selected]
    return points[is_raised]


def create_frame(source: RoofSource, footprint: shapely.Geometry) -> LocalFrame:
    origin = shapely.get_coordinates(footprint.centroid)
    if source.grid.crs:
        return LocalFrame(origin[0], compute_ground_jacobians(source.grid.crs, origin)[0])
    if isinstance(source, LidarDetector):
        return LocalFrame(origin[0], np.eye(2) * source.cell_size / source.grid.matrix[0, 0])
    return LocalFrame(origin[0], np.eye(2) * source.surface.unit)
