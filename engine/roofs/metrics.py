"""The distance of points from a solid, and the classification of its roof."""

import numpy as np

from .partition import locate_points
from .solid import MIN_ROOF_NORMAL_Z, Solid

# For a point farther than this from the roof face above or below it, the walls and edges are also considered.
NEAR_DISTANCE_M = 0.1
POINT_BATCH_SIZE = 256
MAX_FLAT_SLOPE_DEGREES = 7
# The faces that determine the roof type cover this fraction of the roof. The rest are dormers and annexes.
MIN_MAIN_AREA_FRACTION = 0.8
MIN_MAIN_FACE_FRACTION = 0.04
ASPECT_TOLERANCE_DEGREES = 20


def measure_distances(solid: Solid, points: np.ndarray) -> np.ndarray:
    """Return the distance of each point (points, 3) from the nearest of its own roof face, an edge or a wall."""
    roof_indices = solid.roof_indices
    roof_of_point = locate_points(solid.create_polygons()[roof_indices], points)
    face_indices = roof_indices[roof_of_point]
    signed_distances = (points * solid.normals[face_indices]).sum(axis=1) - solid.offsets[face_indices]
    distances = np.where(roof_of_point >= 0, np.abs(signed_distances), np.inf)
    far_indices = np.flatnonzero(distances > NEAR_DISTANCE_M)
    starts, ends, floor_starts, floor_ends = _list_wall_strips(solid)
    for first in range(0, len(far_indices), POINT_BATCH_SIZE):
        indices = far_indices[first : first + POINT_BATCH_SIZE]
        x, y, z = points[indices].T[:, :, None]
        dx, dy, dz = (ends - starts).T
        offset_x, offset_y = x - starts[:, 0], y - starts[:, 1]
        fractions = np.clip((offset_x * dx + offset_y * dy) / (dx**2 + dy**2), 0, 1)
        above = z - (starts[:, 2] + fractions * dz)
        below = floor_starts + fractions * (floor_ends - floor_starts) - z
        vertical = np.maximum(np.maximum(above, below), 0)
        squared = (offset_x - fractions * dx) ** 2 + (offset_y - fractions * dy) ** 2 + vertical**2
        distances[indices] = np.minimum(distances[indices], np.sqrt(squared.min(axis=1)))
    return distances


def _list_wall_strips(solid: Solid) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the start and end of each roof edge, and the z of the surface next to it at the start and the end."""
    edges = solid.edges[np.abs(solid.normals[solid.edges[:, 3], 2]) > MIN_ROOF_NORMAL_Z]
    starts, ends = solid.vertices[edges[:, 0]], solid.vertices[edges[:, 1]]
    # In plan, each edge of a roof face or the floor has one opposite edge.
    keys = np.sort(np.column_stack([starts[:, :2] @ [1, 1j], ends[:, :2] @ [1, 1j]]), axis=1)
    order = np.lexsort((starts[:, 2] + ends[:, 2], *keys.T))
    lower, upper = order[0::2], order[1::2]
    return starts[upper], ends[upper], ends[lower, 2], starts[lower, 2]


def compute_orientations(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope, and the aspect clockwise from the y axis, of unit `normals` (faces, 3), in degrees."""
    slopes = np.degrees(np.arccos(np.clip(normals[:, 2], -1, 1)))
    return slopes, np.degrees(np.arctan2(normals[:, 0], normals[:, 1])) % 360


def classify_roof(area_vectors: np.ndarray) -> str:
    """Return "flat", "shed", "gabled", "hipped" or "complex" for the roof faces with `area_vectors` (faces, 3)."""
    slopes, aspects = compute_orientations(area_vectors / np.linalg.norm(area_vectors, axis=1, keepdims=True))
    fractions = area_vectors[:, 2] / area_vectors[:, 2].sum()
    is_flat = slopes < MAX_FLAT_SLOPE_DEGREES
    if fractions[is_flat].sum() >= MIN_MAIN_AREA_FRACTION:
        return "flat"
    quarter_turns = (aspects - aspects[np.where(is_flat, 0, fractions).argmax()]) / 90
    is_aligned = ~is_flat & (90 * np.abs(quarter_turns - np.rint(quarter_turns)) < ASPECT_TOLERANCE_DEGREES)
    directions = np.rint(quarter_turns).astype(int) % 4
    # The largest face in each of the four directions, starting with that of the largest pitched face.
    largest = np.array([fractions[is_aligned & (directions == turn)].max(initial=0) for turn in range(4)])
    has_direction = largest >= MIN_MAIN_FACE_FRACTION
    if largest[has_direction].sum() < MIN_MAIN_AREA_FRACTION:
        return "complex"
    if not has_direction[2]:
        return "shed" if largest[0] >= MIN_MAIN_AREA_FRACTION else "complex"
    return "hipped" if has_direction[1] or has_direction[3] else "gabled"
