"""Orthogonalizes polygons, or blocks of adjacent polygons, with a displacement of at most one cell.

A block is orthogonalized as the union of its members, and then divided again along its party walls, so that adjacent
members have no gap or overlap. Coordinates are in cells.
"""

import numpy as np
import shapely
from shapely import Geometry

from ..core.polygons import find_intersecting_pairs, get_polygon_parts
from .displacement import is_within_distance, limit_displacement
from .orthogonalization import MAX_MITER_CELLS, orthogonalize_polygons
from .ring_sampling import get_complex_coordinates, sample_rings

# Slightly under one cell, to allow for the scale error of a projection.
MAX_DISPLACEMENT_CELLS = 0.995
# Tried in order until the displacement is within the limit: (samples per cell, wall penalty).
FIT_LEVELS = ((1.0, 3.0), (1.4, 3.0), (1.0, 1.0), (1.4, 1.0))
# Tried in order where no fit is accepted. GEOS may exceed the tolerance where it removes a ring's first vertex.
SIMPLIFY_TOLERANCES_CELLS = (MAX_DISPLACEMENT_CELLS, 0.75, MAX_DISPLACEMENT_CELLS / 2)
# A polygon outside these limits is left unchanged.
MIN_AREA_CELLS = 6
MAX_PERIMETER_CELLS = 50_000

# Polygons within this distance are adjacent.
ADJACENCY_TOLERANCE_CELLS = 0.05
# Polygons that overlap by more than this fraction of the smaller one are nested or duplicates, not adjacent.
MAX_OVERLAP_FRACTION = 0.1
# Tried in order, to simplify the party walls of a block.
PARTY_WALL_TOLERANCES_CELLS = (1.5, 0.9, 0.4)
MIN_PARTY_WALL_LENGTH_CELLS = 1
# A party wall's segment is snapped to an axis if its ends differ by less than this multiple of the tolerance across
# the axis, and its slope is under MAX_SNAP_SLOPE.
SNAP_TOLERANCE_FACTOR = 4 / 3
MAX_SNAP_SLOPE = 0.25
PARTY_WALL_EXTENSION_CELLS = MAX_MITER_CELLS / 2
# The minimum intersection over union of a member before and after the division of its block.
MIN_MEMBER_IOU = 0.5
NODING_GRID_SIZE_CELLS = 1e-6


def are_overlapping(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether each pair of polygons overlaps by more than MAX_OVERLAP_FRACTION."""
    smaller_areas = np.minimum(shapely.area(first), shapely.area(second))
    return shapely.area(shapely.intersection(first, second)) > MAX_OVERLAP_FRACTION * smaller_areas


def fit_polygons(polygons: np.ndarray) -> np.ndarray:
    """Return the coarsest fit within MAX_DISPLACEMENT_CELLS of each polygon, or else the simplified polygon."""
    result = polygons.copy()
    is_eligible = (shapely.area(polygons) >= MIN_AREA_CELLS) & (shapely.length(polygons) < MAX_PERIMETER_CELLS)
    pending = np.flatnonzero(is_eligible)
    for samples_per_cell, wall_penalty in FIT_LEVELS:
        originals = polygons[pending]
        fitted = orthogonalize_polygons(_scale_geometries(originals, samples_per_cell), wall_penalty)
        fitted = _scale_geometries(fitted, 1 / samples_per_cell)
        is_accepted = is_within_distance(fitted, originals, MAX_DISPLACEMENT_CELLS)
        rejected = np.flatnonzero(~is_accepted)
        fitted[rejected] = limit_displacement(fitted[rejected], originals[rejected], MAX_DISPLACEMENT_CELLS)
        is_accepted[rejected] = is_within_distance(fitted[rejected], originals[rejected], MAX_DISPLACEMENT_CELLS)
        result[pending[is_accepted]] = fitted[is_accepted]
        pending = pending[~is_accepted]
        if not len(pending):
            return result
    for tolerance in SIMPLIFY_TOLERANCES_CELLS:
        simplified = shapely.simplify(polygons[pending], tolerance)
        is_accepted = is_within_distance(simplified, polygons[pending], MAX_DISPLACEMENT_CELLS)
        result[pending[is_accepted]] = simplified[is_accepted]
        pending = pending[~is_accepted]
    return result


def _scale_geometries(geometries: np.ndarray, factor: float) -> np.ndarray:
    return shapely.transform(geometries, lambda points: points * factor)


def fit_block(members: np.ndarray) -> np.ndarray:
    """Return one polygon per member; `members` itself if no fit keeps all of them within MAX_DISPLACEMENT_CELLS."""
    # A morphological closing removes the slivers between the members.
    buffered = shapely.buffer(members, ADJACENCY_TOLERANCE_CELLS, join_style="mitre")
    union = shapely.union_all(buffered).buffer(-ADJACENCY_TOLERANCE_CELLS, join_style="mitre")
    components = np.array(get_polygon_parts(union), dtype=object)
    first, second = find_intersecting_pairs(buffered)
    if (
        not len(components)
        or shapely.length(components).sum() > MAX_PERIMETER_CELLS
        or are_overlapping(members[first], members[second]).any()
    ):
        return members
    fitted_union = shapely.union_all(fit_polygons(components))
    shells = shapely.get_exterior_ring(components)
    direction = sample_rings(shells, np.zeros(len(shells), int)).directions[0]
    shared_boundaries = shapely.intersection(shapely.boundary(members[first]), buffered[second])
    party_walls = shapely.get_parts(shapely.line_merge(shared_boundaries))
    party_walls = party_walls[shapely.length(party_walls) > MIN_PARTY_WALL_LENGTH_CELLS]
    for tolerance in PARTY_WALL_TOLERANCES_CELLS:
        walls = [_fit_party_wall(wall, direction, tolerance) for wall in shapely.simplify(party_walls, tolerance)]
        fitted = _divide_block(fitted_union, walls, members)
        intersection_areas = shapely.area(shapely.intersection(fitted, members))
        if (intersection_areas > MIN_MEMBER_IOU * shapely.area(shapely.union(fitted, members))).all():
            fitted = limit_displacement(fitted, members, MAX_DISPLACEMENT_CELLS, share_vertices=True)
            if is_within_distance(fitted, members, MAX_DISPLACEMENT_CELLS).all():
                # A tolerance of 0 removes only collinear vertices.
                return shapely.simplify(fitted, 0)
    return members


def _divide_block(block: Geometry, walls: list[Geometry], members: np.ndarray) -> np.ndarray:
    """Split `block` along `walls`, and merge the faces by the member that each overlaps most, or else is nearest to."""
    noded_lines = shapely.union_all([block.boundary, *walls], grid_size=NODING_GRID_SIZE_CELLS)
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(noded_lines)))
    faces = faces[shapely.contains(block, shapely.point_on_surface(faces))]
    tree = shapely.STRtree(members)
    _, assigned_members = tree.query_nearest(faces, all_matches=False)
    face_indices, member_indices = tree.query(faces)
    # The last assignment to an index takes effect, which in this order is the largest intersection.
    order = np.argsort(shapely.area(shapely.intersection(faces[face_indices], members[member_indices])))
    assigned_members[face_indices[order]] = member_indices[order]
    return np.array([shapely.union_all(faces[assigned_members == index]) for index in range(len(members))])


def _fit_party_wall(line: Geometry, direction: complex, tolerance: float) -> Geometry:
    """Snap the nearly aligned segments of `line` to the axes of `direction`, and extend its ends across the shell."""
    points = get_complex_coordinates(line) / direction
    max_offset = SNAP_TOLERANCE_FACTOR * tolerance
    for index in range(len(points) - 1):
        # A view: assignments modify `points`.
        segment = points[index : index + 2]
        delta = segment[1] - segment[0]
        if abs(delta.imag) < min(max_offset, MAX_SNAP_SLOPE * abs(delta.real)):
            segment.imag = segment.imag.mean()
        elif abs(delta.real) < min(max_offset, MAX_SNAP_SLOPE * abs(delta.imag)):
            segment.real = segment.real.mean()
    if line.is_closed:
        points = np.append(points, points[0])
    else:
        for end_index, neighbor_index in ((0, 1), (-1, -2)):
            outward_direction = np.exp(1j * np.angle(points[end_index] - points[neighbor_index]))
            points[end_index] += PARTY_WALL_EXTENSION_CELLS * outward_direction
    points = points * direction
    return shapely.linestrings(points.real, points.imag)
