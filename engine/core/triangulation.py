"""Triangulates many polygons at once by ear clipping, without adding or removing a vertex.

shapely has a constrained triangulation only from 2.1.
"""

import numpy as np

from ..runtime.progress import NULL_PROGRESS, Progress

# Twice a triangle's area, in square meters, under which its corners are collinear.
COLLINEARITY_TOLERANCE = 1e-8
# A diagonal keeps this distance from other vertices where it can. Two faces that meet at a nearly straight ridge would
# otherwise both cut the same sliver from it, and share a non-manifold edge.
MIN_DIAGONAL_CLEARANCE_M = 0.02
# The vertex count of a batch, padding included.
MAX_BATCH_SIZE = 2**17
MAX_FAN_VERTEX_COUNT = 6


def triangulate_polygons(
    points: np.ndarray, ring_of_point: np.ndarray, polygon_of_ring: np.ndarray, progress: Progress = NULL_PROGRESS
) -> np.ndarray:
    """Return counterclockwise triangles, shape (triangles, 3), as indices into `points` (n, 2), in meters.

    Both index arrays are sorted. A ring does not repeat its first point. The first ring of a polygon is its exterior,
    and runs counterclockwise. Every ring edge is the edge of one triangle, even in an invalid polygon.
    """
    point_indices, polygon_indices = _merge_holes(points, ring_of_point, polygon_of_ring, progress)
    starts = np.flatnonzero(np.diff(polygon_indices, prepend=-1))
    counts = np.diff(starts, append=len(polygon_indices))
    triangles = [np.empty((0, 3), int)]
    is_pending = counts >= 3
    # Most faces are small and convex, and need no containment test.
    for count in range(3, MAX_FAN_VERTEX_COUNT + 1):
        selected = np.flatnonzero(counts == count)
        rings = point_indices[starts[selected, None] + np.arange(count)]
        corners = points[rings]
        before = np.roll(corners, 1, axis=1)
        after = np.roll(corners, -1, axis=1)
        is_convex = (_compute_orientation(before, corners, after) > _compute_clearance(before, after)).all(axis=1)
        triangles += [rings[is_convex][:, [0, index - 1, index]] for index in range(2, count)]
        is_pending[selected[is_convex]] = False
    # Polygons are padded to a power of two, so that there are few batches.
    padded_counts = np.where(is_pending, 2 ** np.ceil(np.log2(counts)).astype(int), 0)
    for padded_count in np.unique(padded_counts[padded_counts > 0]):
        selected = np.flatnonzero(padded_counts == padded_count)
        batch_length = max(MAX_BATCH_SIZE // padded_count, 1)
        for batch in np.split(selected, range(batch_length, len(selected), batch_length)):
            columns = np.arange(padded_count) % counts[batch, None]
            triangles += _clip_ears(points, point_indices[starts[batch, None] + columns], counts[batch], progress)
    return np.concatenate(triangles)


def _compute_orientation(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Return twice the signed area of the triangles, positive if counterclockwise. The last axis is x and y."""
    x = first[..., 0]
    y = first[..., 1]
    return (second[..., 0] - x) * (third[..., 1] - y) - (second[..., 1] - y) * (third[..., 0] - x)


def _compute_clearance(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return twice the area of a triangle on each diagonal whose height is `MIN_DIAGONAL_CLEARANCE_M`."""
    return MIN_DIAGONAL_CLEARANCE_M * np.hypot(end[..., 0] - start[..., 0], end[..., 1] - start[..., 1])


def _clip_ears(points: np.ndarray, rings: np.ndarray, counts: np.ndarray, progress: Progress) -> list[np.ndarray]:
    """Test one vertex of every ring per iteration. Row i of `rings` has `counts[i]` point indices, then padding."""
    columns = np.arange(rings.shape[1])
    previous_columns = (columns - 1) % counts[:, None]
    next_columns = (columns + 1) % counts[:, None]
    # Padding and clipped vertices are NaN, which lies in no triangle.
    coordinates = np.where((columns < counts[:, None])[..., None], points[rings], np.nan)
    remaining_counts = counts.copy()
    cursors = np.zeros(len(rings), int)
    failure_counts = np.zeros(len(rings), int)
    allows_slivers = np.zeros(len(rings), bool)
    rows = np.arange(len(rings))
    triangles = []
    while len(rows):
        progress.check_canceled()
        tips = cursors[rows]
        corners = np.stack([previous_columns[rows, tips], tips, next_columns[rows, tips]], axis=1)
        corner_points = coordinates[rows[:, None], corners]
        orientations = _compute_orientation(*corner_points.swapaxes(0, 1))
        is_last = remaining_counts[rows] == 3
        stalled_rows = rows[~allows_slivers[rows] & (failure_counts[rows] == remaining_counts[rows])]
        allows_slivers[stalled_rows] = True
        failure_counts[stalled_rows] = 0
        clearances = _compute_clearance(corner_points[:, 0], corner_points[:, 2])
        tolerances = np.where(allows_slivers[rows], 0, clearances) + COLLINEARITY_TOLERANCE
        is_ear = (orientations > tolerances) & ~is_last
        is_ear[is_ear] = ~_contains_other_vertex(corner_points[is_ear], coordinates[rows[is_ear]], tolerances[is_ear])
        # An invalid ring may have no ear. After one cycle a collinear vertex is clipped, and after two, any vertex.
        cycle_counts = failure_counts[rows] // remaining_counts[rows]
        is_ear |= (cycle_counts == 1) & (np.abs(orientations) <= COLLINEARITY_TOLERANCE)
        is_clipped = is_ear | is_last | (cycle_counts > 1)
        failure_counts[rows] = np.where(is_ear, 0, failure_counts[rows] + 1)

        clipped_rows = rows[is_clipped]
        before, tip, after = corners[is_clipped].T
        triangles.append(rings[clipped_rows[:, None], corners[is_clipped]])
        next_columns[clipped_rows, before] = after
        previous_columns[clipped_rows, after] = before
        coordinates[clipped_rows, tip] = np.nan
        remaining_counts[clipped_rows] -= 1
        cursors[rows] = corners[:, 2]
        # Skipping a vertex avoids a fan of slivers.
        cursors[clipped_rows] = next_columns[clipped_rows, after]
        rows = rows[~is_last]
    return triangles


def _contains_other_vertex(corners: np.ndarray, vertices: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Return whether each closed triangle, shape (n, 3, 2), contains any of its `vertices` (n, k, 2) but a corner.

    `tolerances` extend the triangles beyond their diagonal, from the last corner to the first.
    """
    # The diagonal excludes most vertices, so it is tested first.
    diagonal_sides = _compute_orientation(corners[:, 2, None], corners[:, 0, None], vertices)
    rows, columns = np.nonzero(diagonal_sides >= -tolerances[:, None])
    first, tip, last = corners[rows].swapaxes(0, 1)
    candidates = vertices[rows, columns]
    is_inside = _compute_orientation(first, tip, candidates) >= -COLLINEARITY_TOLERANCE
    is_inside &= _compute_orientation(tip, last, candidates) >= -COLLINEARITY_TOLERANCE
    for corner in (first, tip, last):
        is_inside &= (candidates[:, 0] != corner[:, 0]) | (candidates[:, 1] != corner[:, 1])
    return np.bincount(rows[is_inside], minlength=len(corners)) > 0


def _merge_holes(
    points: np.ndarray, ring_of_point: np.ndarray, polygon_of_ring: np.ndarray, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point indices of one ring per polygon, and the polygon of each, contiguous by polygon."""
    polygon_of_point = polygon_of_ring[ring_of_point]
    has_holes = np.bincount(polygon_of_ring) > 1
    point_indices = [np.flatnonzero(~has_holes[polygon_of_point])]
    for polygon_index in np.flatnonzero(has_holes):
        progress.check_canceled()
        start, end = np.searchsorted(polygon_of_point, [polygon_index, polygon_index + 1])
        exterior, *holes = np.split(np.arange(start, end), np.flatnonzero(np.diff(ring_of_point[start:end])) + 1)
        point_indices.append(_join_rings(points, exterior, holes))
    merged = np.concatenate(point_indices)
    return merged, polygon_of_point[merged]


def _join_rings(points: np.ndarray, exterior: np.ndarray, holes: list[np.ndarray]) -> np.ndarray:
    """Return one ring that visits every hole, through a shared vertex if it has one, or else through a bridge."""

    def get_vertex_set(ring: np.ndarray) -> set[tuple[float, ...]]:
        return set(map(tuple, points[ring].tolist()))

    # From right to left, a hole's rightmost vertex always has a bridge that crosses no remaining hole.
    pending = [(hole, get_vertex_set(hole)) for hole in sorted(holes, key=lambda hole: -points[hole, 0].max())]
    joined_vertices = get_vertex_set(exterior)
    while pending:
        touching = (index for index, (_, vertices) in enumerate(pending) if not vertices.isdisjoint(joined_vertices))
        hole, vertices = pending.pop(next(touching, 0))
        if _compute_orientation(points[hole[0]], points[hole[:-1]], points[hole[1:]]).sum() > 0:
            hole = hole[::-1]
        if shared_vertices := vertices & joined_vertices:
            shared_vertex = min(shared_vertices)
            hole = np.roll(hole, -(points[hole] == shared_vertex).all(axis=1).argmax())
            ring = points[exterior]
            is_shared = (ring == shared_vertex).all(axis=1)
            target = (is_shared * (1 + _find_facing_vertices(ring, points[hole[1]]))).argmax()
            exterior = np.concatenate([exterior[:target], hole, exterior[target:]])
        else:
            hole = np.roll(hole, -points[hole, 0].argmax())
            target = _find_bridge_target(points[exterior], points[hole[0]])
            exterior = np.concatenate([exterior[: target + 1], hole, hole[:1], exterior[target:]])
        joined_vertices |= vertices
    return exterior


def _find_facing_vertices(ring: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return whether `point` lies in each vertex's interior angle. Of a repeated vertex, one occurrence passes."""
    next_vertices = np.roll(ring, -1, axis=0)
    is_left_of_next = _compute_orientation(ring, next_vertices, point) > COLLINEARITY_TOLERANCE
    is_left_of_previous = np.roll(is_left_of_next, 1)
    is_convex = _compute_orientation(np.roll(ring, 1, axis=0), ring, next_vertices) > 0
    return np.where(is_convex, is_left_of_next & is_left_of_previous, is_left_of_next | is_left_of_previous)


def _find_bridge_target(ring: np.ndarray, source: np.ndarray) -> int:
    """Return the index of the nearest vertex to the right of `source` that is visible from it, or of the nearest."""
    next_vertices = np.roll(ring, -1, axis=0)
    distances = np.linalg.norm(ring - source, axis=1)
    source_sides = _compute_orientation(ring, next_vertices, source)
    candidates = np.flatnonzero(_find_facing_vertices(ring, source) & (ring[:, 0] > source[0] + COLLINEARITY_TOLERANCE))
    for candidate in candidates[np.argsort(distances[candidates])]:
        end = ring[candidate]
        sides = _compute_orientation(source, end, ring)
        is_incident = (ring == end).all(axis=1)
        is_crossed = (sides * np.roll(sides, -1) <= COLLINEARITY_TOLERANCE) & ~is_incident & ~np.roll(is_incident, -1)
        is_crossed &= source_sides * _compute_orientation(ring, next_vertices, end) < -COLLINEARITY_TOLERANCE
        if not is_crossed.any():
            return candidate
    return distances.argmin()
