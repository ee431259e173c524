"""Writes a 3D scene as one HTML file that needs no network. The page's own code is in `resources/viewer`."""

import base64
import zlib
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from ..formats.city_scene import GROUND_COLOR, CityScene, TerrainMesh, convert_to_y_up
from ..runtime.file_io import serialize_json, write_text
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import FIELD_ALIASES, HEIGHT_COLORS

VIEWER_DIRECTORY = Path(__file__).parents[2] / "resources" / "viewer"
COMPRESSION_LEVEL = 3
# A floor is lowered to the terrain by no more than this. A larger gap is intended, as under a bridge.
MAX_FLOOR_GAP_M = 10


def _compress_to_base64(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, COMPRESSION_LEVEL)).decode()


def _encode_array(array: np.ndarray, dtype: str) -> str:
    return _compress_to_base64(array.astype(dtype).tobytes())


def _extend_walls_to_terrain(scene: CityScene, terrain: TerrainMesh) -> np.ndarray:
    """Return the vertices with each level floor lowered, so that no gap shows on the downhill side."""
    meshes = scene.meshes
    building_of_vertex = meshes.building_of_vertex
    floor_z = meshes.compute_bounds()[0][:, 2]
    ground_z = np.minimum.reduceat(terrain.interpolate_elevations(meshes.vertices), meshes.vertex_offsets[:-1])
    gaps = floor_z - ground_z
    is_lowered = (meshes.vertices[:, 2] == floor_z[building_of_vertex]) & ((gaps > 0) & (gaps <= MAX_FLOOR_GAP_M))[
        building_of_vertex
    ]
    vertices = meshes.vertices.copy()
    vertices[is_lowered, 2] = ground_z[building_of_vertex[is_lowered]]
    return vertices


def _create_legend() -> list[dict[str, str]]:
    limits = list(HEIGHT_COLORS)[:-1]
    labels = [f"{lower} to {upper} m" for lower, upper in zip([0, *limits], limits, strict=False)]
    labels.append(f"over {limits[-1]} m")
    return [{"label": label, "color": color} for label, color in zip(labels, HEIGHT_COLORS.values(), strict=True)]


def _encode_terrain(terrain: TerrainMesh) -> dict[str, Any]:
    return {
        "bounds": terrain.bounds,
        "shape": terrain.elevations.shape,
        "elevations": _encode_array(terrain.elevations, "<f4"),
        "color": GROUND_COLOR,
        "texture": terrain.texture_jpeg and base64.b64encode(terrain.texture_jpeg).decode(),
    }


def _read_resource(name: str) -> str:
    return (VIEWER_DIRECTORY / name).read_text(encoding="utf-8")


def write_viewer(scene: CityScene, path: Path, progress: Progress = NULL_PROGRESS) -> None:
    """`scene` must have a terrain."""
    if scene.terrain is None:
        raise ValueError("scene.terrain is None, but the viewer requires a ground surface.")
    meshes = scene.meshes
    data = {
        "crs": scene.crs,
        "origin": scene.origin,
        "northAngleDegrees": scene.north_angle_degrees,
        "legend": _create_legend(),
        "fieldAliases": FIELD_ALIASES,
        "terrain": _encode_terrain(scene.terrain),
        "positions": _encode_array(convert_to_y_up(_extend_walls_to_terrain(scene, scene.terrain)), "<f4"),
        "triangles": _encode_array(meshes.triangles, "<u4"),
        "vertexOffsets": _encode_array(meshes.vertex_offsets, "<u4"),
        "triangleOffsets": _encode_array(meshes.triangle_offsets, "<u4"),
        "colorIndices": _encode_array(scene.color_indices, "u1"),
    }
    progress.update(0.5)
    # Pairs keep the field order, and text keeps 64-bit integers, both of which a JavaScript object would lose.
    rows = [
        [(name, str(value) if type(value) is int else value) for name, value in attributes.items()]
        for attributes in scene.attributes
    ]
    data["buildings"] = _compress_to_base64(serialize_json({"names": scene.names, "attributes": rows}).encode())
    page = Template(_read_resource("page.html")).substitute(
        title=escape(scene.title),
        style=_read_resource("viewer.css"),
        # With "<" escaped, no string can end the script element.
        data=serialize_json(data).replace("<", r"\u003c"),
        library_license=_read_resource("three.LICENSE.txt"),
        library=_read_resource("three.min.js"),
        script=_read_resource("viewer.js"),
    )
    progress.update(1)
    write_text(path, page)
