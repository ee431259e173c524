"""Recognizes solids that are stored as 3D multipolygons, one polygon per face, and derives their ground outlines."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np
import shapely
from shapely import Geometry

from .crs import reproject_geometries
from .polygons import repair_polygons

# A ring is vertical if its area in plan is below this fraction of its squared perimeter in plan.
MAX_VERTICAL_AREA_RATIO = 1e-5
# A hole's vertices lie within this vertical distance of its face's plane.
MAX_HOLE_OFFSET_M = 0.05
# The multipliers of the SplitMix64 hash function.
HASH_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Limits the memory of the per-vertex arrays.
SOLID_BATCH_SIZE = 2000


class RingTable:
    """The rings of an array of 3D polygons or multipolygons, flattened."""

    def __init__(self, geometries: np.ndarray) -> None:
        self.faces, self.geometry_of_face = shapely.get_parts(geometries, return_index=True)
        self.rings, self.face_of_ring = shapely.get_rings(self.faces, return_index=True)
        self.geometry_of_ring = self.geometry_of_face[self.face_of_ring]
        self.is_hole = np.diff(self.face_of_ring, prepend=-1) == 0
        # Shape (points, 3). The last point of a ring repeats its first.
        self.points, self.ring_of_point = shapely.get_coordinates(self.rings, include_z=True, return_index=True)
        self.ring_starts = np.flatnonzero(np.diff(self.ring_of_point, prepend=-1))
        # The index of each edge's first point.
        self.edge_starts = np.flatnonzero(np.diff(self.ring_of_point) == 0)

    @cached_property
    def area_vectors(self) -> np.ndarray:
        """Each ring's normal times its area, by Newell's method, shape (rings, 3)."""
        offsets = self.points - self.points[self.ring_starts][self.ring_of_point]
        # A ring's first offset is zero, so the pair that spans two rings adds nothing.
        return np.add.reduceat(np.cross(offsets, np.roll(offsets, -1, axis=0)), self.ring_starts) / 2

    def compute_plan_areas(self) -> np.ndarray:
        """Return each ring's area in plan: negative if it is clockwise, and 0 if it is vertical."""
        areas = self.area_vectors[:, 2]
        return np.where(np.abs(areas) > MAX_VERTICAL_AREA_RATIO * shapely.length(self.rings) ** 2, areas, 0)


def separate_solids(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the footprints and the solids of `geometries`, each of its shape.

    A geometry is a solid if its rings form closed shells. Its footprint is then its outline in plan, with the Z of its
    floor, and its faces are made to point outward. Any other geometry is its own footprint, and its solid is None.
    """
    footprints = geometries.copy()
    solids = np.full(len(geometries), None, object)
    is_polygonal = np.isin(
        shapely.get_type_id(geometries), (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
    )
    has_several_rings = (shapely.get_num_geometries(geometries) > 1) | (shapely.get_num_interior_rings(geometries) > 0)
    candidates = np.flatnonzero(is_polygonal & has_several_rings & shapely.has_z(geometries))
    for start in range(0, len(candidates), SOLID_BATCH_SIZE):
        batch = candidates[start : start + SOLID_BATCH_SIZE]
        footprints[batch], solids[batch] = _separate_batch(geometries[batch])
    return footprints, solids


def reproject_solids(solids: np.ndarray, source: str, target: str) -> np.ndarray:
    """Transform x and y between two CRSs, and keep Z. An element may be None."""
    coordinates = shapely.get_coordinates(solids, include_z=True)
    coordinates[:, :2] = shapely.get_coordinates(reproject_geometries(solids, source, target))
    return shapely.set_coordinates(solids.copy(), coordinates)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    for multiplier in HASH_MULTIPLIERS:
        values = (values ^ (values >> np.uint64(30))) * multiplier
    return values ^ (values >> np.uint64(31))


def _check_edge_pairs(table: RingTable, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, per geometry, whether its edges occur in pairs, and whether those of a pair have opposite directions.

    The hashes of paired edges cancel out, which avoids sorting the edges.
    """
    # Adding zero converts -0.0 to 0.0.
    x, y, z = (table.points + 0.0).view(np.uint64).T
    point_hashes = _mix_bits(_mix_bits(_mix_bits(x) + y) + z)
    starts = point_hashes[table.edge_starts]
    ends = point_hashes[table.edge_starts + 1]
    edge_hashes = np.where(starts == ends, np.uint64(0), _mix_bits(starts + ends))
    geometry_of_edge = table.geometry_of_ring[table.ring_of_point[table.edge_starts]]
    parities, sums = np.zeros((2, count), np.uint64)
    np.bitwise_xor.at(parities, geometry_of_edge, edge_hashes)
    np.add.at(sums, geometry_of_edge, np.where(starts < ends, edge_hashes, -edge_hashes))
    return parities == 0, sums == 0


def _separate_batch(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = len(geometries)
    table = RingTable(geometries)
    footprints = geometries.copy()
    solids = np.full(count, None, object)
    if not len(table.rings):
        return footprints, solids
    is_closed, is_oriented = _check_edge_pairs(table, count)
    ring_min_z = np.minimum.reduceat(table.points[:, 2], table.ring_starts)
    ring_max_z = np.maximum.reduceat(table.points[:, 2], table.ring_starts)
    min_z = np.full(count, np.inf)
    np.fmin.at(min_z, table.geometry_of_ring, ring_min_z)
    plan_areas = table.compute_plan_areas()
    is_floor = (ring_max_z == min_z[table.geometry_of_ring]) & ~table.is_hole
    is_downward = (plan_areas < 0) & ~table.is_hole

    def count_rings(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(table.geometry_of_ring[is_counted], minlength=count)

    # Duplicates of a polygon also have paired edges.
    is_closed &= count_rings(ring_max_z > ring_min_z) > 2
    # Most solids are one shell on one level floor, and need no repair.
    is_simple = is_closed & is_oriented & (count_rings(is_floor) == 1)
    is_simple &= count_rings(_find_misplaced_holes(table, plan_areas) | (is_floor != is_downward)) == 0
    solids[is_simple] = geometries[is_simple]
    footprints[is_simple] = shapely.reverse(
        table.faces[table.face_of_ring[is_floor & is_simple[table.geometry_of_ring]]]
    )
    for index in np.flatnonzero(is_closed & ~is_simple):
        footprints[index], solids[index] = _rebuild_solid(geometries[index])
    return footprints, solids


def _find_misplaced_holes(table: RingTable, plan_areas: np.ndarray) -> np.ndarray:
    """Return a mask of the holes that are vertical, run like their exterior ring, or lie outside its plane."""
    exteriors = np.flatnonzero(~table.is_hole)[np.cumsum(~table.is_hole) - 1]
    is_misplaced = table.is_hole & (plan_areas * plan_areas[exteriors] >= 0)
    is_tested = (table.is_hole & ~is_misplaced)[table.ring_of_point]
    holes = table.ring_of_point[is_tested]
    normals = table.area_vectors[exteriors[holes]]
    offsets = table.points[is_tested] - table.points[table.ring_starts[exteriors[holes]]]
    is_misplaced[holes[np.abs((offsets * normals).sum(axis=1) / normals[:, 2]) > MAX_HOLE_OFFSET_M]] = True
    return is_misplaced


def _rebuild_solid(geometry: Geometry) -> tuple[Geometry, Geometry | None]:
    """Return the footprint and the solid, from the rings alone.

    A Shapefile stores no faces: its drivers reverse rings, and group them into polygons by their direction in plan.
    """
    table = RingTable(np.array([geometry]))
    plan_areas = table.compute_plan_areas()
    ring_points = np.split(table.points, table.ring_starts[1:])
    exteriors = _find_exterior_rings(table, ring_points, plan_areas)
    signs = _orient_rings(table, ring_points, exteriors)
    rings = np.where(signs > 0, table.rings, shapely.reverse(table.rings))
    is_hole = exteriors != np.arange(len(rings))
    order = np.lexsort((is_hole, exteriors))
    faces = shapely.polygons(rings[order], indices=np.cumsum(~is_hole[order]) - 1)
    floors = faces[(plan_areas * signs)[~is_hole] < 0]
    if not len(floors):
        return geometry, None
    (footprint,) = repair_polygons(np.array([floors[0] if len(floors) == 1 else shapely.multipolygons(floors)]))
    return shapely.reverse(footprint), shapely.multipolygons(faces)


def _find_exterior_rings(table: RingTable, ring_points: list[np.ndarray], plan_areas: np.ndarray) -> np.ndarray:
    """Return, for each ring, the index of its face's exterior ring."""
    exteriors = np.arange(len(ring_points))
    # A wall has no area in plan, so it keeps those of its stored holes that lie between its top and bottom.
    for hole in np.flatnonzero(table.is_hole & (plan_areas == 0)):
        exterior = np.searchsorted(table.face_of_ring, table.face_of_ring[hole])
        hole_z, exterior_z = ring_points[hole][:, 2], ring_points[exterior][:, 2]
        if plan_areas[exterior] == 0 and exterior_z.min() < hole_z.min() and hole_z.max() < exterior_z.max():
            exteriors[hole] = exterior
    indices = np.flatnonzero(plan_areas)
    indices = indices[np.argsort(-np.abs(plan_areas[indices]))]
    polygons = shapely.polygons(table.rings[indices])
    outer_positions, inner_positions = shapely.STRtree(polygons).query(polygons, "covers")
    # From the largest ring to the smallest, so that a coplanar face inside a hole is not itself a hole.
    for inner_position, outer_position in sorted(zip(inner_positions, outer_positions, strict=True)):
        inner, outer = indices[inner_position], indices[outer_position]
        if outer_position < inner_position and _is_coplanar(ring_points[inner], ring_points[outer]):
            exteriors[inner] = outer if exteriors[outer] == outer else inner
    return exteriors


def _is_coplanar(points: np.ndarray, plane_points: np.ndarray) -> bool:
    center = plane_points.mean(axis=0)
    gradient = np.linalg.lstsq(plane_points[:, :2] - center[:2], plane_points[:, 2] - center[2], rcond=None)[0]
    offsets = points - center
    return bool(np.abs(offsets[:, 2] - offsets[:, :2] @ gradient).max() <= MAX_HOLE_OFFSET_M)


def _orient_rings(table: RingTable, ring_points: list[np.ndarray], exteriors: np.ndarray) -> np.ndarray:
    """Return 1 for each ring that runs as it should in an outward-facing shell, and -1 for each other."""
    area_vectors = table.area_vectors
    uses_by_edge = defaultdict(list)
    for ring, points in enumerate(ring_points):
        for start, end in pairwise(map(tuple, points.tolist())):
            uses_by_edge[(start, end) if start < end else (end, start)].append((ring, 1 if start < end else -1))
    # Pairs of rings, each with a direction. The directions of a pair must be opposite.
    constraints = [uses for uses in uses_by_edge.values() if len(uses) == 2]
    for hole, exterior in enumerate(exteriors.tolist()):
        if hole != exterior:
            constraints.append([(exterior, 1), (hole, 1 if area_vectors[hole] @ area_vectors[exterior] > 0 else -1)])
    neighbors = defaultdict(list)
    for (first, first_direction), (second, second_direction) in constraints:
        neighbors[first].append((second, -first_direction * second_direction))
        neighbors[second].append((first, -first_direction * second_direction))

    volumes = (area_vectors * (table.points[table.ring_starts] - table.points[0])).sum(axis=1)
    signs = np.zeros(len(ring_points), int)
    for first_ring in range(len(ring_points)):
        if signs[first_ring]:
            continue
        signs[first_ring] = 1
        shell = [first_ring]
        # A breadth-first search: the list grows during the loop.
        for ring in shell:
            for neighbor, relative_sign in neighbors[ring]:
                if not signs[neighbor]:
                    signs[neighbor] = signs[ring] * relative_sign
                    shell.append(neighbor)
        if signs[shell] @ volumes[shell] < 0:
            signs[shell] *= -1
    return signs
