"""Limits how far a simplified polygon deviates from its original, and transfers Z between the two."""

import numpy as np
import shapely

from .ring_sampling import get_complex_coordinates

MAX_ITERATION_COUNT = 8
# A correction aims at this fraction of the limit, so that the iteration converges in few steps.
TARGET_FRACTION = 0.95
# Keeps a position along a boundary off its ends, where it would select an edge of another polygon.
ARC_LENGTH_MARGIN = 1e-6


def is_within_distance(polygons: np.ndarray, originals: np.ndarray, max_distance: float) -> np.ndarray:
    """Return whether each polygon is valid, and its vertices and the original's lie near the other's boundary."""
    return (shapely.hausdorff_distance(polygons, originals) <= max_distance) & shapely.is_valid(polygons)


def limit_displacement(
    polygons: np.ndarray, originals: np.ndarray, max_distance: float, *, share_vertices: bool = False
) -> np.ndarray:
    """Translate edges along their normals towards `max_distance` of the originals, which preserves right angles.

    The iteration may not converge: check the result with `is_within_distance`. With `share_vertices`, coincident
    vertices of different polygons move together.
    """
    polygons = polygons.copy()
    active_indices = np.arange(len(polygons))
    for _ in range(MAX_ITERATION_COUNT):
        violating_indices = active_indices[
            shapely.hausdorff_distance(polygons[active_indices], originals[active_indices]) > max_distance
        ]
        if not len(violating_indices):
            break
        if not share_vertices:
            active_indices = violating_indices
        polygons[active_indices] = _translate_edges(
            polygons[active_indices],
            originals[active_indices],
            TARGET_FRACTION * max_distance,
            share_vertices=share_vertices,
        )
    return polygons


def _get_offsets_to_boundary(points: np.ndarray, boundaries: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the shortest complex offset that brings each point within `max_distance` of its boundary."""
    geometries = shapely.points(points.real, points.imag)
    distances = shapely.distance(geometries, boundaries)
    is_far = distances > max_distance
    shortest_lines = shapely.shortest_line(geometries[is_far], boundaries[is_far])
    # Each line has two vertices, and the second lies on the boundary.
    nearest_points = get_complex_coordinates(shortest_lines)[1::2]
    offsets = np.zeros(len(points), complex)
    offsets[is_far] = (nearest_points - points[is_far]) * (1 - max_distance / distances[is_far])
    return offsets


def _translate_edges(
    polygons: np.ndarray, originals: np.ndarray, max_distance: float, *, share_vertices: bool
) -> np.ndarray:
    """Run one iteration. Vertices are complex numbers, and edge n runs from vertex n to vertex n + 1."""
    boundaries = shapely.boundary(polygons)
    coordinates, polygon_indices = shapely.get_coordinates(polygons, return_index=True)
    vertices = coordinates @ (1, 1j)
    ring_sizes = shapely.get_num_coordinates(shapely.get_parts(boundaries))
    ring_ends = np.cumsum(ring_sizes) - 1
    edges = np.diff(vertices, append=0)
    edges[ring_ends] = 0
    # A node is a distinct vertex: the two ends of a ring are one node.
    keys = np.c_[coordinates, np.zeros(len(vertices)) if share_vertices else polygon_indices]
    nodes = np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    # A node moves if it is too far from the original boundary, or its edge is too far from an original vertex.
    vertex_offsets = _get_offsets_to_boundary(vertices, shapely.boundary(originals)[polygon_indices], max_distance)
    targets, target_polygon_indices = shapely.get_coordinates(originals, return_index=True)
    target_offsets = -_get_offsets_to_boundary(targets @ (1, 1j), boundaries[target_polygon_indices], max_distance)
    is_far = target_offsets != 0
    nearest_edges = _find_nearest_edges(
        targets[is_far], target_polygon_indices[is_far], boundaries, np.abs(edges), polygon_indices
    )
    offsets = _select_largest_offsets(
        np.concatenate([nodes, nodes[nearest_edges], nodes[nearest_edges + 1]]),
        np.concatenate([vertex_offsets, target_offsets[is_far], target_offsets[is_far]]),
    )
    _preserve_edge_directions(offsets, edges, nodes)
    vertices = vertices + offsets[nodes]
    return shapely.set_coordinates(polygons.copy(), np.c_[vertices.real, vertices.imag])


def _find_nearest_edges(
    points: np.ndarray,
    point_polygon_indices: np.ndarray,
    boundaries: np.ndarray,
    edge_lengths: np.ndarray,
    edge_polygon_indices: np.ndarray,
) -> np.ndarray:
    """Return, for each of `points`, shape (n, 2), the index of the nearest edge of its own polygon."""
    edge_starts = np.cumsum(edge_lengths) - edge_lengths
    first_edges = np.searchsorted(edge_polygon_indices, point_polygon_indices)
    point_boundaries = boundaries[point_polygon_indices]
    arc_lengths = shapely.line_locate_point(point_boundaries, shapely.points(points))
    arc_lengths = np.clip(arc_lengths, ARC_LENGTH_MARGIN, shapely.length(point_boundaries) - ARC_LENGTH_MARGIN)
    return np.searchsorted(edge_starts, arc_lengths + edge_starts[first_edges], side="right") - 1


def _preserve_edge_directions(offsets: np.ndarray, edges: np.ndarray, nodes: np.ndarray) -> None:
    """Update the nodes' `offsets` in place, so that both ends of an edge move by the larger of their normal shifts."""
    edge_indices = np.flatnonzero(edges)
    start_nodes, end_nodes = nodes[edge_indices], nodes[edge_indices + 1]
    # Each edge is listed twice, once in each direction.
    normals = np.tile(1j * edges[edge_indices] / np.abs(edges[edge_indices]), 2)
    source_nodes = np.concatenate([start_nodes, end_nodes])
    target_nodes = np.concatenate([end_nodes, start_nodes])
    source_shifts = (offsets[source_nodes] / normals).real
    target_shifts = (offsets[target_nodes] / normals).real
    corrections = np.where(np.abs(source_shifts) > np.abs(target_shifts), source_shifts - target_shifts, 0)
    np.add.at(offsets, target_nodes, corrections * normals)


def _select_largest_offsets(indices: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the offset of the largest magnitude for each index."""
    order = np.argsort(np.abs(offsets), kind="stable")
    largest = np.zeros(indices.max() + 1, complex)
    # The last assignment to an index takes effect.
    largest[indices[order]] = offsets[order]
    return largest


def transfer_z(polygons: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Give each vertex the Z of the nearest point on the boundary of its original, if that has Z."""
    polygons = polygons.copy()
    has_z = shapely.has_z(originals) & ~shapely.has_z(polygons) & ~shapely.is_empty(polygons)
    has_z &= shapely.get_type_id(originals) != shapely.GeometryType.GEOMETRYCOLLECTION
    coordinates, indices = shapely.get_coordinates(polygons[has_z], return_index=True)
    boundaries = shapely.boundary(originals[has_z])[indices]
    positions = shapely.line_locate_point(boundaries, shapely.points(coordinates))
    elevations = shapely.get_z(shapely.line_interpolate_point(boundaries, positions))
    polygons[has_z] = shapely.set_coordinates(shapely.force_3d(polygons[has_z]), np.c_[coordinates, elevations])
    return polygons
