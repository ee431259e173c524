"""Converts footprints and shells to triangle meshes, one per building."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.shells import RingTable
from ..core.triangulation import triangulate_polygons
from ..runtime.progress import Progress

# Vertices are rounded to millimeters.
COORDINATE_DECIMALS = 3


@dataclass(frozen=True)
class BuildingMeshes:
    """Building i has the rows from `offsets[i]` to `offsets[i + 1]` of `vertices` and of `triangles`."""

    # Shape (vertices, 3), in meters: x, y and up.
    vertices: np.ndarray
    # Shape (triangles, 3), counterclockwise from outside. Indices count from the building's first vertex.
    triangles: np.ndarray
    vertex_offsets: np.ndarray
    triangle_offsets: np.ndarray

    @property
    def building_of_vertex(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.vertex_offsets) - 1), np.diff(self.vertex_offsets))

    @classmethod
    def concatenate(cls, batches: Sequence["BuildingMeshes"]) -> "BuildingMeshes":
        return cls(
            vertices=np.concatenate([batch.vertices for batch in batches]),
            triangles=np.concatenate([batch.triangles for batch in batches]),
            vertex_offsets=np.concatenate([[0], *(np.diff(batch.vertex_offsets) for batch in batches)]).cumsum(),
            triangle_offsets=np.concatenate([[0], *(np.diff(batch.triangle_offsets) for batch in batches)]).cumsum(),
        )

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the minimum and the maximum corner of each building, shape (buildings, 3)."""
        starts = self.vertex_offsets[:-1]
        return np.minimum.reduceat(self.vertices, starts), np.maximum.reduceat(self.vertices, starts)


class TriangleSoup(NamedTuple):
    """Triangles that index `points` (n, 3), in which a building's vertex may occur several times."""

    points: np.ndarray
    building_of_point: np.ndarray
    triangles: np.ndarray


class _Rings(NamedTuple):
    # Shape (points, 3), without each ring's closing point. Z is NaN for a 2D geometry.
    points: np.ndarray
    ring_of_point: np.ndarray
    polygon_of_ring: np.ndarray
    building_of_point: np.ndarray
    # The index of the next point in the same ring.
    next_indices: np.ndarray


def _extract_rings(geometries: np.ndarray) -> _Rings:
    table = RingTable(geometries)
    ring_of_point = table.ring_of_point[table.edge_starts]
    next_indices = np.arange(1, len(ring_of_point) + 1)
    next_indices[np.diff(ring_of_point, append=-1) != 0] = np.flatnonzero(np.diff(ring_of_point, prepend=-1))
    building_of_point = table.geometry_of_ring[ring_of_point]
    return _Rings(table.points[table.edge_starts], ring_of_point, table.face_of_ring, building_of_point, next_indices)


def extrude_footprints(
    footprints: np.ndarray, floor_z: np.ndarray, roof_z: np.ndarray, progress: Progress
) -> TriangleSoup:
    """Return closed prisms. `footprints` are valid or None, with counterclockwise exteriors and clockwise holes."""
    rings = _extract_rings(footprints)
    points = rings.points[:, :2]
    caps = triangulate_polygons(points, rings.ring_of_point, rings.polygon_of_ring, progress)
    # The floor's points come first, and then the roof's.
    roof_offset = len(points)
    starts = np.arange(len(points))
    ends = rings.next_indices
    lower_walls = np.column_stack([starts, ends, ends + roof_offset])
    upper_walls = np.column_stack([starts, ends + roof_offset, starts + roof_offset])
    return TriangleSoup(
        np.concatenate([np.column_stack([points, z[rings.building_of_point]]) for z in (floor_z, roof_z)]),
        np.tile(rings.building_of_point, 2),
        np.concatenate([caps[:, ::-1], caps + roof_offset, lower_walls, upper_walls]),
    )


def triangulate_shells(
    shells: np.ndarray, to_meters: Callable[[np.ndarray], np.ndarray], progress: Progress
) -> TriangleSoup:
    """Triangulate each face in its own plane, keeping its orientation.

    `shells` are 3D multipolygons or None. `to_meters` transforms their x and y, shape (points, 2).
    """
    points, ring_of_point, polygon_of_ring, building_of_point, next_indices = _extract_rings(shells)
    points[:, :2] = to_meters(points[:, :2])
    face_of_point = polygon_of_ring[ring_of_point]
    is_face_start = np.diff(face_of_point, prepend=-1) != 0
    relative = points - points[is_face_start][np.cumsum(is_face_start) - 1]
    is_exterior = (np.diff(polygon_of_ring, prepend=-1) != 0)[ring_of_point]
    # Newell's method.
    products = np.cross(relative[is_exterior], relative[next_indices[is_exterior]])
    normals = np.column_stack([np.bincount(face_of_point[is_exterior], component) for component in products.T])
    # A face is projected along the largest component of its normal, and mirrored if that is negative.
    axes = np.abs(normals).argmax(axis=1)
    is_mirrored = normals[np.arange(len(axes)), axes] < 0
    plane_axes = (axes[:, None] + np.where(is_mirrored[:, None], (2, 1), (1, 2))) % 3
    projected = np.take_along_axis(relative, plane_axes[face_of_point], axis=1)
    triangles = triangulate_polygons(projected, ring_of_point, polygon_of_ring, progress)
    return TriangleSoup(points, building_of_point, triangles)


def merge_vertices(soups: list[TriangleSoup]) -> tuple[BuildingMeshes, np.ndarray]:
    """Return the meshes, with each building's equal vertices merged, and the index of the building of each mesh."""
    points = np.concatenate([soup.points for soup in soups]).round(COORDINATE_DECIMALS)
    building_of_point = np.concatenate([soup.building_of_point for soup in soups])
    point_offsets = np.cumsum([0] + [len(soup.points) for soup in soups[:-1]])
    triangles = np.concatenate([soup.triangles + offset for soup, offset in zip(soups, point_offsets, strict=True)])

    order = np.lexsort((*points.T, building_of_point))
    is_first_occurrence = np.diff(building_of_point[order], prepend=-1) != 0
    is_first_occurrence[1:] |= np.diff(points[order], axis=0).any(axis=1)
    first_occurrences = np.empty_like(order)
    first_occurrences[order] = order[is_first_occurrence][np.cumsum(is_first_occurrence) - 1]
    triangles = first_occurrences[triangles]
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    triangles = triangles[np.argsort(building_of_point[triangles[:, 0]], kind="stable")]

    is_used = np.zeros(len(points), bool)
    is_used[triangles] = True
    point_of_vertex = order[is_used[order]]
    building_indices, vertex_starts, vertex_counts = np.unique(
        building_of_point[point_of_vertex], return_index=True, return_counts=True
    )
    local_indices = np.empty(len(points), np.uint32)
    local_indices[point_of_vertex] = np.arange(len(point_of_vertex)) - np.repeat(vertex_starts, vertex_counts)
    triangle_starts = np.searchsorted(building_of_point[triangles[:, 0]], building_indices)
    meshes = BuildingMeshes(
        vertices=points[point_of_vertex],
        triangles=local_indices[triangles],
        vertex_offsets=np.append(vertex_starts, len(point_of_vertex)),
        triangle_offsets=np.append(triangle_starts, len(triangles)),
    )
    return meshes, building_indices
