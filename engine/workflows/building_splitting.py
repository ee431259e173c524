"""Splits the blocks of a survey into houses, by their roofs or along parcels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import shapely

from ..core.polygons import get_polygon_parts, repair_polygons
from ..pipeline.zonal_heights import Table
from ..roofs.building_model import LocalFrame
from ..roofs.parcels import split_by_parcels
from ..roofs.splitting import split_block
from ..runtime.progress import NULL_PROGRESS, Progress
from .roof_reconstruction import READ_FRACTION, RoofSource, create_frame, select_roof_points, store_points


class SplitResult(NamedTuple):
    # One polygon per house, in the order of the footprints. A footprint with no area has one empty polygon.
    geometries: np.ndarray
    # For each of `geometries`, the index of its footprint.
    block_indices: np.ndarray


def split_footprints(
    source: RoofSource, footprints: np.ndarray, heights: Table, progress: Progress = NULL_PROGRESS
) -> SplitResult:
    """Split `footprints` at the party walls that their roofs show. One with no height is not split.

    `footprints` and the result are in the source's CRS. `heights` is the result of `measure_footprints`.
    """
    footprints = repair_polygons(shapely.force_2d(footprints))
    store = store_points(source, footprints, progress.subrange(0, READ_FRACTION))

    def split_footprint(index: int, footprint: shapely.Geometry) -> Iterator[shapely.Polygon]:
        if np.isnan(heights["height"][index]):
            yield from get_polygon_parts(footprint)
            return
        frame = create_frame(source, footprint)
        ground_z = float(heights["ground_z"][index])
        points = frame.to_local(select_roof_points(*store.read(index), ground_z)) - [0, 0, ground_z]
        for part in get_polygon_parts(footprint):
            block = shapely.transform(part, frame.to_local)
            block_points = points[shapely.contains_xy(block, points[:, 0], points[:, 1])]
            yield from _transform_to_crs(split_block(block, block_points, progress), part, frame)

    tracked = progress.subrange(READ_FRACTION, 1).track(footprints)
    return _collect_houses(split_footprint(index, footprint) for index, footprint in enumerate(tracked))


def split_footprints_by_parcels(
    source: RoofSource, footprints: np.ndarray, parcels: np.ndarray, progress: Progress = NULL_PROGRESS
) -> SplitResult:
    """Split `footprints` along the boundaries of `parcels`. Both, and the result, are in the source's CRS."""
    tree = shapely.STRtree(repair_polygons(shapely.force_2d(parcels)))

    def split_footprint(footprint: shapely.Geometry) -> Iterator[shapely.Polygon]:
        for part in get_polygon_parts(footprint):
            frame = create_frame(source, part)
            nearby_parcels = tree.geometries[np.sort(tree.query(part, predicate="intersects"))]
            local = repair_polygons(shapely.transform(np.array([part, *nearby_parcels]), frame.to_local))
            yield from _transform_to_crs(split_by_parcels(local[0], local[1:]), part, frame)

    return _collect_houses(map(split_footprint, progress.track(repair_polygons(shapely.force_2d(footprints)))))


def _transform_to_crs(
    houses: list[shapely.Polygon], block: shapely.Polygon, frame: LocalFrame
) -> list[shapely.Polygon]:
    """Return `houses` in the CRS. A `block` that was not split keeps its exact coordinates."""
    return [block] if len(houses) == 1 else list(shapely.transform(houses, frame.to_crs))


def _collect_houses(houses_by_footprint: Iterable[Iterable[shapely.Polygon]]) -> SplitResult:
    groups = [list(houses) or [shapely.Polygon()] for houses in houses_by_footprint]
    geometries = np.array([house for group in groups for house in group], dtype=object)
    return SplitResult(geometries, np.repeat(np.arange(len(groups)), list(map(len, groups))))
