"""Partitions sampled rings into straight walls, by penalized least squares.

The cost of a partition is the sum of the squared distances from the points to their walls, plus a penalty per wall.
A wall is parallel to the ring's dominant direction, perpendicular to it, or oblique. An oblique wall has a higher
penalty, so that it is chosen only where the building is clearly not rectilinear.

Dynamic programming finds the partition of minimum cost. Its breakpoints are restricted to the candidate corners that
Douglas-Peucker simplification retains, and all rings are processed together, one candidate at a time:

    min_cost[end] = min(min_cost[start] + wall_cost(start, end, orientation) for all start < end and orientations)

Points are complex numbers z = x + iy in cells, with x along the dominant direction. For the points of a wall, with
centroid c and central second moments Sxx, Syy and Sxy:

    scatter    = sum(|z - c|^2) = Sxx + Syy
    anisotropy = sum((z - c)^2) = Sxx - Syy + 2i Sxy

The sum of squared distances to a line through c is (scatter - anisotropy.real) / 2 for a parallel line, and
(scatter + anisotropy.real) / 2 for a perpendicular one. The total least squares line has half the angle of the
anisotropy, and its sum is (scatter - |anisotropy|) / 2. Prefix sums give these for any wall in constant time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from .ring_sampling import SampledRings

# The orientation of a wall relative to the dominant direction.
PARALLEL, PERPENDICULAR, OBLIQUE = ORIENTATIONS = range(3)
# Both are multiples of `wall_penalty`: the penalty of an oblique wall, and its additional penalty per point.
OBLIQUE_PENALTY_FACTOR = 2.2
OBLIQUE_POINT_PENALTY_FACTOR = 0.03
CORNER_TOLERANCE_CELLS = 0.65
# Keeps the time linear in a ring's length. A wall that spans more candidates is split, and merged again later.
MAX_CANDIDATES_PER_WALL = 48


@dataclass
class Wall:
    """A run of consecutive points z of a ring, represented by its moments."""

    start_point: complex
    orientation: int
    point_count: float
    # sum(z) and sum(z^2).
    point_sum: complex
    square_sum: complex

    @property
    def centroid(self) -> complex:
        return self.point_sum / self.point_count

    @property
    def anisotropy(self) -> complex:
        return self.square_sum - self.point_sum * self.centroid

    def extend(self, other: "Wall") -> None:
        """Add the points of `other`, which follows this wall."""
        self.point_count += other.point_count
        self.point_sum += other.point_sum
        self.square_sum += other.square_sum


class _Candidates(NamedTuple):
    """The candidate corners of all rings. A ring's first point is both its first and its last candidate."""

    # Per candidate: its index in `SampledRings.points`. That of a ring's last candidate is the ring's exclusive end.
    point_indices: np.ndarray
    # Per ring.
    first_indices: np.ndarray
    counts: np.ndarray


def fit_walls(rings: SampledRings, wall_penalty: float, tolerance_scales: np.ndarray) -> list[list[Wall]]:
    """Return the walls of each ring, in order.

    `wall_penalty` is in square cells. `tolerance_scales` has one factor of at least 1 per ring: a larger one gives
    fewer walls.
    """
    candidates = _find_candidate_corners(rings)
    prefix_moments = _compute_prefix_moments(rings.points)[:, candidates.point_indices]
    predecessors, orientations = _solve_partitions(candidates, prefix_moments, wall_penalty, tolerance_scales)
    wall_moments = (prefix_moments - prefix_moments[:, predecessors]).T
    walls_by_ring = []
    for first_index, count in zip(candidates.first_indices.tolist(), candidates.counts.tolist(), strict=True):
        # Backtrack from the ring's last candidate.
        walls = []
        end = first_index + count - 1
        while end > first_index:
            start = predecessors[end]
            point_count, point_sum, square_sum, _ = wall_moments[end].tolist()
            start_point = complex(rings.points[candidates.point_indices[start]])
            walls.append(Wall(start_point, int(orientations[end]), point_count.real, point_sum, square_sum))
            end = start
        walls_by_ring.append(walls[::-1])
    return walls_by_ring


def _find_candidate_corners(rings: SampledRings) -> _Candidates:
    # Each ring is closed with a copy of its first point.
    ring_indices = np.repeat(np.arange(len(rings.point_counts)), rings.point_counts + 1)
    point_indices = np.arange(len(ring_indices)) - ring_indices
    start_indices = rings.start_indices[ring_indices]
    points = rings.points[start_indices + (point_indices - start_indices) % rings.point_counts[ring_indices]]
    # The Z coordinate carries the point index through the simplification.
    lines = shapely.linestrings(points.real, points.imag, point_indices, indices=ring_indices)
    simplified = shapely.simplify(lines, CORNER_TOLERANCE_CELLS, preserve_topology=False)
    retained_indices = shapely.get_coordinates(simplified, include_z=True)[:, 2].astype(int)
    counts = shapely.get_num_coordinates(simplified)
    return _Candidates(retained_indices, first_indices=np.cumsum(counts) - counts, counts=counts)


def _compute_prefix_moments(points: np.ndarray) -> np.ndarray:
    """Return shape (4, len(points) + 1). Column n has the sums of 1, z, z^2 and |z|^2 over `points[:n]`."""
    moments = np.zeros((4, len(points) + 1), complex)
    np.cumsum([np.ones_like(points), points, points**2, np.abs(points) ** 2], axis=1, out=moments[:, 1:])
    return moments


def _compute_fit_costs(moments: np.ndarray, penalties: np.ndarray, point_penalties: np.ndarray) -> np.ndarray:
    """Return the squared error of each wall, plus the extra penalty if oblique. The last axis is the orientation."""
    point_counts, point_sums, square_sums, squared_norm_sums = moments
    divisors = np.maximum(point_counts.real, 1)
    scatter = squared_norm_sums.real - np.abs(point_sums) ** 2 / divisors
    anisotropy = square_sums - point_sums**2 / divisors
    oblique_penalties = penalties * (OBLIQUE_PENALTY_FACTOR - 1) + point_penalties * point_counts.real
    doubled_costs = [
        scatter - anisotropy.real,
        scatter + anisotropy.real,
        scatter - np.abs(anisotropy) + 2 * oblique_penalties,
    ]
    return np.stack(doubled_costs, axis=-1) / 2


def _solve_partitions(
    candidates: _Candidates, prefix_moments: np.ndarray, wall_penalty: float, tolerance_scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each candidate, the start candidate and the orientation of the optimal wall that ends there."""
    # Squared error grows with the cube of a feature's size: its length times its squared depth.
    ring_penalties = wall_penalty * tolerance_scales**3
    # With a cubic scale here too, a long oblique wall would be fitted as a staircase.
    ring_point_penalties = OBLIQUE_POINT_PENALTY_FACTOR * wall_penalty * tolerance_scales**2
    candidate_count = len(candidates.point_indices)
    min_costs = np.zeros(candidate_count)
    predecessors = np.zeros(candidate_count, int)
    orientations = np.zeros(candidate_count, int)
    for index_in_ring in range(1, candidates.counts.max()):
        is_active = candidates.counts > index_in_ring
        ends = candidates.first_indices[is_active] + index_in_ring
        # Shape (ring, start), with the nearest start first.
        starts = ends[:, None] - np.arange(1, min(index_in_ring, MAX_CANDIDATES_PER_WALL) + 1)
        moments = prefix_moments[:, ends, None] - prefix_moments[:, starts]
        penalties = ring_penalties[is_active, None]
        fit_costs = _compute_fit_costs(moments, penalties, ring_point_penalties[is_active, None])
        # Shape (ring, start * orientation).
        costs = (fit_costs + (penalties + min_costs[starts])[..., None]).reshape(len(ends), -1)
        best_starts, best_orientations = np.divmod(costs.argmin(axis=1), len(ORIENTATIONS))
        min_costs[ends] = costs.min(axis=1)
        predecessors[ends] = ends - 1 - best_starts
        orientations[ends] = best_orientations
    return predecessors, orientations
