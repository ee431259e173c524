"""Extrudes a roof graph to a closed solid: a floor, roof faces, and the walls between different elevations."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import shapely

from .solid import Face, Ring, Solid
from .topology import EXTERIOR, Z_SNAP_DISTANCE_M, Edge, RoofGraph, TopologyError, is_collinear

# Consecutive edges within this distance of one line form one wall.
WALL_TOLERANCE_M = 0.005


def extrude_graph(graph: RoofGraph, planes: np.ndarray, ground_z: float) -> Solid:
    """Return the solid between `ground_z` and `planes`. Raise `TopologyError` if a face has no closed boundary."""
    # The last plane, which `EXTERIOR` indexes, is the ground.
    return _Extruder(graph, [*planes.tolist(), [0, 0, ground_z]]).build_solid()


class _Extruder:
    """Each graph vertex has one solid vertex per distinct elevation, with consecutive indices from the bottom up."""

    def __init__(self, graph: RoofGraph, planes: list[list[float]]) -> None:
        self._planes = planes
        self._coordinates = list(graph.vertices)
        self._labels = {(end, start): EXTERIOR for start, end in graph.labels} | graph.labels
        self._split_crossing_edges()
        self._vertices: list[tuple[float, float, float]] = []
        # By graph vertex and label.
        self._vertex_indices: dict[tuple[int, int], int] = {}
        self._create_vertices()

    def build_solid(self) -> Solid:
        edges_by_label = defaultdict(list)
        for (start, end), label in self._labels.items():
            edges_by_label[label].append((self._vertex_indices[start, label], self._vertex_indices[end, label]))
        faces = [face for label in sorted(edges_by_label) for face in self._create_faces(edges_by_label[label], label)]
        return Solid(np.array(self._vertices), faces + self._create_walls())

    def _get_z(self, vertex: int, label: int) -> float:
        x, y = self._coordinates[vertex]
        a, b, c = self._planes[label]
        return a * x + b * y + c

    def _split_crossing_edges(self) -> None:
        """Add a vertex where the planes on the two sides of an edge cross, so that each wall faces one way."""
        for (start, end), left in list(self._labels.items()):
            if start > end:
                continue
            right = self._labels[end, start]
            start_step, end_step = (self._get_z(vertex, left) - self._get_z(vertex, right) for vertex in (start, end))
            if start_step * end_step >= 0 or min(abs(start_step), abs(end_step)) < Z_SNAP_DISTANCE_M:
                continue
            fraction = start_step / (start_step - end_step)
            first, second = np.array([self._coordinates[start], self._coordinates[end]])
            middle = len(self._coordinates)
            self._coordinates.append((first + fraction * (second - first)).tolist())
            del self._labels[start, end], self._labels[end, start]
            self._labels |= {(start, middle): left, (middle, end): left, (end, middle): right, (middle, start): right}

    def _create_vertices(self) -> None:
        labels_by_vertex = defaultdict(set)
        for (start, _), label in self._labels.items():
            labels_by_vertex[start].add(label)
        for vertex, labels in labels_by_vertex.items():
            x, y = self._coordinates[vertex]
            cluster_min_z = previous_z = -np.inf
            for z, label in sorted((self._get_z(vertex, label), label) for label in labels):
                if z - previous_z >= Z_SNAP_DISTANCE_M:
                    cluster_min_z = z
                    self._vertices.append((x, y, z))
                self._vertices[-1] = x, y, (cluster_min_z + z) / 2
                self._vertex_indices[vertex, label] = len(self._vertices) - 1
                previous_z = z

    def _create_faces(self, edges: list[Edge], label: int) -> list[Face]:
        """Return the roof faces of one plane, or the floor."""
        rings = _chain_edges(edges)
        if len(rings) == 1:
            return [rings]
        polygons = [shapely.Polygon([self._vertices[index][:2] for index in ring]) for ring in rings]
        # The floor faces down, so its exterior ring is clockwise.
        is_exterior = [polygon.exterior.is_ccw != (label == EXTERIOR) for polygon in polygons]
        faces = {index: [rings[index]] for index in np.flatnonzero(is_exterior)}
        for hole_index in np.flatnonzero(~np.array(is_exterior)):
            vertex = self._vertices[rings[hole_index][0]]
            containers = [index for index in faces if shapely.intersects_xy(polygons[index], *vertex[:2])]
            if not containers:
                raise TopologyError(f"A hole of plane {label} lies in no face.")
            faces[min(containers, key=lambda index: polygons[index].area)].append(rings[hole_index])
        return list(faces.values())

    def _create_walls(self) -> list[Face]:
        """Return one face per run of collinear edges that have the higher surface on their left."""
        # By graph edge: the solid's vertices at its start and at its end, from the bottom up.
        sides: dict[Edge, tuple[range, range]] = {}
        ends_by_start = defaultdict(list)
        for (start, end), left in self._labels.items():
            right = self._labels[end, start]
            start_side, end_side = (
                range(self._vertex_indices[vertex, right], self._vertex_indices[vertex, left] + 1)
                for vertex in (start, end)
            )
            if len(start_side) > 1 or len(end_side) > 1:
                if not start_side or not end_side:
                    raise TopologyError(f"The planes cross on edge {start, end}.")
                sides[start, end] = start_side, end_side
                ends_by_start[start].append(end)

        successors = {}
        for (start, middle), (_, side) in sides.items():
            for end in ends_by_start[middle]:
                is_touching = len(set(side).intersection(sides[middle, end][0])) > 1
                coordinates = (self._coordinates[vertex] for vertex in (start, middle, end))
                if is_touching and is_collinear(*coordinates, tolerance=WALL_TOLERANCE_M):
                    successors[start, middle] = middle, end
        walls = []
        for run in self._list_straight_runs(list(sides), successors):
            boundary: set[Edge] = set()
            for edge in run:
                start_side, end_side = sides[edge]
                boundary.update(pairwise([*end_side, *reversed(start_side), end_side[0]]))
            walls.append(_chain_edges((start, end) for start, end in sorted(boundary) if (end, start) not in boundary))
        return walls

    def _list_straight_runs(self, edges: list[Edge], successors: dict[Edge, Edge]) -> list[list[Edge]]:
        """Split the chains and cycles of `successors` wherever a vertex would deviate from the run's chord."""
        runs = []
        remaining = set(edges)
        for first_edge in sorted(remaining.difference(successors.values())) + edges:
            if first_edge not in remaining:
                continue
            run = [first_edge]
            remaining.remove(first_edge)
            while (edge := successors.get(run[-1])) in remaining:
                remaining.remove(edge)
                start, end = self._coordinates[run[0][0]], self._coordinates[edge[1]]
                middles = (self._coordinates[middle] for _, middle in run)
                if not all(is_collinear(start, middle, end, tolerance=WALL_TOLERANCE_M) for middle in middles):
                    runs.append(run)
                    run = []
                run.append(edge)
            runs.append(run)
        return runs


def _chain_edges(edges: Iterable[Edge]) -> list[Ring]:
    successors: dict[int, int] = {}
    for start, end in edges:
        if successors.setdefault(start, end) != end:
            raise TopologyError(f"A face touches itself at vertex {start}.")
    rings = []
    while successors:
        first, vertex = successors.popitem()
        ring = [first]
        while vertex in successors:
            ring.append(vertex)
            vertex = successors.pop(vertex)
        if vertex != first or len(ring) < 3:
            raise TopologyError(f"The ring that starts at vertex {first} is open or degenerate.")
        rings.append(ring)
    return rings
