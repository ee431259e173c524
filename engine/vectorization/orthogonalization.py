"""Replaces polygon rings with straight walls, at right angles where the building is rectilinear.

1. `sample_rings` resamples each ring and rotates it to its dominant direction.
2. A ring whose radius is nearly constant becomes a circle.
3. `fit_walls` partitions any other ring into walls, and consecutive collinear walls are merged.
4. Each wall becomes a line through its centroid, and consecutive lines are intersected to give the corners.
5. A polygon whose area has changed too much is replaced with a simplification of the input.

Points and directions are complex numbers in cells, as in `ring_sampling`.
"""

import cmath

import numpy as np
import shapely

from ..core.polygons import get_largest_part, repair_polygons
from .ring_sampling import SampledRings, sample_rings
from .wall_fitting import OBLIQUE, PARALLEL, PERPENDICULAR, Wall, fit_walls

# Consecutive walls of one orientation are merged if their offset is smaller. Multiplied by the tolerance scale.
MIN_WALL_OFFSET_CELLS = 1.0
# The maximum distance of a corner from the point where its two walls meet on the ring. Also multiplied by the scale.
MAX_MITER_CELLS = 4.5
MAX_TOLERANCE_SCALE = 5
# Lines at a smaller angle, about 3 degrees, are treated as parallel.
MIN_CORNER_SINE = 0.05
# Right angles are enforced if at least this fraction of a ring's points lies on walls that are not oblique.
MIN_RECTILINEAR_FRACTION = 0.4

MIN_CIRCLE_RADIUS_CELLS = 7
# The limit on the standard deviation of a circle's radius is a constant plus a fraction of the radius.
CIRCLE_TOLERANCE_CELLS = 0.27
CIRCLE_TOLERANCE_FRACTION = 0.012
# A vertex count proportional to the square root of the radius keeps the chord error constant.
CIRCLE_VERTEX_FACTOR = 8
MIN_CIRCLE_VERTEX_COUNT = 16
MAX_CIRCLE_VERTEX_COUNT = 96
# The quantiles of x and y that bound the rectangle for a ring with fewer than three walls.
RECTANGLE_QUANTILES = (0.1, 0.9)

# The area may change by a fraction plus a constant, and never by more than MAX_AREA_CHANGE_FRACTION.
AREA_TOLERANCE_FRACTION = 0.05
AREA_TOLERANCE_CELLS = 30
MAX_AREA_CHANGE_FRACTION = 0.3
# The fallback's tolerance is the square root of the area over this divisor, up to the maximum.
FALLBACK_TOLERANCE_DIVISOR = 6
MAX_FALLBACK_TOLERANCE_CELLS = 1.0


def orthogonalize_polygons(
    polygons: np.ndarray, wall_penalty: float, boundary_uncertainty: float | np.ndarray = 0
) -> np.ndarray:
    """Return one valid polygon for each of `polygons`, shape (n,). Coordinates are in cells.

    `wall_penalty` is in square cells: a higher one gives fewer walls. `boundary_uncertainty`, a scalar or shape (n,),
    is the expected error of the boundary as a fraction of the polygon's radius: a higher one gives a simpler shape.
    """
    if not len(polygons):
        return polygons
    input_rings, polygon_indices = shapely.get_rings(polygons, return_index=True)
    rings = sample_rings(input_rings, polygon_indices)
    radii, is_circle = _detect_circles(rings)
    ring_uncertainties = np.broadcast_to(boundary_uncertainty, len(polygons))[polygon_indices]
    tolerance_scales = np.minimum(1 + ring_uncertainties * radii, MAX_TOLERANCE_SCALE)
    fitted_rings = []
    for index, walls in enumerate(fit_walls(rings, wall_penalty, tolerance_scales)):
        points = rings.get_points(index)
        vertices = _fit_circle(points) if is_circle[index] else _fit_ring(points, walls, tolerance_scales[index])
        fitted_rings.append(vertices * rings.directions[index] + rings.centers[index])
    fitted_polygons = _build_valid_polygons(fitted_rings, polygon_indices)
    return _replace_distorted_polygons(fitted_polygons, polygons, boundary_uncertainty)


def _detect_circles(rings: SampledRings) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean radius of each ring, and whether the ring is a circle."""
    distances = np.abs(rings.points)
    radii = rings.compute_ring_means(distances)
    variances = rings.compute_ring_means(distances**2) - radii**2
    max_deviations = CIRCLE_TOLERANCE_CELLS + CIRCLE_TOLERANCE_FRACTION * radii
    return radii, (radii >= MIN_CIRCLE_RADIUS_CELLS) & (variances < max_deviations**2)


def _fit_circle(points: np.ndarray) -> np.ndarray:
    radius = np.abs(points).mean()
    vertex_count = int(np.clip(CIRCLE_VERTEX_FACTOR * radius**0.5, MIN_CIRCLE_VERTEX_COUNT, MAX_CIRCLE_VERTEX_COUNT))
    return radius * np.exp(2j * np.pi * np.linspace(0, 1, vertex_count, endpoint=False))


def _fit_ring(points: np.ndarray, walls: list[Wall], tolerance_scale: float) -> np.ndarray:
    """Return the corners of `walls`, or of a rectangle if the ring is too small or too thin to have three."""
    if len(walls) > 2:
        corners = _compute_corners(_merge_collinear_walls(walls, tolerance_scale), tolerance_scale)
        if len(corners) > 2:
            return np.array(corners)
    (left, right), (top, bottom) = np.quantile([points.real, points.imag], RECTANGLE_QUANTILES, axis=1).T
    return np.array([left, right, right, left]) + 1j * np.array([top, top, bottom, bottom])


def _merge_collinear_walls(walls: list[Wall], tolerance_scale: float) -> list[Wall]:
    """Modifies the first wall of each merged run in place."""
    merged_walls: list[Wall] = []
    for wall in walls:
        if merged_walls and _are_collinear(merged_walls[-1], wall, MIN_WALL_OFFSET_CELLS * tolerance_scale):
            merged_walls[-1].extend(wall)
        else:
            merged_walls.append(wall)
    return merged_walls


def _are_collinear(first: Wall, second: Wall, tolerance: float) -> bool:
    if first.orientation != second.orientation or first.orientation == OBLIQUE:
        return False
    offset = second.centroid - first.centroid
    return abs(offset.imag if first.orientation == PARALLEL else offset.real) < tolerance


def _compute_wall_directions(walls: list[Wall]) -> list[complex]:
    """Return the direction of each wall: one of two common axes in a rectilinear ring, or else its own best fit."""
    aligned_walls = [wall for wall in walls if wall.orientation != OBLIQUE]
    aligned_point_count = sum(wall.point_count for wall in aligned_walls)
    is_rectilinear = aligned_point_count >= MIN_RECTILINEAR_FRACTION * sum(wall.point_count for wall in walls)
    # A joint fit of the aligned walls refines the dominant direction. A rotation by 90 degrees negates the anisotropy.
    main_axis = _compute_principal_axis(
        sum(-wall.anisotropy if wall.orientation == PERPENDICULAR else wall.anisotropy for wall in aligned_walls)
    )
    directions = []
    for wall in walls:
        if not is_rectilinear or wall.orientation == OBLIQUE:
            directions.append(_compute_principal_axis(wall.anisotropy))
        elif wall.orientation == PARALLEL:
            directions.append(main_axis)
        else:
            directions.append(main_axis * 1j)
    return directions


def _compute_principal_axis(anisotropy: complex) -> complex:
    """Return the direction of the total least squares line."""
    return cmath.exp(0.5j * cmath.phase(anisotropy))


def _compute_corners(walls: list[Wall], tolerance_scale: float) -> list[complex]:
    """Join each wall to the previous one: with a miter join where possible, and otherwise with a bevel."""
    lines = list(zip([wall.centroid for wall in walls], _compute_wall_directions(walls), strict=True))
    corners = []
    for index, wall in enumerate(walls):
        previous_line, line = lines[index - 1], lines[index]
        intersection = _intersect_lines(*previous_line, *line)
        if intersection is not None and abs(intersection - wall.start_point) < MAX_MITER_CELLS * tolerance_scale:
            corners.append(intersection)
        else:
            corners.append(_project_onto_line(wall.start_point, *previous_line))
            corners.append(_project_onto_line(wall.start_point, *line))
    return corners


def _intersect_lines(
    first_origin: complex, first_direction: complex, second_origin: complex, second_direction: complex
) -> complex | None:
    """Return None if the lines are nearly parallel."""
    sine = (second_direction / first_direction).imag
    if abs(sine) <= MIN_CORNER_SINE:
        return None
    signed_distance = ((second_origin - first_origin) / first_direction).imag
    return second_origin - second_direction * signed_distance / sine


def _project_onto_line(point: complex, origin: complex, direction: complex) -> complex:
    return origin + direction * ((point - origin) / direction).real


def _build_valid_polygons(rings: list[np.ndarray], polygon_indices: np.ndarray) -> np.ndarray:
    """Assemble rings of complex vertices. A self-intersecting polygon is reduced to its largest component."""
    vertices = np.concatenate(rings)
    ring_indices = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    linear_rings = shapely.linearrings(vertices.real, vertices.imag, indices=ring_indices)
    polygons = shapely.polygons(linear_rings, indices=polygon_indices)
    for index in np.flatnonzero(~shapely.is_valid(polygons)):
        polygons[index] = get_largest_part(repair_polygons(polygons[index : index + 1])[0])
    return polygons


def _replace_distorted_polygons(
    polygons: np.ndarray, originals: np.ndarray, boundary_uncertainty: float | np.ndarray
) -> np.ndarray:
    """Crossing walls can disconnect a wing. Replace such `polygons`, in place, with their simplified originals."""
    areas = shapely.area(originals)
    # A relative error of the radius causes twice that relative error of the area.
    tolerances = (AREA_TOLERANCE_FRACTION + 2 * boundary_uncertainty) * areas + AREA_TOLERANCE_CELLS
    is_distorted = np.abs(shapely.area(polygons) - areas) > np.minimum(MAX_AREA_CHANGE_FRACTION * areas, tolerances)
    simplify_tolerances = np.minimum(
        MAX_FALLBACK_TOLERANCE_CELLS, areas[is_distorted] ** 0.5 / FALLBACK_TOLERANCE_DIVISOR
    )
    polygons[is_distorted] = shapely.simplify(originals[is_distorted], simplify_tolerances)
    return polygons
