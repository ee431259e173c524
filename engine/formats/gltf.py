"""Writes binary glTF 2.0, with one node per building and its attributes in `extras`."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.file_io import atomic_write, serialize_json
from ..runtime.progress import NULL_PROGRESS, Progress
from ..runtime.schema import HEIGHT_COLORS
from .city_scene import GROUND_COLOR, CityScene, TerrainMesh, convert_to_y_up, parse_color
from .meshes import COORDINATE_DECIMALS

# The specification's enumerations.
FLOAT = 5126
UNSIGNED_INT = 5125
ARRAY_BUFFER = 34962
ELEMENT_ARRAY_BUFFER = 34963
CLAMP_TO_EDGE = 33071
# Three 32-bit values: a position, or the indices of a triangle.
ROW_SIZE_BYTES = 12
ALIGNMENT_BYTES = 4
HEADER_SIZE_BYTES = 12


class _Document:
    """The JSON and the binary buffer of a glTF file."""

    def __init__(self) -> None:
        self.json: dict[str, Any] = {"asset": {"version": "2.0", "generator": "Massing"}, "scene": 0}
        self.buffer = bytearray()

    def append(self, collection: str, item: dict[str, Any]) -> int:
        """Add `item` to a top-level array, and return its index."""
        items = self.json.setdefault(collection, [])
        items.append(item)
        return len(items) - 1

    def add_buffer_view(self, data: bytes, **properties: int) -> int:
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data), **properties}
        self.buffer += _pad_chunk(data, b"\0")
        return self.append("bufferViews", view)

    def add_vertex_view(self, values: np.ndarray) -> int:
        """`values` is little-endian float32, with one row per vertex."""
        return self.add_buffer_view(values.tobytes(), byteStride=values[0].nbytes, target=ARRAY_BUFFER)

    def add_triangle_view(self, triangles: np.ndarray) -> int:
        return self.add_buffer_view(triangles.astype("<u4").tobytes(), target=ELEMENT_ARRAY_BUFFER)

    def add_position_accessor(self, view: int, start: int, end: int, minimum: list[float], maximum: list[float]) -> int:
        accessor = {"bufferView": view, "byteOffset": start * ROW_SIZE_BYTES, "count": end - start}
        return self.append(
            "accessors", accessor | {"componentType": FLOAT, "type": "VEC3", "min": minimum, "max": maximum}
        )

    def add_index_accessor(self, view: int, start: int, end: int) -> int:
        accessor = {"bufferView": view, "byteOffset": start * ROW_SIZE_BYTES, "count": 3 * (end - start)}
        return self.append("accessors", accessor | {"componentType": UNSIGNED_INT, "type": "SCALAR"})

    def add_material(self, name: str, **properties: object) -> int:
        return self.append("materials", {"name": name, "pbrMetallicRoughness": {"metallicFactor": 0, **properties}})

    def add_mesh_node(self, name: str, primitive: dict[str, Any], **properties: object) -> None:
        mesh = self.append("meshes", {"name": name, "primitives": [primitive]})
        self.append("nodes", {"name": name, "mesh": mesh, **properties})


def _pad_chunk(data: bytes, padding: bytes) -> bytes:
    return data + padding * (-len(data) % ALIGNMENT_BYTES)


def _convert_to_linear_rgba(color: str) -> list[float]:
    srgb = parse_color(color) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return [*linear.round(4).tolist(), 1]


def _add_buildings(document: _Document, scene: CityScene, progress: Progress) -> None:
    meshes = scene.meshes
    colors = list(HEIGHT_COLORS.values())
    color_indices, material_indices = np.unique(scene.color_indices, return_inverse=True)
    for color_index in color_indices:
        document.add_material(
            f"height-class-{color_index + 1}", baseColorFactor=_convert_to_linear_rgba(colors[color_index])
        )
    # A node's origin is the center of its base, so that float32 positions keep millimeters at any distance.
    minimums, maximums = meshes.compute_bounds()
    pivots = np.column_stack([(minimums + maximums)[:, :2] / 2, minimums[:, 2]]).round(COORDINATE_DECIMALS)
    positions = convert_to_y_up(meshes.vertices - pivots[meshes.building_of_vertex]).astype("<f4")
    position_minimums = np.minimum.reduceat(positions, meshes.vertex_offsets[:-1]).tolist()
    position_maximums = np.maximum.reduceat(positions, meshes.vertex_offsets[:-1]).tolist()
    translations = convert_to_y_up(pivots).tolist()
    vertex_view = document.add_vertex_view(positions)
    triangle_view = document.add_triangle_view(meshes.triangles)
    vertex_offsets = meshes.vertex_offsets.tolist()
    triangle_offsets = meshes.triangle_offsets.tolist()
    for index, name in enumerate(progress.track(scene.names)):
        position_accessor = document.add_position_accessor(
            vertex_view,
            vertex_offsets[index],
            vertex_offsets[index + 1],
            position_minimums[index],
            position_maximums[index],
        )
        # Without normals, a viewer must shade each triangle flat.
        primitive = {
            "attributes": {"POSITION": position_accessor},
            "indices": document.add_index_accessor(triangle_view, triangle_offsets[index], triangle_offsets[index + 1]),
            "material": int(material_indices[index]),
        }
        document.add_mesh_node(name, primitive, translation=translations[index], extras=scene.attributes[index])


def _add_terrain(document: _Document, terrain: TerrainMesh) -> None:
    positions = convert_to_y_up(terrain.create_vertices()).astype("<f4")
    triangles = terrain.create_triangles()
    position_accessor = document.add_position_accessor(
        document.add_vertex_view(positions),
        0,
        len(positions),
        positions.min(axis=0).tolist(),
        positions.max(axis=0).tolist(),
    )
    attributes = {"POSITION": position_accessor}
    if terrain.texture_jpeg:
        view = document.add_vertex_view(terrain.create_texture_coordinates().astype("<f4"))
        accessor = {"bufferView": view, "count": len(positions), "componentType": FLOAT, "type": "VEC2"}
        attributes["TEXCOORD_0"] = document.append("accessors", accessor)
        image = {"bufferView": document.add_buffer_view(terrain.texture_jpeg), "mimeType": "image/jpeg"}
        texture = {
            "source": document.append("images", image),
            "sampler": document.append("samplers", {"wrapS": CLAMP_TO_EDGE, "wrapT": CLAMP_TO_EDGE}),
        }
        material = document.add_material("terrain", baseColorTexture={"index": document.append("textures", texture)})
    else:
        material = document.add_material("terrain", baseColorFactor=_convert_to_linear_rgba(GROUND_COLOR))
    indices = document.add_index_accessor(document.add_triangle_view(triangles), 0, len(triangles))
    document.add_mesh_node("terrain", {"attributes": attributes, "indices": indices, "material": material})


def write_glb(scene: CityScene, path: Path, progress: Progress = NULL_PROGRESS) -> None:
    """The point (x, y, z) of the file is `origin + (x, -z, y)` in the CRS. Both are in the scene's `extras`."""
    document = _Document()
    _add_buildings(document, scene, progress)
    if scene.terrain:
        _add_terrain(document, scene.terrain)
    georeference = {"crs": scene.crs, "origin": scene.origin, "unit": "m", "axes": "x east, y up, z south"}
    node_indices = list(range(len(document.json["nodes"])))
    document.append("scenes", {"name": scene.title, "nodes": node_indices, "extras": georeference})
    document.append("buffers", {"byteLength": len(document.buffer)})
    json_chunk = _pad_chunk(serialize_json(document.json).encode(), b" ")
    parts = (
        struct.pack("<I4s", len(json_chunk), b"JSON"),
        json_chunk,
        struct.pack("<I4s", len(document.buffer), b"BIN\0"),
        bytes(document.buffer),
    )
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(struct.pack("<4sII", b"glTF", 2, HEADER_SIZE_BYTES + sum(map(len, parts))))
        file.writelines(parts)
