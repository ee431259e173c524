"""Hand-built solids with known footprints and volumes."""

from typing import NamedTuple

import numpy as np
import shapely


class KnownSolid(NamedTuple):
    geometry: shapely.MultiPolygon
    footprint: shapely.Geometry
    volume: float


def _create_ring(left, bottom, right, top, z):
    return [(left, bottom, z), (right, bottom, z), (right, top, z), (left, top, z)]


def _create_walls(lower, upper):
    return [[[lower[index - 1], lower[index], upper[index], upper[index - 1]]] for index in range(4)]


def _create_box(*bounds, height):
    floor, roof = _create_ring(*bounds, 0), _create_ring(*bounds, height)
    return [[floor[::-1]], [roof], *_create_walls(floor, roof)]


def _create_gabled_house():
    a, b, c, d = _create_ring(0, 0, 20, 10, 0)
    e, f, g, h = _create_ring(0, 0, 20, 10, 6)
    west, east = (0, 5, 9), (20, 5, 9)
    rings = [[d, c, b, a], [a, b, f, e], [c, d, h, g], [b, c, g, east, f], [d, a, e, west, h]]
    return [[ring] for ring in [*rings, [e, f, east, west], [g, h, west, east]]]


def _create_box_with_inset(z):
    """The middle of the roof is at `z`: a tower above 6, a terrace below, and a courtyard at 0."""
    floor, roof, *walls = _create_box(0, 0, 20, 10, height=6)
    rim, inset = _create_ring(5, 3, 15, 7, 6), _create_ring(5, 3, 15, 7, z)
    faces = [[*roof, rim[::-1]], *walls, *_create_walls(rim, inset)]
    return [*faces, floor, [inset]] if z else [*faces, [*floor, inset]]


_OUTLINE = shapely.box(0, 0, 20, 10)
_SHAPES = {
    "gabled": (_create_gabled_house(), _OUTLINE, 1500),
    "tower": (_create_box_with_inset(16), _OUTLINE, 1600),
    "terrace": (_create_box_with_inset(3), _OUTLINE, 1080),
    "courtyard": (_create_box_with_inset(0), _OUTLINE - shapely.box(5, 3, 15, 7), 960),
    "two_shells": (
        _create_box(0, 0, 8, 10, height=6) + _create_box(12, 0, 20, 10, height=3),
        _OUTLINE - shapely.box(8, 0, 12, 10),
        720,
    ),
}
SOLID_NAMES = list(_SHAPES)


def create_solid(name, origin=(500_000, 4_000_000, 30), rotation_degrees=25):
    faces, footprint, volume = _SHAPES[name]
    cosine, sine = np.cos(np.radians(rotation_degrees)), np.sin(np.radians(rotation_degrees))

    def transform(points):
        x, y = points[:, 0], points[:, 1]
        return (
            np.column_stack([x * cosine - y * sine, x * sine + y * cosine, points[:, 2:]]) + origin[: points.shape[1]]
        )

    geometry = shapely.MultiPolygon([(face[0], face[1:]) for face in faces])
    return KnownSolid(
        shapely.transform(geometry, transform, include_z=True), shapely.transform(footprint, transform), volume
    )
