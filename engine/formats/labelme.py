"""Reads and writes LabelMe files. Coordinates are pixels from the image's top left corner, y downwards."""

import base64
import math
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import shapely
from osgeo import gdal
from shapely import Geometry, Polygon

from ..core.building import Building, get_geometries
from ..core.grid import Window
from ..core.polygons import get_polygon_parts, repair_polygons
from ..core.rasterization import polygonize_labels
from ..runtime.errors import InputError
from .lengths import parse_height

# The shape types that enclose an area, and the number of points that each needs for it.
MIN_POINT_COUNTS = {"polygon": 3, "rectangle": 2, "oriented_rectangle": 3, "circle": 2, "mask": 2}
MAX_COORDINATE_PX = 1e9
MAX_MASK_PIXEL_COUNT = 2**28
COORDINATE_DECIMALS = 2
# `group_id` holds the height rounded to whole metres.
MAX_HEIGHT_ROUNDING_ERROR_M = 0.5


def read_shapes(document: Any, name: str, *, warn: Callable[[str], None] | None = None) -> list[Building]:
    """Return the shapes that enclose an area, unrepaired. `warn` gets one message that counts the other shapes.

    Geometries are in pixels and heights in metres. Raises InputError, which names `name` and the shape.
    """
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise InputError(f"{name} is not a LabelMe file: it has no list of shapes.")
    buildings = []
    skipped_counts: Counter[str] = Counter()
    for number, shape in enumerate(document["shapes"], start=1):
        source = f"{name}, shape {number},"
        try:
            shape_type = shape.get("shape_type") or "polygon"
            geometry = _parse_geometry(shape, shape_type, source)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name} is not a LabelMe file: shape {number} has no usable list of points.") from error
        if geometry.is_empty:
            skipped_counts[str(shape_type)[:40]] += 1
        else:
            attributes = {"label": str(shape.get("label") or "building")}
            buildings.append(Building(geometry, _parse_shape_height(shape, source), attributes))
    if warn and skipped_counts:
        counts = ", ".join(f"{shape_type}: {count:,}" for shape_type, count in skipped_counts.items())
        warn(
            f"Skipped {skipped_counts.total():,} of the {len(document['shapes']):,} shapes in {name}, "
            f"which enclose no area ({counts})."
        )
    return buildings


def has_area_type(shape: dict[str, Any]) -> bool:
    """Return False for a point or a line, which cannot be a building."""
    return (shape.get("shape_type") or "polygon") in MIN_POINT_COUNTS


def _parse_points(values: Any) -> np.ndarray:
    points = np.array(values, dtype=float)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) < MAX_COORDINATE_PX).all():
        raise ValueError("points is not a list of coordinate pairs")
    return points


def _parse_geometry(shape: dict[str, Any], shape_type: str, source: str) -> Geometry:
    """Return an empty polygon for a shape that encloses no area."""
    if not has_area_type(shape) or shape["points"] == []:
        return Polygon()
    points = _parse_points(shape["points"])
    if len(points) < MIN_POINT_COUNTS[shape_type]:
        return Polygon()
    if shape_type == "mask":
        return _polygonize_mask(_decode_mask(shape.get("mask"), source), points.min(axis=0))
    if shape_type == "rectangle":
        polygon = shapely.box(*points.min(axis=0), *points.max(axis=0))
    elif shape_type == "circle":
        center, perimeter_point = points
        polygon = shapely.Point(center).buffer(math.dist(center, perimeter_point))
    else:
        polygon = Polygon(points, [_parse_points(hole) for hole in shape.get("holes") or ()])
    # The signed areas of a self-intersecting ring can cancel, so a zero area alone proves nothing.
    return polygon if polygon.area or polygon.convex_hull.area else Polygon()


def _decode_mask(encoded_png: Any, source: str) -> np.ndarray:
    memory_path = f"/vsimem/{uuid.uuid4().hex}.png"
    try:
        with ExitStack() as stack:
            gdal.FileFromMemBuffer(memory_path, base64.b64decode(encoded_png))
            stack.callback(gdal.Unlink, memory_path)
            dataset = gdal.OpenEx(memory_path, gdal.OF_RASTER, allowed_drivers=["PNG"])
            if dataset.RasterXSize * dataset.RasterYSize > MAX_MASK_PIXEL_COUNT:
                raise InputError(f"{source} has a mask of more than {MAX_MASK_PIXEL_COUNT:,} pixels.")
            return dataset.GetRasterBand(1).ReadAsArray() > 0
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{source} has a mask that is not a base64-encoded PNG.") from error


def _polygonize_mask(mask: np.ndarray, origin: np.ndarray) -> Geometry:
    """LabelMe pastes a mask at the top left corner of its bounding box, truncated to whole pixels."""
    if not mask.any():
        return Polygon()
    left, top = map(int, origin)
    polygons, _ = polygonize_labels(mask.astype(np.int32), Window(top, left, top + mask.shape[0], left + mask.shape[1]))
    return shapely.union_all(repair_polygons(polygons))


def _parse_shape_height(shape: dict[str, Any], source: str) -> float | None:
    rounded_height = parse_height(shape.get("group_id"), source)
    exact_height = parse_height(shape.get("height"), source)
    if exact_height is None:
        return rounded_height
    # LabelMe edits `group_id` and preserves `height`, so `group_id` takes precedence where they differ.
    if rounded_height is not None and abs(exact_height - rounded_height) > MAX_HEIGHT_ROUNDING_ERROR_M:
        return rounded_height
    return exact_height


def create_shapes(buildings: Sequence[Building], row_count: int, column_count: int) -> list[dict[str, Any]]:
    """Clip `buildings` (in pixels) to the image, and return one LabelMe shape per polygon."""
    clipped = shapely.intersection(
        repair_polygons(get_geometries(buildings)), shapely.box(0, 0, column_count, row_count)
    )
    footprints = shapely.set_precision(repair_polygons(clipped), 10.0**-COORDINATE_DECIMALS)
    return [
        _create_shape(polygon, building.height)
        for building, footprint in zip(buildings, footprints, strict=True)
        for polygon in get_polygon_parts(footprint)
    ]


def _create_shape(polygon: Polygon, height: float | None) -> dict[str, Any]:
    shell, *holes = (
        np.round(shapely.get_coordinates(ring)[:-1], COORDINATE_DECIMALS).tolist()
        for ring in shapely.get_rings(polygon)
    )
    shape = {"label": "building", "points": shell, "group_id": None, "shape_type": "polygon", "flags": {}}
    if height is not None:
        shape |= {"group_id": math.floor(height + 0.5), "height": height}
    if holes:
        shape["holes"] = holes
    return shape


def create_document(shapes: list[dict[str, Any]], image_path: str, row_count: int, column_count: int) -> dict[str, Any]:
    """Return a LabelMe document that links to `image_path` and embeds no image."""
    return {
        "version": "5.0.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": row_count,
        "imageWidth": column_count,
    }
