"""Resamples polygon rings at a uniform spacing, and rotates them to their dominant direction.

Coordinates are in cells. A point is the complex number x + iy, and a direction is a complex number of magnitude 1, so
that multiplication by a direction rotates a point and division by it undoes the rotation.
"""

from dataclasses import dataclass

import numpy as np
import shapely

MIN_POINTS_PER_RING = 4
# The local direction is that of a chord. It spans several points to smooth the staircase of a polygonized mask.
CHORDS_PER_RING = 8
MIN_CHORD_POINTS = 2
MAX_CHORD_POINTS = 12
# The concentration of the von Mises kernel in each mean shift iteration.
KERNEL_CONCENTRATIONS = (1, 3, 4)
# Distances are rounded so that floating-point error does not break the ties between symmetric corners.
DISTANCE_DECIMALS = 6
EPSILON = 1e-9


@dataclass(frozen=True, kw_only=True)
class SampledRings:
    """The points of many rings in one array. The other arrays have one element per ring."""

    # About one cell apart, in the ring's local frame: `point * direction + center` is the original position.
    points: np.ndarray
    start_indices: np.ndarray
    point_counts: np.ndarray
    centers: np.ndarray
    directions: np.ndarray

    def get_points(self, ring_index: int) -> np.ndarray:
        start_index = self.start_indices[ring_index]
        return self.points[start_index : start_index + self.point_counts[ring_index]]

    def compute_ring_means(self, values: np.ndarray) -> np.ndarray:
        """Average `values`, which has one element per point, over each ring."""
        return np.add.reduceat(values, self.start_indices) / self.point_counts


def get_complex_coordinates(geometries: np.ndarray | shapely.Geometry) -> np.ndarray:
    """Return the vertices of `geometries` as x + iy."""
    return shapely.get_coordinates(geometries) @ (1, 1j)


def sample_rings(rings: np.ndarray, polygon_indices: np.ndarray) -> SampledRings:
    """Resample `rings`. Those with the same polygon index, a shell and its holes, get the same direction."""
    perimeters = shapely.length(rings)
    point_counts = np.maximum(np.rint(perimeters), MIN_POINTS_PER_RING).astype(int)
    start_indices = np.cumsum(point_counts) - point_counts
    # These two have one element per point.
    ring_indices = np.repeat(np.arange(len(rings)), point_counts)
    indices_in_ring = np.arange(len(ring_indices)) - start_indices[ring_indices]

    def roll_rings(values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Shift the values of ring n cyclically, so that its element `shifts[n]` comes first."""
        shifted_indices = (indices_in_ring + shifts[ring_indices]) % point_counts[ring_indices]
        return values[start_indices[ring_indices] + shifted_indices]

    # On a polygonized mask, the half-step offset puts each point at the middle of a cell edge.
    ring_offsets = np.cumsum(perimeters) - perimeters
    spacings = perimeters / point_counts
    points = _interpolate_rings(rings, ring_offsets[ring_indices] + (indices_in_ring + 0.5) * spacings[ring_indices])
    centers = np.add.reduceat(points, start_indices) / point_counts
    points -= centers[ring_indices]

    chord_spans = np.clip(point_counts // CHORDS_PER_RING, MIN_CHORD_POINTS, MAX_CHORD_POINTS)
    chords = roll_rings(points, chord_spans) - points
    directions = _estimate_dominant_directions(chords, polygon_indices[ring_indices])[polygon_indices]
    points /= directions[ring_indices]

    # No fitted wall spans a ring's first point, so the ring starts at its most likely corner: the largest L1 norm.
    distances = np.round(np.abs(points.real) + np.abs(points.imag), DISTANCE_DECIMALS)
    is_farthest = distances == np.maximum.reduceat(distances, start_indices)[ring_indices]
    corner_indices = np.maximum.reduceat(np.where(is_farthest, indices_in_ring, 0), start_indices)
    return SampledRings(
        points=roll_rings(points, corner_indices),
        start_indices=start_indices,
        point_counts=point_counts,
        centers=centers,
        directions=directions,
    )


def _interpolate_rings(rings: np.ndarray, arc_lengths: np.ndarray) -> np.ndarray:
    """Return the points at `arc_lengths`, which are measured along all of `rings` in sequence."""
    coordinates, ring_indices = shapely.get_coordinates(rings, return_index=True)
    vertices = coordinates @ (1, 1j)
    edge_lengths = np.where(np.diff(ring_indices) == 0, np.abs(np.diff(vertices)), 0)
    return np.interp(arc_lengths, np.concatenate([[0], np.cumsum(edge_lengths)]), vertices)


def _estimate_dominant_directions(chords: np.ndarray, polygon_indices: np.ndarray) -> np.ndarray:
    """Return the mode of each polygon's chord directions, modulo 90 degrees.

    The fourth power multiplies an angle by four, which maps perpendicular chords to the same angle. A chord's weight
    is its squared length, which is lower where it cuts a corner. Mean shift moves the circular mean to the mode.
    """
    votes = chords**4 / (np.abs(chords) ** 2 + EPSILON)
    vote_angles = np.angle(votes)
    mode_angles = np.angle(_sum_by_group(votes, polygon_indices))
    for concentration in KERNEL_CONCENTRATIONS:
        weights = np.exp(concentration * np.cos(vote_angles - mode_angles[polygon_indices]))
        mode_angles = np.angle(_sum_by_group(votes * weights, polygon_indices))
    return np.exp(0.25j * mode_angles)


def _sum_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`np.bincount` for complex weights."""
    return np.bincount(groups, values.real) + 1j * np.bincount(groups, values.imag)
