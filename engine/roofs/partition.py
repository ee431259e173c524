"""Partitions a footprint along candidate lines, and assigns a roof plane to each cell by energy minimization.

The energy is that of Peters et al. (2022): the cells' fit to the points, plus the length of the edges between
different planes. It is minimized by alpha expansion (Boykov, Veksler and Zabih, 2001).
"""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import breadth_first_order, connected_components, maximum_flow

from .planes import MIN_TOLERANCE_M, PlaneSegmentation, compute_plane_distances, evaluate_planes

# The energy is in m3: a point costs its distance from the plane, truncated, times the area that it represents.
MAX_POINT_COST_M = 0.6
# Points of no plane have a lower weight, since they may be facades or vegetation.
UNASSIGNED_POINT_WEIGHT = 0.4
# An edge costs its length times the sum of a constant and a fraction of its truncated step height.
EDGE_COST_M2 = 0.012
STEP_COST_M = 0.06
MAX_COSTED_STEP_M = 0.5
# A plane is a candidate for the cells within this distance of its points' bounding box.
MAX_PLANE_EXTENSION_M = 4.0
# A roof stays this far above the ground, and at most this far above the highest point of any plane.
MIN_ROOF_HEIGHT_M = 0.3
MAX_ROOF_OVERSHOOT_M = 1.5
FORBIDDEN_COST_M3 = 1000.0
# The maximum flow algorithm needs int32 capacities.
CAPACITY_UNITS_PER_M3 = 100_000
MAX_EXPANSION_ROUNDS = 2
MIN_FACE_AREA_M2 = 0.7
# This many points of one plane, this far from their cell's plane, show that a line is missing.
MIN_MISFIT_POINT_COUNT = 6
MIN_MISFIT_DISTANCE_M = 0.25


@dataclass(frozen=True)
class Partition:
    # Polygons that cover the footprint, and each one's plane index.
    cells: np.ndarray
    labels: np.ndarray


def list_directed_edges(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges (edges, 2, 2), directed with the interior on their left, and each edge's polygon index."""
    rings, polygon_indices = shapely.get_rings(polygons, return_index=True)
    is_exterior = np.diff(polygon_indices, prepend=-1) != 0
    coordinates, ring_indices = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(ring_indices[:-1] == ring_indices[1:])
    is_reversed = (shapely.is_ccw(rings) != is_exterior)[ring_indices[starts]]
    edges = coordinates[np.column_stack([starts + is_reversed, starts + ~is_reversed])]
    return edges, polygon_indices[ring_indices[starts]]


def locate_points(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the index of a cell that contains each point, or -1."""
    cell_indices = np.full(len(points), -1)
    matches = shapely.STRtree(shapely.points(points[:, :2])).query(cells, predicate="intersects")
    cell_indices[matches[1]] = matches[0]
    return cell_indices


class RoofArrangement:
    """The cells into which `lines` (lines, 2, 2) divide `footprint`, and the cost of each plane in each cell."""

    def __init__(
        self,
        footprint: shapely.Polygon,
        lines: np.ndarray,
        points: np.ndarray,
        segmentation: PlaneSegmentation,
        ground_z: float,
    ) -> None:
        linework = shapely.union_all([footprint.boundary, shapely.multilinestrings(shapely.linestrings(lines))])
        cells = shapely.get_parts(shapely.polygonize([linework]))
        interior_points = shapely.get_coordinates(shapely.point_on_surface(cells))
        self._cells = cells[shapely.contains_xy(footprint, *interior_points.T)]
        self._planes = segmentation.planes
        # Noisy points need more smoothing.
        self._noise_factor = segmentation.tolerance / MIN_TOLERANCE_M
        edges, cell_indices = list_directed_edges(self._cells)
        self._edges, self._edge_cells = _match_shared_edges(edges, cell_indices)
        self._edge_lengths = np.linalg.norm(self._edges[:, 0] - self._edges[:, 1], axis=1)
        self._max_edge_costs = shapely.length(self._cells) * (EDGE_COST_M2 + STEP_COST_M * MAX_COSTED_STEP_M)

        self._point_cells = np.maximum(locate_points(self._cells, points), 0)
        self._costs = self._compute_fit_costs(points, segmentation) * (footprint.area / len(points))
        vertex_z = evaluate_planes(self._planes[:, None], edges[:, 0])
        max_z = points[segmentation.labels >= 0, 2].max() + MAX_ROOF_OVERSHOOT_M
        plane_indices, edge_indices = np.nonzero((vertex_z < ground_z + MIN_ROOF_HEIGHT_M) | (vertex_z > max_z))
        self._costs[plane_indices, cell_indices[edge_indices]] = FORBIDDEN_COST_M3

    def find_misfit_groups(self, points: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """Return the groups of points of one plane that lie in a cell whose best plane does not fit them."""
        cell_planes = self._planes[self._costs.argmin(axis=0)[self._point_cells]]
        is_misfit = (labels >= 0) & (compute_plane_distances(cell_planes, points) > MIN_MISFIT_DISTANCE_M)
        keys = np.where(is_misfit, self._point_cells * len(self._planes) + labels, -1)
        unique_keys, counts = np.unique(keys[is_misfit], return_counts=True)
        return [points[keys == key] for key in unique_keys[counts >= MIN_MISFIT_POINT_COUNT]]

    def assign_planes(self, smoothness: float = 1) -> Partition:
        """Return the partition of least energy. `smoothness` multiplies the cost of the edges."""
        smoothness *= self._noise_factor
        labels = self._costs.argmin(axis=0)
        order = np.argsort(-np.bincount(labels, shapely.area(self._cells), len(self._planes)), kind="stable")
        # A plane is expanded again only after a change among its candidate cells.
        is_pending = np.ones(len(self._planes), bool)
        for label in np.tile(order, MAX_EXPANSION_ROUNDS):
            if is_pending[label]:
                changed = self._expand_label(labels, label, smoothness)
                labels[changed] = label
                is_pending |= self._is_candidate[:, changed].any(axis=1)
                is_pending[label] = False
        self._absorb_small_faces(labels, smoothness)
        return Partition(self._cells, labels)

    def _absorb_small_faces(self, labels: np.ndarray, smoothness: float) -> None:
        """Relabel each face below `MIN_FACE_AREA_M2` in place, with the adjacent plane that gives the least energy."""
        is_interior = labels[self._edge_cells[0]] == labels[self._edge_cells[1]]
        adjacency = csr_matrix((np.ones(is_interior.sum()), self._edge_cells[:, is_interior]), shape=(len(labels),) * 2)
        _, faces = connected_components(adjacency, directed=False)
        areas = np.bincount(faces, shapely.area(self._cells))
        for face in np.argsort(areas, kind="stable")[: np.sum(areas < MIN_FACE_AREA_M2)]:
            is_member = faces == face
            is_first, is_second = is_member[self._edge_cells]
            edge_indices = np.flatnonzero(is_first != is_second)
            if areas[face] >= MIN_FACE_AREA_M2 or not len(edge_indices):
                continue
            neighbors = self._edge_cells[is_first[edge_indices].astype(int), edge_indices]
            candidates = labels[neighbors, None]
            costs = self._costs[candidates, np.flatnonzero(is_member)].sum(axis=1)
            costs += smoothness * self._compute_edge_costs(edge_indices, candidates, candidates.T).sum(axis=1)
            if costs.min() < FORBIDDEN_COST_M3:
                target = neighbors[costs.argmin()]
                labels[is_member] = labels[target]
                faces[is_member] = faces[target]
                areas[faces[target]] += areas[face]

    def _compute_fit_costs(self, points: np.ndarray, segmentation: PlaneSegmentation) -> np.ndarray:
        """Return the sum of the point costs, shape (planes, cells). Also sets `_is_candidate`, of the same shape."""
        weights = np.where(segmentation.labels >= 0, 1, UNASSIGNED_POINT_WEIGHT)
        bounds = shapely.bounds(self._cells)
        costs = np.empty((len(self._planes), len(self._cells)))
        self._is_candidate = np.empty(costs.shape, bool)
        for label, plane in enumerate(self._planes):
            members = points[segmentation.labels == label, :2]
            gaps = np.maximum(bounds[:, :2] - members.max(axis=0), members.min(axis=0) - bounds[:, 2:])
            self._is_candidate[label] = gaps.max(axis=1) < MAX_PLANE_EXTENSION_M
            point_costs = np.minimum(compute_plane_distances(plane, points), MAX_POINT_COST_M)
            costs[label] = np.bincount(self._point_cells, weights * point_costs, len(self._cells))
        self._is_candidate |= ~self._is_candidate.any(axis=0)
        # The penalty keeps a distant plane out of a cell that has no points.
        return costs + MAX_POINT_COST_M * ~self._is_candidate

    def _compute_edge_costs(self, edge_indices: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the cost of each edge between the labels `first` and `second`. It is a metric on labels."""
        differences = self._planes[first] - self._planes[second]
        steps = np.abs(evaluate_planes(differences[..., None, :], self._edges[edge_indices]))
        mean_steps = np.minimum((steps[..., 0] + steps[..., 1]) / 2, MAX_COSTED_STEP_M)
        return self._edge_lengths[edge_indices] * (EDGE_COST_M2 * (first != second) + STEP_COST_M * mean_steps)

    def _expand_label(self, labels: np.ndarray, label: int, smoothness: float) -> np.ndarray:
        """Return the indices of the cells that change to `label` in the optimal expansion move: a minimum cut."""
        cell_count = len(labels)
        change_costs = self._costs[label] - self._costs[labels, np.arange(cell_count)]
        # A cell cannot change if its fit would worsen by more than all its edges can cost.
        is_variable = self._is_candidate[label] & (labels != label) & (change_costs < smoothness * self._max_edge_costs)
        variables = np.flatnonzero(is_variable)
        edge_indices = np.flatnonzero(is_variable[self._edge_cells].any(axis=0))
        first, second = self._edge_cells[:, edge_indices]
        new_labels = np.where(is_variable, label, labels)
        # The edge costs if neither, the first, the second or both of the cells change.
        neither, first_only, second_only, both = smoothness * self._compute_edge_costs(
            edge_indices,
            np.array([labels[first], new_labels[first], labels[first], new_labels[first]]),
            np.array([labels[second], labels[second], new_labels[second], new_labels[second]]),
        )
        change_costs += np.bincount(first, first_only - neither, cell_count)
        change_costs += np.bincount(second, both - first_only, cell_count)
        change_costs = change_costs[variables]
        if not (change_costs < 0).any():
            return variables[:0]

        # Cells on the source's side of the cut change their label.
        is_coupled = is_variable[first] & is_variable[second]
        nodes = np.cumsum(is_variable) - 1
        source, sink = len(variables), len(variables) + 1
        tails = np.concatenate([nodes[second[is_coupled]], np.where(change_costs < 0, source, nodes[variables])])
        heads = np.concatenate([nodes[first[is_coupled]], np.where(change_costs < 0, nodes[variables], sink)])
        capacities = np.concatenate([(first_only + second_only - neither - both)[is_coupled], np.abs(change_costs)])
        capacities = np.rint(np.clip(capacities, 0, FORBIDDEN_COST_M3) * CAPACITY_UNITS_PER_M3).astype(np.int32)
        graph = csr_matrix((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
        residual = graph - maximum_flow(graph, source, sink).flow
        residual.eliminate_zeros()
        return variables[breadth_first_order(residual, source, return_predecessors=False)[1:]]


def _match_shared_edges(edges: np.ndarray, cell_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges that two cells share, and the indices of those cells, shape (2, edges)."""
    keys = np.sort(edges @ [1, 1j], axis=1)
    order = np.lexsort(keys.T)
    matches = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
    return edges[order[matches]], cell_indices[np.array([order[matches], order[matches + 1]])]
