"""Imports a LabelMe file as buildings in the CRS of its image."""

from collections.abc import Callable
from pathlib import Path

from ..core.building import Building, get_geometries
from ..core.crs import compute_ground_areas
from ..core.grid import UNGEOREFERENCED_TRANSFORM, Grid
from ..core.polygons import get_polygon_parts, repair_polygons
from ..formats.labelme import read_shapes
from ..imagery.pixel_transform import PixelTransform
from ..runtime.errors import InputError
from ..runtime.file_io import read_json


def import_labelme(
    path: Path, pixel_transform: PixelTransform | None, *, warn: Callable[[str], None] | None = None
) -> list[Building]:
    """Return the shapes of a LabelMe file as valid polygons. A self-intersecting shape gives several buildings.

    Coordinates are in the image's CRS, or in QGIS's frame for an image with no georeference if `pixel_transform` is
    None. Raises `InputError` if the file is malformed, or states a different image size.
    """
    document = read_json(path)
    shapes = read_shapes(document, path.name, warn=warn)
    if pixel_transform:
        _check_image_size(document, path.name, pixel_transform)
    transform = pixel_transform or Grid(UNGEOREFERENCED_TRANSFORM, 0, 0, None)
    geometries = repair_polygons(transform.to_map(get_geometries(shapes)))
    buildings = [
        Building(polygon, shape.height, dict(shape.attributes))
        for shape, geometry in zip(shapes, geometries, strict=True)
        for polygon in get_polygon_parts(geometry)
    ]
    if pixel_transform and pixel_transform.crs:
        areas = compute_ground_areas(get_geometries(buildings), pixel_transform.crs).round(2).tolist()
        for building, area in zip(buildings, areas, strict=True):
            building.attributes["area"] = area
    return buildings


def _check_image_size(document: dict, name: str, pixel_transform: PixelTransform) -> None:
    width, height = document.get("imageWidth"), document.get("imageHeight")
    if width and height and (width, height) != (pixel_transform.column_count, pixel_transform.row_count):
        raise InputError(
            f"{name} is for an image of {width} by {height} pixels, "
            f"but {pixel_transform.name} has {pixel_transform.column_count} by {pixel_transform.row_count}."
        )
