"""Derives the ridge and step lines between adjacent roof planes, and aligns them with the footprint."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from scipy.spatial import Delaunay, QhullError
from shapely.geometry.polygon import orient

from .planes import UNASSIGNED, PlaneSegmentation, compute_covariances, evaluate_planes

# Each line extends this far beyond the points that support it, so that it meets other lines or the outline.
LINE_EXTENSION_M = 5.0
# Points this many point spacings apart, or `MIN_ADJACENCY_DISTANCE_M`, may be adjacent.
MAX_ADJACENCY_SPACINGS = 6
MIN_ADJACENCY_DISTANCE_M = 2.5
# The intersection of two planes with a smaller gradient difference is ill-conditioned.
MIN_GRADIENT_DIFFERENCE = 0.06
# How far from a pair of adjacent points, in point spacings, a line may pass and still explain that pair.
RIDGE_TOLERANCE_SPACINGS = 1.0
STEP_TOLERANCE_SPACINGS = 0.3
MIN_RIDGE_PAIR_COUNT = 2
MIN_STEP_PAIR_COUNT = 2
MAX_STEP_LINES_PER_BOUNDARY = 8
MAX_STEP_CANDIDATE_COUNT = 60
# A step is oblique to the footprint only if that explains this many times more pairs, and at least this many.
MIN_OBLIQUE_GAIN = 1.4
MIN_OBLIQUE_PAIR_COUNT = 10
MAX_AXIS_COUNT = 3
AXIS_TOLERANCE_DEGREES = 4
MIN_AXIS_LENGTH_FRACTION = 0.12
# A step line within this distance of an existing line, over its whole support, extends that line.
MAX_MERGE_DISTANCE_M = 0.15
MAX_MERGE_ANGLE_DEGREES = 10
MIN_CORNER_ANGLE_DEGREES = 45
MIN_EXTENDED_WALL_LENGTH_M = 1.5
CORNER_OVERLAP_M = 0.001


@dataclass
class _Line:
    """The points p with p @ normal == offset, from `start` to `end` along `direction`."""

    normal: np.ndarray
    offset: float
    start: float = np.inf
    end: float = -np.inf

    @property
    def direction(self) -> np.ndarray:
        return np.array([self.normal[1], -self.normal[0]])

    def extend_to(self, coordinates: np.ndarray) -> None:
        positions = coordinates @ self.direction
        self.start = min(self.start, positions.min())
        self.end = max(self.end, positions.max())

    def compute_endpoints(self, extension: float = 0) -> np.ndarray:
        return self.offset * self.normal + np.outer([self.start - extension, self.end + extension], self.direction)


def derive_lines(footprint: shapely.Polygon, points: np.ndarray, segmentation: PlaneSegmentation) -> np.ndarray:
    """Return the endpoints of the candidate roof edges, shape (lines, 2, 2). They may extend beyond `footprint`."""
    spacing = np.sqrt(footprint.area / len(points))
    wall_vectors = np.diff(shapely.get_coordinates(footprint.exterior), axis=0)
    axis_normals = find_axis_normals(wall_vectors)
    ridges: list[_Line] = []
    steps: list[_Line] = []
    for planes, pairs in _find_boundaries(points, segmentation, spacing):
        ridge, is_explained = _find_ridge(planes, pairs, spacing)
        if ridge:
            ridges.append(ridge)
        steps += _fit_steps(pairs[~is_explained], axis_normals, spacing)
    if not ridges and not steps:
        return np.empty((0, 2, 2))
    wall_extensions = _extend_walls(footprint)
    lines = _merge_lines(ridges + wall_extensions, steps)
    return np.array([line.compute_endpoints(LINE_EXTENSION_M) for line in lines])


def enclose_points(footprint: shapely.Polygon, groups: list[np.ndarray], margin: float) -> np.ndarray:
    """Return the sides of a rectangle around each group of points, parallel to the footprint, shape (lines, 2, 2)."""
    axes = find_axis_normals(np.diff(shapely.get_coordinates(footprint.exterior), axis=0))[:2]
    sides: list[tuple[np.ndarray, np.ndarray]] = []
    for group in groups:
        positions = group[:, :2] @ axes.T
        corners = shapely.get_coordinates(shapely.box(*positions.min(axis=0) - margin, *positions.max(axis=0) + margin))
        sides += pairwise(corners @ axes)
    return np.array(sides)


def _extend_walls(footprint: shapely.Polygon) -> list[_Line]:
    """Return the continuations of the walls at reflex corners, where a wing meets the main roof."""
    corners = shapely.get_coordinates(orient(footprint).exterior)[:-1]
    incoming = corners - np.roll(corners, 1, axis=0)
    outgoing = np.roll(incoming, -1, axis=0)
    turns = np.angle((outgoing @ [1, 1j]) * (incoming @ [1, -1j]), deg=True)
    lines = []
    for index in np.flatnonzero(turns < -MIN_CORNER_ANGLE_DEGREES):
        for wall in (incoming[index], -outgoing[index]):
            if (length := np.hypot(*wall)) >= MIN_EXTENDED_WALL_LENGTH_M:
                normal = np.array([-wall[1], wall[0]]) / length
                line = _Line(normal, corners[index] @ normal)
                # With its extension, the line starts just behind the corner, and so is noded there.
                line.extend_to(corners[index, None] + line.direction * (LINE_EXTENSION_M - CORNER_OVERLAP_M))
                lines.append(line)
    return lines


def _find_boundaries(
    points: np.ndarray, segmentation: PlaneSegmentation, spacing: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each two adjacent segments, their planes (2, 3) and their adjacent points (pairs, 2, 2)."""
    if len(segmentation.planes) < 2:
        return []
    is_assigned = segmentation.labels != UNASSIGNED
    coordinates = points[is_assigned, :2]
    labels = segmentation.labels[is_assigned]
    try:
        triangles = Delaunay(coordinates).simplices
    except QhullError:
        return []
    edges = triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    # An interior edge occurs once in each direction.
    edges = edges[labels[edges[:, 0]] < labels[edges[:, 1]]]
    lengths = np.linalg.norm(coordinates[edges[:, 0]] - coordinates[edges[:, 1]], axis=1)
    edges = edges[lengths < max(MAX_ADJACENCY_SPACINGS * spacing, MIN_ADJACENCY_DISTANCE_M)]
    keys = labels[edges] @ [len(segmentation.planes), 1]
    order = np.argsort(keys, kind="stable")
    groups = np.split(edges[order], np.flatnonzero(np.diff(keys[order])) + 1)
    return [(segmentation.planes[labels[group[0]]], coordinates[group]) for group in groups if len(group)]


def find_axis_normals(wall_vectors: np.ndarray) -> np.ndarray:
    """Return two perpendicular unit normals for each dominant wall direction, shape (2 * axes, 2)."""
    lengths = np.linalg.norm(wall_vectors, axis=1)
    # Multiplying the angles by four identifies parallel and perpendicular walls.
    phases = np.exp(4j * np.arctan2(wall_vectors[:, 1], wall_vectors[:, 0]))
    is_similar = np.abs(np.angle(phases[:, None] / phases)) < 4 * np.radians(AXIS_TOLERANCE_DEGREES)
    weights = lengths.copy()
    angles: list[float] = []
    for _ in range(MAX_AXIS_COUNT):
        is_member = is_similar[(is_similar @ weights).argmax()]
        if angles and weights[is_member].sum() < MIN_AXIS_LENGTH_FRACTION * lengths.sum():
            break
        angle = np.angle((weights * lengths * phases)[is_member].sum()) / 4
        angles += [angle, angle + np.pi / 2]
        weights[is_member] = 0
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _find_ridge(planes: np.ndarray, pairs: np.ndarray, spacing: float) -> tuple[_Line | None, np.ndarray]:
    """Return the intersection of the two planes if it runs between their points, and the mask of those pairs."""
    difference = planes[0] - planes[1]
    gradient = np.hypot(*difference[:2])
    if gradient > MIN_GRADIENT_DIFFERENCE:
        distances = evaluate_planes(difference, pairs) / gradient
        tolerance = RIDGE_TOLERANCE_SPACINGS * spacing
        is_explained = (distances.min(axis=1) < tolerance) & (distances.max(axis=1) > -tolerance)
        if is_explained.sum() >= min(MIN_RIDGE_PAIR_COUNT, len(pairs)):
            ridge = _Line(difference[:2] / gradient, -difference[2] / gradient)
            ridge.extend_to(pairs[is_explained].mean(axis=1))
            return ridge, is_explained
    return None, np.zeros(len(pairs), bool)


def _fit_steps(pairs: np.ndarray, axis_normals: np.ndarray, spacing: float) -> list[_Line]:
    """Greedily fit the lines that separate the most `pairs`, preferring the footprint's axes."""
    tolerance = STEP_TOLERANCE_SPACINGS * spacing
    lines: list[_Line] = []
    while len(pairs) >= MIN_STEP_PAIR_COUNT and len(lines) < MAX_STEP_LINES_PER_BOUNDARY:
        midpoints = pairs.mean(axis=1)
        candidates = midpoints[:: 1 + len(pairs) // MAX_STEP_CANDIDATE_COUNT]
        line, is_explained = _select_separator(pairs, candidates, axis_normals, tolerance)
        if len(pairs) >= max(MIN_OBLIQUE_PAIR_COUNT, MIN_OBLIQUE_GAIN * is_explained.sum()):
            oblique, is_oblique = _select_separator(pairs, candidates, _propose_normals(midpoints), tolerance)
            if is_oblique.sum() >= max(MIN_OBLIQUE_PAIR_COUNT, MIN_OBLIQUE_GAIN * is_explained.sum()):
                line, is_explained = oblique, is_oblique
        if is_explained.sum() < MIN_STEP_PAIR_COUNT:
            break
        line.extend_to(midpoints[is_explained])
        lines.append(line)
        pairs = pairs[~is_explained]
    return lines


def _propose_normals(midpoints: np.ndarray) -> np.ndarray:
    """Return the normals of the principal axes of the whole boundary and of each of its halves."""

    def compute_axes(coordinates: np.ndarray) -> np.ndarray:
        return np.linalg.eigh(compute_covariances(coordinates))[1].T

    minor_axis, major_axis = compute_axes(midpoints)
    halves = np.array_split(midpoints[np.argsort(midpoints @ major_axis)], 2)
    return np.array([minor_axis, *(compute_axes(half)[0] for half in halves)])


def _select_separator(
    pairs: np.ndarray, candidates: np.ndarray, normals: np.ndarray, tolerance: float
) -> tuple[_Line, np.ndarray]:
    """Return the line, with one of `normals` and near one of `candidates`, that separates the most pairs."""
    # Shape (normals, 1, pairs), against offsets of shape (normals, candidates, 1).
    first, second = (pairs @ normals.T).transpose(1, 2, 0)[:, :, None]
    lower, upper = np.minimum(first, second), np.maximum(first, second)
    offsets = (normals @ candidates.T)[:, :, None]
    is_separated = (lower <= offsets) & (offsets <= upper)
    is_near = (lower - tolerance <= offsets) & (offsets <= upper + tolerance)
    # A line across a boundary separates pairs of both orientations, which cancel.
    scores = np.abs(((is_separated * 1.0 + is_near) * np.sign(first - second)).sum(axis=2))
    normal_index, candidate_index = divmod(int(scores.argmax()), len(candidates))
    is_best = is_separated[normal_index, candidate_index]
    offset = (lower[normal_index, 0, is_best].max() + upper[normal_index, 0, is_best].min()) / 2 if is_best.any() else 0
    return _Line(normals[normal_index], offset), is_near[normal_index, candidate_index]


def _merge_lines(fixed_lines: list[_Line], steps: list[_Line]) -> list[_Line]:
    """Return `fixed_lines`, unchanged in position, and the steps that duplicate none of them and no longer step."""
    lines = list(fixed_lines)
    normals = np.zeros((len(fixed_lines) + len(steps), 2))
    offsets = np.full(len(normals), np.inf)
    for index, line in enumerate(lines):
        normals[index] = line.normal
        offsets[index] = line.offset
    for step in sorted(steps, key=lambda line: line.start - line.end):
        endpoints = step.compute_endpoints()
        is_near = np.abs(endpoints @ normals.T - offsets).max(axis=0) < MAX_MERGE_DISTANCE_M
        for index in np.flatnonzero(
            is_near & (np.abs(normals @ step.normal) > np.cos(np.radians(MAX_MERGE_ANGLE_DEGREES)))
        ):
            line = lines[index]
            positions = endpoints @ line.direction
            if max(positions.min() - line.end, line.start - positions.max()) < 2 * LINE_EXTENSION_M:
                line.extend_to(endpoints)
                break
        else:
            normals[len(lines)] = step.normal
            offsets[len(lines)] = step.offset
            lines.append(step)
    return lines
