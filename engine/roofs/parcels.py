"""Splits a block along parcel boundaries. Eaves that overhang a boundary stay with their house."""

import numpy as np
import shapely

from ..core.polygons import get_polygon_parts
from ..runtime.schema import MIN_BUILDING_AREA_M2
from .subdivision import UNLABELED, create_faces, merge_faces, remove_narrow_parts

# A narrower strip of a block on a parcel is an eave, or a misalignment of the two layers.
MAX_OVERHANG_M = 1.8
# The edges of the houses are extended by this length, so that they divide an eave along a whole row.
EDGE_EXTENSION_M = 2 * MAX_OVERHANG_M
MIN_EXTENDED_EDGE_LENGTH_M = 1.0
# A shorter edge is extended only so that it crosses the outline.
OVERSHOOT_M = 0.01
# Overlay operations round to this grid, which closes hairline gaps between parcels.
SNAP_TOLERANCE_M = 1e-4


def split_by_parcels(block: shapely.Polygon, parcels: np.ndarray) -> list[shapely.Polygon]:
    """Return polygons that cover `block`, one per house. `parcels` are valid polygons, and coordinates are in meters.

    A part of `block` outside all parcels is treated as a parcel. Where parcels overlap, the smaller has priority.
    """
    houses = []
    remainder = block
    for parcel in sorted(parcels, key=lambda parcel: parcel.area):
        houses += _find_houses(shapely.intersection(remainder, parcel, grid_size=SNAP_TOLERANCE_M))
        remainder = shapely.MultiPolygon(get_polygon_parts(remainder.difference(parcel, grid_size=SNAP_TOLERANCE_M)))
    houses += _find_houses(remainder)
    if len(houses) < 2:
        return [block]
    faces = create_faces(block, [line for house in houses for line in _extend_edges(house, block)])
    labels = np.full(len(faces), UNLABELED)
    house_indices, face_indices = shapely.STRtree(shapely.point_on_surface(faces)).query(houses, predicate="contains")
    labels[face_indices] = house_indices
    return merge_faces(faces, labels)


def _find_houses(overlap: shapely.Geometry) -> list[shapely.Polygon]:
    """Return the parts of `overlap` that have the area of a building even without their narrow strips."""
    parts = get_polygon_parts(shapely.set_precision(overlap, 0))
    return [part for part in parts if remove_narrow_parts(part, MAX_OVERHANG_M).area >= MIN_BUILDING_AREA_M2]


def _extend_edges(house: shapely.Polygon, block: shapely.Polygon) -> list[shapely.LineString]:
    """Return the edges of `house` that are not on the outline of `block`, extended at both ends."""
    lines: list[shapely.LineString] = []
    for ring in shapely.get_rings(house):
        vertices = shapely.get_coordinates(ring)
        edges = np.stack([vertices[:-1], vertices[1:]], axis=1)
        edges = edges[shapely.distance(shapely.points(edges.mean(axis=1)), block.boundary) > 2 * SNAP_TOLERANCE_M]
        vectors = edges[:, 1] - edges[:, 0]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        extensions = vectors / lengths * np.where(lengths < MIN_EXTENDED_EDGE_LENGTH_M, OVERSHOOT_M, EDGE_EXTENSION_M)
        lines += list(shapely.linestrings(edges + np.stack([-extensions, extensions], axis=1)))
    return lines
