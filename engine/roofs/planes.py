"""Segments the points of one building into roof planes, by region growing on a k-nearest-neighbor graph."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

UNASSIGNED = -1
# Both counts include the point itself.
NEIGHBOR_COUNT = 12
NORMAL_NEIGHBOR_COUNT = 8
# A steeper plane is a facade.
MAX_SLOPE_DEGREES = 72
MAX_NORMAL_ANGLE_DEGREES = 30
# A smaller segment is a chimney or a part of a tree crown.
MIN_PLANE_AREA_M2 = 1.2
MIN_PLANE_POINT_COUNT = 7
# The standard deviation across a segment. A narrower one is a gutter or a wire, and does not determine a plane.
MIN_PLANE_SPREAD_M = 0.15
# The distance tolerance is this multiple of the measured noise, within the limits below.
TOLERANCE_NOISE_FACTOR = 5
MIN_TOLERANCE_M = 0.10
MAX_TOLERANCE_M = 0.20
NOISE_PERCENTILE = 35
# A seed's local residual is below this fraction of the tolerance.
MAX_SEED_RESIDUAL_FRACTION = 0.6
# A growing segment's plane is refitted each time its point count grows by this factor.
REFIT_GROWTH_FACTOR = 1.5
# Adjacent segments are merged if their common plane fits each within this fraction of the tolerance, as an RMS.
MAX_MERGE_RESIDUAL_FRACTION = 0.45
REFINEMENT_ITERATIONS = 2
# A point is covered if neighbors on planes this much higher leave no wider sector around it.
MIN_COVER_HEIGHT_M = 0.5
MAX_COVER_GAP_DEGREES = 160


@dataclass(frozen=True)
class PlaneSegmentation:
    # Shape (points,): each point's index into `planes`, or `UNASSIGNED` for facades, vegetation and small objects.
    labels: np.ndarray
    # Shape (planes, 3): the coefficients (a, b, c) of z = a * x + b * y + c.
    planes: np.ndarray
    # The largest distance of a point from its plane, in meters.
    tolerance: float
    # Shape (points,): the points that have a plane, or whose neighborhood is planar and neither a facade nor covered.
    is_roof: np.ndarray


def segment_planes(points: np.ndarray, density: float) -> PlaneSegmentation:
    """Return the connected planar segments of `points` that are large and flat enough to be roof faces.

    `points` is float64 of shape (points, 3), in meters from an origin near the building. `density` is in points per m2.
    The result is deterministic. It has no planes if there are fewer than `NEIGHBOR_COUNT` points.
    """
    if len(points) < NEIGHBOR_COUNT:
        labels = np.full(len(points), UNASSIGNED)
        return PlaneSegmentation(labels, np.empty((0, 3)), MIN_TOLERANCE_M, np.ones(len(points), bool))
    _, neighbors = cKDTree(points).query(points, NEIGHBOR_COUNT)
    normals, residuals = _estimate_normals(points[neighbors[:, :NORMAL_NEIGHBOR_COUNT]])
    noise = np.percentile(residuals, NOISE_PERCENTILE)
    tolerance = float(np.clip(TOLERANCE_NOISE_FACTOR * noise, MIN_TOLERANCE_M, MAX_TOLERANCE_M))
    min_point_count = max(MIN_PLANE_POINT_COUNT, round(MIN_PLANE_AREA_M2 * density))

    is_planar = residuals < MAX_SEED_RESIDUAL_FRACTION * tolerance
    is_planar &= np.abs(normals[:, 2]) > np.cos(np.radians(MAX_SLOPE_DEGREES))
    order = np.argsort(residuals, kind="stable")
    labels = _RegionGrower(points, neighbors, normals, tolerance).grow_segments(
        order[is_planar[order]], min_point_count
    )
    is_covered = _find_covered_points(points, labels)
    for _ in range(REFINEMENT_ITERATIONS):
        labels = _merge_coplanar_segments(points, labels, neighbors, tolerance)
        labels = _assign_to_nearest_plane(points, labels, neighbors, tolerance)
        labels[is_covered] = UNASSIGNED
        labels = _remove_invalid_segments(points, labels, min_point_count)
    planes = _solve_planes(_compute_moments(points, labels))
    return PlaneSegmentation(labels, planes, tolerance, is_planar & ~is_covered | (labels != UNASSIGNED))


def evaluate_planes(planes: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return the z of `planes` (..., 3) at `coordinates` (..., 2 or 3). The leading dimensions are broadcast."""
    return planes[..., 0] * coordinates[..., 0] + planes[..., 1] * coordinates[..., 1] + planes[..., 2]


def compute_plane_distances(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the perpendicular distances of `points` (..., 3) from `planes` (..., 3), broadcast likewise."""
    vertical_distances = np.abs(evaluate_planes(planes, points) - points[..., 2])
    return vertical_distances / np.sqrt(1 + planes[..., 0] ** 2 + planes[..., 1] ** 2)


def compute_slopes(planes: np.ndarray) -> np.ndarray:
    """Return the slope of each plane in degrees."""
    return np.degrees(np.arctan(np.hypot(planes[..., 0], planes[..., 1])))


def compute_covariances(points: np.ndarray) -> np.ndarray:
    """Return the covariance matrices (..., dimensions, dimensions) of `points` (..., points, dimensions)."""
    point_count = points.shape[-2]
    centered = points - points.sum(axis=-2, keepdims=True) / point_count
    # Not matmul: a threaded BLAS synchronizes even for tiny matrices, which takes longer than the product.
    return np.einsum("...ni,...nj->...ij", centered, centered) / point_count


def _estimate_normals(neighborhoods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit normal of each neighborhood (points, neighbors, 3), and its RMS residual."""
    variances, axes = np.linalg.eigh(compute_covariances(neighborhoods))
    return axes[:, :, 0], np.sqrt(np.abs(variances[:, 0]))


class _RegionGrower:
    def __init__(self, points: np.ndarray, neighbors: np.ndarray, normals: np.ndarray, tolerance: float) -> None:
        self._points = points
        self._neighbors = neighbors
        self._normals = normals
        self._tolerance = tolerance
        self._is_available = np.ones(len(points), bool)

    def grow_segments(self, seeds: np.ndarray, min_point_count: int) -> np.ndarray:
        """Return the label of each point. `seeds` are point indices, the most planar first."""
        labels = np.full(len(self._points), UNASSIGNED)
        is_seed = np.ones(len(self._points), bool)
        segment_count = 0
        for seed in seeds.tolist():
            if not is_seed[seed]:
                continue
            members = self._grow_segment(seed)
            is_seed[members] = False
            if len(members) >= MIN_PLANE_POINT_COUNT and 2 * len(members) >= min_point_count:
                labels[members] = segment_count
                segment_count += 1
            else:
                self._is_available[members] = True
        return labels

    def _grow_segment(self, seed: int) -> np.ndarray:
        min_cosine = np.cos(np.radians(MAX_NORMAL_ANGLE_DEGREES))
        normal = self._normals[seed]
        offset = self._points[seed] @ normal
        members = frontier = np.array([seed])
        self._is_available[seed] = False
        fitted_count = NORMAL_NEIGHBOR_COUNT
        while len(frontier):
            candidates = self._neighbors[frontier].ravel()
            candidates = np.unique(candidates[self._is_available[candidates]])
            is_near = np.abs(self._points[candidates] @ normal - offset) < self._tolerance
            frontier = candidates[is_near & (np.abs(self._normals[candidates] @ normal) > min_cosine)]
            self._is_available[frontier] = False
            members = np.concatenate([members, frontier])
            if len(members) > REFIT_GROWTH_FACTOR * fitted_count:
                fitted_count = len(members)
                normal = np.linalg.eigh(compute_covariances(self._points[members]))[1][:, 0]
                offset = (self._points[members] @ normal).sum() / fitted_count
                # Points that the previous plane rejected may fit this one.
                frontier = members
        return members


def _find_covered_points(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mask of points that higher planes surround in plan: they lie under the eaves, or under glass."""
    planes = _solve_planes(_compute_moments(points, labels))
    if not len(planes):
        return np.zeros(len(points), bool)
    _, neighbors = cKDTree(points[:, :2]).query(points[:, :2], NEIGHBOR_COUNT)
    is_above = evaluate_planes(planes[labels[neighbors]], points[:, None]) > points[:, 2:] + MIN_COVER_HEIGHT_M
    is_above &= labels[neighbors] != UNASSIGNED
    indices = np.flatnonzero(is_above.sum(axis=1) >= 3)
    offsets = points[neighbors[indices], :2] - points[indices, None, :2]
    # Each other neighbor repeats the direction of the first higher one.
    first_offsets = offsets[np.arange(len(indices)), is_above[indices].argmax(axis=1), None]
    offsets = np.where(is_above[indices, :, None], offsets, first_offsets)
    angles = np.sort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)
    max_gaps = np.diff(angles, append=angles[:, :1] + 2 * np.pi, axis=1).max(axis=1)
    is_covered = np.zeros(len(points), bool)
    is_covered[indices] = max_gaps < np.radians(MAX_COVER_GAP_DEGREES)
    return is_covered


def _compute_moments(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the sums of the outer products of (x, y, 1, z) per segment, shape (segments, 4, 4)."""
    is_assigned = labels != UNASSIGNED
    x, y, z = points[is_assigned].T
    terms = np.column_stack([x, y, np.ones(len(x)), z])
    bins = labels[is_assigned, None] * 16 + np.arange(16)
    products = terms[:, :, None] * terms[:, None, :]
    return np.bincount(bins.ravel(), products.ravel()).reshape(-1, 4, 4)


def _solve_planes(moments: np.ndarray) -> np.ndarray:
    """Return the least-squares planes. The ridge term keeps collinear segments solvable."""
    return np.linalg.solve(moments[:, :3, :3] + np.diag([1e-6, 1e-6, 1e-12]), moments[:, :3, 3:])[:, :, 0]


def _compute_rms_distances(moments: np.ndarray, planes: np.ndarray) -> np.ndarray:
    coefficients = np.column_stack([planes, -np.ones(len(planes))])
    squared_sums = np.abs(np.einsum("ni,nij,nj->n", coefficients, moments, coefficients))
    return np.sqrt(squared_sums / moments[:, 2, 2] / (1 + planes[:, 0] ** 2 + planes[:, 1] ** 2))


def _merge_coplanar_segments(
    points: np.ndarray, labels: np.ndarray, neighbors: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return labels in which adjacent coplanar segments are merged, the best-fitting pair first."""
    moments = _compute_moments(points, labels)
    segment_count = len(moments)
    neighbor_labels = labels[neighbors]
    is_boundary = (neighbor_labels != labels[:, None]) & (neighbor_labels != UNASSIGNED) & (labels[:, None] >= 0)
    pair_keys = np.unique((labels[:, None] * segment_count + neighbor_labels)[is_boundary])
    first, second = np.divmod(pair_keys, max(segment_count, 1))
    targets = np.arange(segment_count)
    while len(first):
        planes = _solve_planes(moments[first] + moments[second])
        residuals = np.maximum(*(_compute_rms_distances(moments[side], planes) for side in (first, second)))
        best = residuals.argmin()
        if residuals[best] > MAX_MERGE_RESIDUAL_FRACTION * tolerance:
            break
        moments[first[best]] += moments[second[best]]
        targets[targets == second[best]] = first[best]
        is_distinct = targets[first] != targets[second]
        first, second = targets[first[is_distinct]], targets[second[is_distinct]]
    return np.append(np.unique(targets, return_inverse=True)[1], UNASSIGNED)[labels]


def _assign_to_nearest_plane(
    points: np.ndarray, labels: np.ndarray, neighbors: np.ndarray, tolerance: float
) -> np.ndarray:
    """Assign each point to the nearest of its neighbors' planes. This adds the points at ridges and eaves."""
    planes = _solve_planes(_compute_moments(points, labels))
    if not len(planes):
        return labels
    candidates = labels[neighbors]
    distances = compute_plane_distances(planes[candidates], points[:, None])
    distances[candidates == UNASSIGNED] = np.inf
    nearest = np.arange(len(points)), distances.argmin(axis=1)
    return np.where(distances[nearest] < tolerance, candidates[nearest], UNASSIGNED)


def _remove_invalid_segments(points: np.ndarray, labels: np.ndarray, min_point_count: int) -> np.ndarray:
    """Return consecutive labels, without the segments that are too small, too narrow or too steep."""
    moments = _compute_moments(points, labels)
    counts = moments[:, 2, 2]
    means = moments / np.maximum(counts, 1)[:, None, None]
    covariances = means[:, :2, :2] - means[:, :2, 2:3] * means[:, 2:3, :2]
    is_valid = counts >= min_point_count
    is_valid &= np.linalg.eigvalsh(covariances)[:, 0] > MIN_PLANE_SPREAD_M**2
    is_valid &= compute_slopes(_solve_planes(moments)) < MAX_SLOPE_DEGREES
    return np.append(np.where(is_valid, np.cumsum(is_valid) - 1, UNASSIGNED), UNASSIGNED)[labels]
