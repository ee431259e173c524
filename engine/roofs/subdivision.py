"""Divides a polygon into faces along lines, and merges faces, so that the parts always cover it exactly."""

import numpy as np
import shapely

from ..core.polygons import find_intersecting_pairs, get_largest_part, get_polygon_parts

UNLABELED = -1
# Lines are noded on this grid, so that nearly coincident ones give no degenerate faces.
PRECISION_M = 1e-6
# Removes the collinear vertices that remain where a line met the outline.
COLLINEAR_TOLERANCE_M = 3 * PRECISION_M


def create_faces(polygon: shapely.Polygon, lines: list[shapely.Geometry]) -> np.ndarray:
    """Return the polygons into which `lines` divide `polygon`. Dangling ends are ignored."""
    edges = shapely.union_all([polygon.boundary, *lines], grid_size=PRECISION_M)
    faces = shapely.get_parts(shapely.polygonize([shapely.set_precision(edges, 0)]))
    return faces[shapely.contains(polygon, shapely.point_on_surface(faces))]


def measure_shared_lengths(faces: np.ndarray) -> list[dict[int, float]]:
    """Return, for each face, the length of its common boundary with each adjacent face, by index."""
    first, second = find_intersecting_pairs(faces)
    lengths = shapely.length(shapely.intersection(faces[first], faces[second]))
    neighbors: list[dict[int, float]] = [{} for _ in faces]
    for index, other, length in zip(first.tolist(), second.tolist(), lengths.tolist(), strict=True):
        if length > 0:
            neighbors[index][other] = neighbors[other][index] = length
    return neighbors


def merge_faces(faces: np.ndarray, labels: np.ndarray) -> list[shapely.Polygon]:
    """Return one polygon per label, in their order: the union of its faces.

    A face that is `UNLABELED`, or apart from the largest component of its label, joins an adjacent polygon.
    """
    labels = labels.copy()
    for label in np.unique(labels[labels != UNLABELED]):
        indices = np.flatnonzero(labels == label)
        component = get_largest_part(shapely.union_all(faces[indices]))
        labels[indices[~shapely.intersects(component, shapely.point_on_surface(faces[indices]))]] = UNLABELED
    if (labels == UNLABELED).any():
        _propagate_labels(labels, measure_shared_lengths(faces))
    unions = (shapely.union_all(faces[labels == label]) for label in np.unique(labels[labels != UNLABELED]))
    return [part.simplify(COLLINEAR_TOLERANCE_M) for union in unions for part in get_polygon_parts(union)]


def _propagate_labels(labels: np.ndarray, neighbors: list[dict[int, float]]) -> None:
    """Give each unlabeled face, in place, the label of an adjacent face, across the longest common boundary first."""
    while edges := [
        (length, index, other)
        for index in np.flatnonzero(labels == UNLABELED).tolist()
        for other, length in neighbors[index].items()
        if labels[other] != UNLABELED
    ]:
        _, index, other = max(edges)
        labels[index] = labels[other]


def remove_narrow_parts(polygon: shapely.Geometry, min_width: float) -> shapely.Geometry:
    """Return the morphological opening of `polygon`. Its corners stay sharp."""
    return polygon.buffer(-min_width / 2, join_style="mitre").buffer(min_width / 2, join_style="mitre")
