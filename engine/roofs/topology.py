"""Dissolves a labeled partition into a planar graph that can be extruded to a two-manifold."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from .partition import Partition, list_directed_edges
from .planes import evaluate_planes

EXTERIOR = -1
# Closer vertices are merged.
SNAP_DISTANCE_M = 0.008
# A vertex between two edges is removed if it lies within this distance of the straight line.
COLLINEAR_TOLERANCE_M = 0.001
# Roof elevations at one vertex that span less are merged, so no vertex is more than half of this off its plane.
Z_SNAP_DISTANCE_M = 0.016
# The radius of the patch that replaces a non-manifold vertex, in each attempt.
PATCH_RADII_M = (0.12, 0.05, 0.2)

# A directed edge: the indices of its start and end vertices.
Edge = tuple[int, int]


class TopologyError(Exception):
    """The partition cannot be extruded to a valid solid."""


@dataclass(frozen=True)
class RoofGraph:
    # The (x, y) of each vertex.
    vertices: list[list[float]]
    # The plane index on the left of each directed edge. An edge of the outline has no opposite edge.
    labels: dict[Edge, int]


def build_roof_graph(partition: Partition, planes: np.ndarray, footprint: shapely.Polygon) -> RoofGraph:
    """Return the boundaries between the cells of different planes. Raise `TopologyError` if they are inconsistent."""
    graph = _dissolve_cells(partition, footprint)
    for radius in PATCH_RADII_M:
        patches = _find_non_manifold_vertices(graph, planes)
        if not patches:
            break
        for vertex, label in patches.items():
            partition = _insert_patch(partition, shapely.Point(graph.vertices[vertex]).buffer(radius, 1), label)
        graph = _dissolve_cells(partition, footprint)
    return _remove_collinear_vertices(graph)


def _dissolve_cells(partition: Partition, footprint: shapely.Polygon) -> RoofGraph:
    edges, cell_indices = list_directed_edges(partition.cells)
    # A cluster of vertices is represented by its first member, so the footprint's corners do not move.
    corners = shapely.get_coordinates(footprint)
    coordinates = np.concatenate([corners, edges.reshape(-1, 2)])
    _, first_indices, inverse = np.unique(coordinates @ [1, 1j], return_index=True, return_inverse=True)
    pairs = cKDTree(coordinates[first_indices]).query_pairs(SNAP_DISTANCE_M, output_type="ndarray")
    cluster_count, clusters = connected_components(
        coo_matrix((np.ones(len(pairs)), pairs.T), shape=(len(first_indices),) * 2), directed=False
    )
    starts, ends = clusters[inverse[len(corners) :]].reshape(-1, 2).T
    representatives = np.full(cluster_count, len(coordinates))
    np.minimum.at(representatives, clusters, first_indices)
    vertices = coordinates[representatives]
    boundaries = _cancel_opposite_edges(np.column_stack([starts, ends, partition.labels[cell_indices]]))
    boundaries = _cancel_opposite_edges(_split_at_vertices(boundaries, vertices))
    labels = {(start, end): label for start, end, label in boundaries.tolist()}
    if len(labels) < len(boundaries):
        raise TopologyError("Two planes lie on the same side of an edge.")
    return RoofGraph(vertices.tolist(), labels)


def _cancel_opposite_edges(edges: np.ndarray) -> np.ndarray:
    """Return the rows (start, end, label) that have a length, and no opposite row with the same label."""
    starts, ends, labels = edges.astype(np.int64).T
    keys = (np.minimum(starts, ends) * (edges.max() + 1) + np.maximum(starts, ends)) * (labels.max() + 1) + labels
    _, indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    directions = np.sign(ends - starts)
    net_directions = np.bincount(groups, directions)
    indices = indices[net_directions != 0]
    if not len(indices):
        raise TopologyError("The footprint is narrower than the snap distance.")
    is_reversed = net_directions[net_directions != 0] * directions[indices] < 0
    return np.where(is_reversed[:, None], edges[indices][:, [1, 0, 2]], edges[indices])


def _split_at_vertices(edges: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Split the rows (start, end, label) at the vertices that lie on them, so that spikes of zero width cancel."""
    used = np.unique(edges[:, 0])
    edge_indices, matches = shapely.STRtree(shapely.points(vertices[used])).query(
        shapely.linestrings(vertices[edges[:, :2]]), predicate="dwithin", distance=COLLINEAR_TOLERANCE_M
    )
    distances = np.linalg.norm(vertices[used[matches]] - vertices[edges[edge_indices, 0]], axis=1)
    order = np.lexsort((distances, edge_indices))
    edge_indices, path = edge_indices[order], used[matches[order]]
    return np.column_stack([path[:-1], path[1:], edges[edge_indices[:-1], 2]])[np.diff(edge_indices) == 0]


def _find_non_manifold_vertices(graph: RoofGraph, planes: np.ndarray) -> dict[int, int]:
    """Return the vertices around which a plane recurs or the elevation has two maxima, each with its highest plane."""
    neighbors = _list_neighbors(graph)
    patches = {}
    for vertex, adjacent in neighbors.items():
        if len(adjacent) < 4:
            continue
        ends = np.array(list(adjacent))
        offsets = np.array([graph.vertices[end] for end in ends]) - graph.vertices[vertex]
        ends = ends[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
        labels = np.array([graph.labels.get((vertex, end), EXTERIOR) for end in ends.tolist()])
        z = evaluate_planes(planes[labels], np.array(graph.vertices[vertex]))
        z[labels == EXTERIOR] = z.min() - 1
        rises = np.roll(z, 1) - z
        signs = np.sign(rises[np.abs(rises) > Z_SNAP_DISTANCE_M / 2])
        if len(set(labels)) < len(labels) or (signs != np.roll(signs, 1)).sum() > 2:
            patches[vertex] = int(labels[z.argmax()])
    return patches


def _insert_patch(partition: Partition, patch: shapely.Polygon, label: int) -> Partition:
    is_affected = shapely.intersects(partition.cells, patch)
    affected = partition.cells[is_affected]
    outside, outside_indices = shapely.get_parts(shapely.difference(affected, patch), return_index=True)
    inside = shapely.get_parts(shapely.intersection(affected, patch))
    cells = np.concatenate([partition.cells[~is_affected], outside, inside])
    labels = np.concatenate(
        [partition.labels[~is_affected], partition.labels[is_affected][outside_indices], np.full(len(inside), label)]
    )
    has_area = shapely.area(cells) > 0
    return Partition(cells[has_area], labels[has_area])


def _list_neighbors(graph: RoofGraph) -> dict[int, set[int]]:
    neighbors = defaultdict(set)
    for start, end in graph.labels:
        neighbors[start].add(end)
        neighbors[end].add(start)
    return neighbors


def _remove_collinear_vertices(graph: RoofGraph) -> RoofGraph:
    labels = dict(graph.labels)
    neighbors = _list_neighbors(graph)
    for vertex, adjacent in neighbors.items():
        if len(adjacent) != 2:
            continue
        first, second = adjacent
        if second in neighbors[first] or not is_collinear(
            *(graph.vertices[index] for index in (first, vertex, second))
        ):
            continue
        for start, end in ((first, second), (second, first)):
            label = labels.pop((start, vertex), None)
            if label != labels.pop((vertex, end), None):
                raise TopologyError(f"The plane changes along a boundary at vertex {vertex}.")
            if label is not None:
                labels[start, end] = label
            neighbors[start].remove(vertex)
            neighbors[start].add(end)
    return RoofGraph(graph.vertices, labels)


def is_collinear(
    start: list[float], middle: list[float], end: list[float], *, tolerance: float = COLLINEAR_TOLERANCE_M
) -> bool:
    """Return whether `middle` lies between `start` and `end`, within `tolerance`."""
    chord = complex(*end) - complex(*start)
    if not chord:
        return False
    relative = (complex(*middle) - complex(*start)) / chord
    return 0 < relative.real < 1 and abs(relative.imag * chord) < tolerance
