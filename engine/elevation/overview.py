"""Finds candidates for wide roofs in a sparse, low-resolution overview of a whole data set.

Memory is proportional to the number of cells with data, not to their bounding box.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix, csgraph

# A larger difference between adjacent cells separates two segments, and is a wall if the surface beyond it is level.
MAX_OVERVIEW_STEP_M = 2.0
# The morphological filter removes any roof with fewer cells, without an overview.
MIN_CANDIDATE_CELLS = 36
# A roof that two edges of the data truncate has walls on half of its outer boundary.
MIN_OUTER_WALL_FRACTION = 0.45
# A lower roof is enclosed only once the higher roofs beside it are candidates.
MAX_CANDIDATE_ITERATIONS = 3
# A cell's key is `row * ROW_STRIDE + column`.
ROW_STRIDE = 1 << 32
NO_CELL = -1


class OverviewCells(NamedTuple):
    """The cells with data, in row-major order. Each field has shape (cells,)."""

    rows: np.ndarray
    columns: np.ndarray
    min_z: np.ndarray  # Meters.
    is_ground: np.ndarray  # The cell has the ground class.
    is_building: np.ndarray  # The cell has the building class, and not the ground class.


def find_roof_candidates(cells: OverviewCells) -> list[np.ndarray]:
    """Return the cell indices of each connected group of wide segments that have walls or the building class."""
    keys = cells.rows.astype(np.int64) * ROW_STRIDE + cells.columns
    neighbors = [_find_neighbors(keys, offset) for offset in (1, ROW_STRIDE, -1, -ROW_STRIDE)]
    east, south, _, _ = neighbors
    is_connected_east, is_connected_south = (
        (indices != NO_CELL)
        & (np.abs(cells.min_z - cells.min_z[indices]) < MAX_OVERVIEW_STEP_M)
        & (cells.is_ground == cells.is_ground[indices])
        & (cells.is_building == cells.is_building[indices])
        for indices in (east, south)
    )
    labels = _label_components(is_connected_east, is_connected_south, south)
    is_eligible = (np.bincount(labels) >= MIN_CANDIDATE_CELLS)[labels] & ~cells.is_ground
    is_candidate = _find_enclosed_segments(cells, labels, neighbors, is_eligible)

    is_connected_east, is_connected_south = (
        (indices != NO_CELL) & is_candidate & is_candidate[indices] for indices in (east, south)
    )
    candidate_indices = np.flatnonzero(is_candidate)
    group_labels = _label_components(is_connected_east, is_connected_south, south)[candidate_indices]
    order = np.argsort(group_labels, kind="stable")
    _, starts = np.unique(group_labels[order], return_index=True)
    return np.split(candidate_indices[order], starts)[1:]


def _find_neighbors(keys: np.ndarray, offset: int) -> np.ndarray:
    """Return the index of `key + offset` for each of the sorted `keys`, or `NO_CELL`."""
    indices = np.searchsorted(keys[:-1], keys + offset).astype(np.int32)
    indices[keys[indices] != keys + offset] = NO_CELL
    return indices


def _label_components(is_connected_east: np.ndarray, is_connected_south: np.ndarray, south: np.ndarray) -> np.ndarray:
    """Label the cells by run-length encoding: each run within a row is one node of the graph."""
    runs = np.cumsum(np.r_[False, ~is_connected_east[:-1]], dtype=np.int32)
    edges = runs[is_connected_south], runs[south[is_connected_south]]
    graph = coo_matrix((np.ones(len(edges[0]), bool), edges), shape=(runs[-1] + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][runs]


def _find_enclosed_segments(
    cells: OverviewCells, labels: np.ndarray, neighbors: list[np.ndarray], is_eligible: np.ndarray
) -> np.ndarray:
    """Return the mask of the eligible cells that have the building class, or whose segment has outer walls.

    Only a segment's first and last cell in each row and column count. That excludes its holes: a tower on a podium,
    or a quarry in a plain.
    """
    edges = []
    for indices, lines, order in zip(neighbors, [cells.rows, cells.columns] * 2, (-1, -1, 1, 1), strict=True):
        boundary = np.flatnonzero(is_eligible & ((indices == NO_CELL) | (labels[indices] != labels)))[::order]
        _, first_indices = np.unique(
            labels[boundary].astype(np.int64) * ROW_STRIDE + lines[boundary], return_index=True
        )
        inner = boundary[first_indices]
        edges.append((inner, indices[inner], indices[indices[inner]]))
    inner, outer, beyond = np.concatenate(edges, axis=1)
    has_neighbor = outer != NO_CELL
    is_wall = has_neighbor & (cells.min_z[inner] - cells.min_z[outer] >= MAX_OVERVIEW_STEP_M)
    is_wall &= (beyond == NO_CELL) | (cells.min_z[outer] - cells.min_z[beyond] < MAX_OVERVIEW_STEP_M)

    segment_count = labels.max() + 1
    wall_counts = np.bincount(labels[inner], is_wall, segment_count)
    is_candidate = is_eligible & cells.is_building
    for _ in range(MAX_CANDIDATE_ITERATIONS):
        is_shared_edge = has_neighbor & is_candidate[outer] & ~is_wall
        edge_counts = np.bincount(labels[inner], ~is_shared_edge, segment_count)
        is_candidate |= (wall_counts > MIN_OUTER_WALL_FRACTION * edge_counts)[labels]
    return is_candidate
