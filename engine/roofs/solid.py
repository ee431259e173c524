"""A boundary representation with planar faces, and its measurements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

# Vertex indices, without the closing one. Seen from outside, an exterior ring runs counterclockwise.
Ring = list[int]
# The exterior ring, then the holes.
Face = list[Ring]

# A face whose unit normal has a smaller z is a wall, or the floor.
MIN_ROOF_NORMAL_Z = 0.05


@dataclass(frozen=True)
class Solid:
    # Shape (vertices, 3), in meters.
    vertices: np.ndarray
    faces: list[Face]

    @cached_property
    def edges(self) -> np.ndarray:
        """One row per directed edge, ring by ring: its start vertex, end vertex, ring index and face index."""
        rings = [(ring, face_index) for face_index, face in enumerate(self.faces) for ring in face]
        return np.array(
            [
                (start, end, ring_index, face_index)
                for ring_index, (ring, face_index) in enumerate(rings)
                for start, end in zip(ring, ring[1:] + ring[:1], strict=True)
            ]
        )

    @cached_property
    def area_vectors(self) -> np.ndarray:
        """Each face's outward normal times its area, by Newell's method, shape (faces, 3)."""
        starts, ends, _, face_indices = self.edges.T
        vectors = np.zeros((len(self.faces), 3))
        np.add.at(vectors, face_indices, np.cross(self.vertices[starts], self.vertices[ends]) / 2)
        return vectors

    @cached_property
    def areas(self) -> np.ndarray:
        return np.linalg.norm(self.area_vectors, axis=1)

    @cached_property
    def normals(self) -> np.ndarray:
        return self.area_vectors / np.maximum(self.areas, np.finfo(float).tiny)[:, None]

    @cached_property
    def offsets(self) -> np.ndarray:
        """The mean of `vertex @ normal` over each face's vertices."""
        starts, _, _, face_indices = self.edges.T
        products = (self.vertices[starts] * self.normals[face_indices]).sum(axis=1)
        return np.bincount(face_indices, products) / np.bincount(face_indices)

    @property
    def volume(self) -> float:
        return float(self.areas @ self.offsets / 3)

    @property
    def roof_indices(self) -> np.ndarray:
        return np.flatnonzero(self.normals[:, 2] > MIN_ROOF_NORMAL_Z)

    def create_polygons(self, coordinates: np.ndarray | None = None) -> np.ndarray:
        """Return one polygon per face. `coordinates` replaces those of the start vertex of each of `edges`."""
        starts, _, ring_indices, face_indices = self.edges.T
        rings = shapely.linearrings(self.vertices[starts] if coordinates is None else coordinates, indices=ring_indices)
        return shapely.polygons(rings, indices=face_indices[np.diff(ring_indices, prepend=-1) != 0])

    @classmethod
    def from_polygons(cls, polygons: np.ndarray) -> "Solid":
        """Return the solid whose faces are the 3D `polygons`. Vertices with equal coordinates are shared."""
        rings, face_indices = shapely.get_rings(polygons, return_index=True)
        coordinates, ring_indices = shapely.get_coordinates(rings, include_z=True, return_index=True)
        vertices, vertex_indices = np.unique(coordinates, axis=0, return_inverse=True)
        closed_rings = np.split(vertex_indices.ravel(), np.flatnonzero(np.diff(ring_indices)) + 1)
        faces: list[Face] = [[] for _ in polygons]
        for face_index, ring in zip(face_indices, closed_rings, strict=True):
            faces[face_index].append(ring[:-1].tolist())
        return cls(vertices, faces)
