"""Builds the vertex list of a CityJSON file, and the Solid geometries that index it."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..core.grouping import group_indices, label_connected_components
from ..core.shells import RingTable

SURFACE_TYPES = ("GroundSurface", "RoofSurface", "WallSurface")
GROUND_SURFACE_INDEX, ROOF_SURFACE_INDEX, WALL_SURFACE_INDEX = range(len(SURFACE_TYPES))
# A face is a wall if the z of its unit normal is no further than this from 0.
MAX_WALL_NORMAL_Z = 0.05


class _Shell(NamedTuple):
    # Vertex indices by face and ring.
    faces: list[list[list[int]]]
    # One index into `SURFACE_TYPES` per face.
    surface_indices: list[int]


class SolidGeometries:
    """The solids of all buildings. Coordinates are whole millimeters, and no x or y is negative."""

    def __init__(self, solids: np.ndarray, footprints: np.ndarray, *, floor_z: np.ndarray, roof_z: np.ndarray) -> None:
        """Each array has one element per building. A building has a solid, a footprint to extrude, or None in both."""
        solid_table = RingTable(solids)
        footprint_table = RingTable(np.where(shapely.is_empty(footprints), None, footprints))
        building_of_point = footprint_table.geometry_of_ring[footprint_table.ring_of_point]
        prism_points = [np.c_[footprint_table.points[:, :2], z[building_of_point]] for z in (floor_z, roof_z)]
        points = np.concatenate([solid_table.points, *prism_points]).astype(np.int64)
        self.vertices, vertex_indices = _deduplicate_vertices(points)
        solid_indices, prism_indices = np.split(vertex_indices, [len(solid_table.points)])
        self._polyhedra = _Polyhedra(solid_table, solid_indices, len(solids))
        self._prisms = _Prisms(footprint_table, prism_indices.reshape(2, -1), len(solids))
        self.building_count = len(np.union1d(solid_table.geometry_of_face, footprint_table.geometry_of_face))

    def list_solids(self, building_index: int, lod: str) -> list[dict[str, Any]]:
        """Return one Solid geometry object per shell."""
        return [
            {
                "type": "Solid",
                "lod": lod,
                "boundaries": [shell.faces],
                "semantics": {
                    "surfaces": [{"type": name} for name in SURFACE_TYPES],
                    "values": [shell.surface_indices],
                },
            }
            for source in (self._polyhedra, self._prisms)
            for shell in source.iterate_shells(building_index)
        ]


class _IndexedFaces:
    """Finds the faces of a building, and the points of their rings, in a `RingTable`."""

    def __init__(self, table: RingTable, vertex_indices: np.ndarray, building_count: int) -> None:
        self._vertex_indices = vertex_indices
        self._face_offsets = _compute_offsets(table.geometry_of_face, building_count)
        self._ring_offsets = _compute_offsets(table.face_of_ring, len(table.faces))
        self._point_offsets = _compute_offsets(table.ring_of_point, len(table.rings))

    def _get_face_range(self, building_index: int) -> range:
        return range(self._face_offsets[building_index], self._face_offsets[building_index + 1])

    def _list_rings(self, face_index: int) -> list[Any]:
        """Return the vertex indices of each ring, without the closing point."""
        offsets = self._point_offsets[self._ring_offsets[face_index] : self._ring_offsets[face_index + 1] + 1]
        return [self._vertex_indices[..., start : end - 1].tolist() for start, end in pairwise(offsets)]


class _Prisms(_IndexedFaces):
    """Extruded footprints. Row 0 of `vertex_indices` is the floor, and row 1 the roof."""

    def iterate_shells(self, building_index: int) -> Iterator[_Shell]:
        for face_index in self._get_face_range(building_index):
            rings = self._list_rings(face_index)
            walls = [
                [[floor[index - 1], floor[index], roof[index], roof[index - 1]]]
                for floor, roof in rings
                for index in range(len(floor))
            ]
            yield _Shell(
                [[floor[::-1] for floor, _ in rings], [roof for _, roof in rings], *walls],
                [GROUND_SURFACE_INDEX, ROOF_SURFACE_INDEX] + [WALL_SURFACE_INDEX] * len(walls),
            )


class _Polyhedra(_IndexedFaces):
    """Solids that are given face by face."""

    def __init__(self, table: RingTable, vertex_indices: np.ndarray, building_count: int) -> None:
        super().__init__(table, vertex_indices, building_count)
        normals = table.area_vectors[~table.is_hole]
        is_wall = np.abs(normals[:, 2]) <= MAX_WALL_NORMAL_Z * np.linalg.norm(normals, axis=1)
        self._surface_indices = np.select(
            [is_wall, normals[:, 2] > 0], [WALL_SURFACE_INDEX, ROOF_SURFACE_INDEX], GROUND_SURFACE_INDEX
        ).tolist()
        # The faces of a building that share a vertex belong to one shell.
        face_of_point = table.face_of_ring[table.ring_of_point]
        keys = vertex_indices * building_count + table.geometry_of_face[face_of_point]
        order = np.argsort(keys)
        is_shared = np.diff(keys[order]) == 0
        faces = face_of_point[order]
        self._shell_of_face = label_connected_components(faces[:-1][is_shared], faces[1:][is_shared], len(table.faces))

    def iterate_shells(self, building_index: int) -> Iterator[_Shell]:
        face_range = self._get_face_range(building_index)
        if not face_range:
            return
        for offsets in group_indices(self._shell_of_face[face_range.start : face_range.stop]):
            shell = _Shell([], [])
            for face_index in (face_range.start + offsets).tolist():
                # Rounding to millimeters can merge consecutive vertices, and collapse a ring.
                rings = [
                    [vertex for index, vertex in enumerate(ring) if vertex != ring[index - 1]]
                    for ring in self._list_rings(face_index)
                ]
                if len(rings[0]) > 2:
                    shell.faces.append([ring for ring in rings if len(ring) > 2])
                    shell.surface_indices.append(self._surface_indices[face_index])
            yield shell


def _compute_offsets(parent_indices: np.ndarray, parent_count: int) -> list[int]:
    """Return the offset of each parent's first child in the sorted `parent_indices`, followed by the child count."""
    return np.searchsorted(parent_indices, np.arange(parent_count + 1)).tolist()


def _deduplicate_vertices(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique rows of `vertices` (n, 3), sorted by z, y and x, and the index of each row among them."""
    order = np.lexsort(vertices.T)
    # No x or y is negative, so the first row always differs from the prepended one.
    is_first_occurrence = np.diff(vertices[order], axis=0, prepend=[[-1, -1, -1]]).any(axis=1)
    unique_indices = np.cumsum(is_first_occurrence) - 1
    return vertices[order[is_first_occurrence]], unique_indices[np.argsort(order)]
