"""Writes Wavefront OBJ, with one object per building and its attributes in a JSON comment."""

from pathlib import Path

import numpy as np

from ..runtime.file_io import atomic_write, serialize_json
from ..runtime.progress import NULL_PROGRESS, Progress
from .city_scene import CityScene


def _format_mesh(vertices: np.ndarray, triangles: np.ndarray, vertex_offset: int) -> str:
    """`vertex_offset` is the number of vertices that precede these in the file."""
    vertex_lines = "v %.3f %.3f %.3f\n" * len(vertices) % tuple(vertices.ravel().tolist())
    face_lines = "f %d %d %d\n" * len(triangles) % tuple((triangles.ravel() + vertex_offset + 1).tolist())
    return vertex_lines + face_lines


def write_obj(scene: CityScene, path: Path, progress: Progress = NULL_PROGRESS) -> None:
    """The point (x, y, z) of the file is `origin + (x, y, z)` in the CRS. Both are in the first line's comment."""
    meshes = scene.meshes
    vertex_offsets = meshes.vertex_offsets.tolist()
    triangle_offsets = meshes.triangle_offsets.tolist()
    georeference = {"crs": scene.crs, "origin": scene.origin, "unit": "m", "axes": "x east, y north, z up"}
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="ascii", newline="") as file:
        file.write(f"# {serialize_json(georeference)}\ns off\n")
        for index, name in enumerate(progress.track(scene.names)):
            vertices = meshes.vertices[vertex_offsets[index] : vertex_offsets[index + 1]]
            triangles = meshes.triangles[triangle_offsets[index] : triangle_offsets[index + 1]]
            file.write(f"o {name}\n# {_serialize_attributes(scene.attributes[index])}\n")
            file.write(_format_mesh(vertices, triangles, vertex_offsets[index]))
        if terrain := scene.terrain:
            file.write("o terrain\n")
            file.write(_format_mesh(terrain.create_vertices(), terrain.create_triangles(), len(meshes.vertices)))


def _serialize_attributes(attributes: object) -> str:
    """Escape the "m" of "mtl" in strings: some readers search the whole file for `mtllib` and `usemtl`."""
    return serialize_json(attributes).replace("mtl", r"\u006dtl")
