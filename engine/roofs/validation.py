"""Checks that a solid is closed, outward-facing, planar and free of self-intersections."""

from enum import Enum

import numpy as np
import shapely

from .solid import Solid

# The largest distance of a vertex from its face's plane.
PLANARITY_TOLERANCE_M = 0.01
# An edge intersects a face if it passes through it by more than this, at more than this from its boundary.
INTERSECTION_TOLERANCE_M = 0.01
# A face whose boundary comes closer to itself may intersect itself once it is transformed to a CRS.
MIN_CLEARANCE_M = 1e-6
# The two axes that remain when a face is projected along each axis.
PROJECTION_AXES = np.array([[1, 2], [0, 2], [0, 1]])
# Bounds the memory of the edge-to-face comparison.
FACE_BATCH_SIZE = 64


class Defect(Enum):
    NOT_CLOSED = "an edge does not have exactly two faces"
    WRONG_ORIENTATION = "a face points inward"
    NOT_PLANAR = "a face is not planar"
    SELF_INTERSECTION = "faces intersect"


def find_defect(solid: Solid) -> Defect | None:
    """Return the first check that `solid` fails, or None if it is valid."""
    starts, ends, _, face_indices = solid.edges.T
    vertex_count = len(solid.vertices)
    _, face_counts = np.unique(np.minimum(starts, ends) * vertex_count + np.maximum(starts, ends), return_counts=True)
    if (face_counts != 2).any():
        return Defect.NOT_CLOSED
    if len(np.unique(starts * vertex_count + ends)) < len(starts) or solid.volume <= 0:
        return Defect.WRONG_ORIENTATION
    distances = (solid.vertices[starts] * solid.normals[face_indices]).sum(axis=1) - solid.offsets[face_indices]
    if np.abs(distances).max() > PLANARITY_TOLERANCE_M:
        return Defect.NOT_PLANAR
    axes = PROJECTION_AXES[np.abs(solid.normals).argmax(axis=1)]
    polygons = solid.create_polygons(np.take_along_axis(solid.vertices[starts], axes[face_indices], axis=1))
    is_simple = shapely.is_valid(polygons) & (shapely.minimum_clearance(polygons) > MIN_CLEARANCE_M)
    if not is_simple.all() or _has_piercing_edge(solid, polygons, axes):
        return Defect.SELF_INTERSECTION
    return None


def _has_piercing_edge(solid: Solid, polygons: np.ndarray, axes: np.ndarray) -> bool:
    """Return whether an edge passes through a face. `polygons` are the faces, projected onto `axes`."""
    starts, ends = solid.edges[solid.edges[:, 0] < solid.edges[:, 1], :2].T
    shapely.prepare(polygons)
    for first_face in range(0, len(polygons), FACE_BATCH_SIZE):
        batch = slice(first_face, first_face + FACE_BATCH_SIZE)
        distances = solid.vertices @ solid.normals[batch].T - solid.offsets[batch]
        sides = np.sign(distances).astype(np.int8) * (np.abs(distances) > INTERSECTION_TOLERANCE_M)
        edge_indices, face_indices = np.nonzero(sides[starts] * sides[ends] < 0)
        first, second = starts[edge_indices], ends[edge_indices]
        fractions = distances[first, face_indices] / (distances[first, face_indices] - distances[second, face_indices])
        crossings = solid.vertices[first] + fractions[:, None] * (solid.vertices[second] - solid.vertices[first])
        crossings = np.take_along_axis(crossings, axes[batch][face_indices], axis=1)
        candidates = polygons[batch][face_indices]
        is_inside = shapely.contains_xy(candidates, *crossings.T)
        depths = shapely.distance(shapely.boundary(candidates[is_inside]), shapely.points(crossings[is_inside]))
        if (depths > INTERSECTION_TOLERANCE_M).any():
            return True
    return False
