"""Validates and enforces the height contest's rules for a LabelMe file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from ..core.building import Building, get_geometries, get_heights
from ..core.polygons import find_intersecting_pairs, get_largest_part, repair_polygons
from ..runtime.errors import InputError
from .labelme import has_area_type, read_shapes
from .lengths import parse_length

TILE_SIZE_PX = 512
MAX_BUILDING_COUNT = 1000
MAX_POLYGON_VERTEX_COUNT = 300
MAX_TOTAL_VERTEX_COUNT = 5000
MAX_HEIGHT_M = 1000
# Of the smaller building's area.
MAX_OVERLAP_FRACTION = 0.1
COORDINATE_PRECISION_PX = 0.1
# Each iteration of `_simplify_to_vertex_limits` multiplies the tolerance by the factor and adds the increment.
TOLERANCE_GROWTH_FACTOR = 1.5
TOLERANCE_INCREMENT_PX = 0.25


def read_contest_shapes(document: Any, name: str) -> list[Building]:
    """Parse a prediction or a ground truth as any LabelMe file, with the height from `group_id` alone."""
    try:
        shapes = [shape | {"height": None} for shape in document["shapes"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{name} is not in LabelMe format.") from error
    return read_shapes({"shapes": shapes}, name)


def read_submission(document: Any, name: str, *, require_heights: bool = True) -> list[Building]:
    """Return the buildings of `read_contest_shapes`. Raise InputError if the file breaks a rule of the contest."""
    try:
        shapes = list(filter(has_area_type, document["shapes"]))
        vertex_counts = [len(shape["points"]) for shape in shapes]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{name} is not in LabelMe format.") from error
    if len(vertex_counts) > MAX_BUILDING_COUNT:
        raise InputError(f"{name} has more than {MAX_BUILDING_COUNT} buildings.")
    buildings = read_contest_shapes(document, name)
    if len(buildings) < len(vertex_counts):
        raise InputError(f"{name} has a shape that encloses no area.")
    # Not `Building.height`, which is None for a negative value.
    heights = np.array([parse_length(shape.get("group_id"), name) for shape in shapes], dtype=float)
    if violation := _find_rule_violation(get_geometries(buildings), heights, vertex_counts, require_heights):
        raise InputError(f"{name} has {violation}.")
    return buildings


def _find_rule_violation(
    footprints: np.ndarray, heights: np.ndarray, vertex_counts: list[int], require_heights: bool
) -> str | None:
    coordinates = shapely.get_coordinates(footprints)
    if max(vertex_counts, default=0) > MAX_POLYGON_VERTEX_COUNT:
        return f"a polygon of more than {MAX_POLYGON_VERTEX_COUNT} vertices"
    if sum(vertex_counts) > MAX_TOTAL_VERTEX_COUNT:
        return f"more than {MAX_TOTAL_VERTEX_COUNT} vertices in all"
    if not shapely.is_valid(footprints).all():
        return "a polygon that intersects itself"
    if require_heights and np.isnan(heights).any():
        return "a building with no height in group_id"
    if ((heights < 0) | (heights > MAX_HEIGHT_M)).any():
        return f"a height outside 0 to {MAX_HEIGHT_M}"
    if ((coordinates < 0) | (coordinates > TILE_SIZE_PX)).any():
        return f"a coordinate outside 0 to {TILE_SIZE_PX}"
    if len(_find_excess_overlaps(footprints)):
        return f"two buildings that overlap by more than {MAX_OVERLAP_FRACTION:.0%} of the smaller"
    return None


def _find_excess_overlaps(footprints: np.ndarray) -> np.ndarray:
    """Return the index of the smaller footprint of each pair that overlaps by more than `MAX_OVERLAP_FRACTION`."""
    first, second = find_intersecting_pairs(footprints)
    areas = shapely.area(footprints)
    smaller_indices = np.where(areas[first] < areas[second], first, second)
    intersection_areas = shapely.area(shapely.intersection(footprints[first], footprints[second]))
    return smaller_indices[intersection_areas > MAX_OVERLAP_FRACTION * areas[smaller_indices]]


def _reduce_to_shells(geometries: np.ndarray) -> np.ndarray:
    """Return the largest polygon of each geometry with its holes filled: the contest has no holes or multipolygons."""
    polygons = np.array([get_largest_part(geometry) for geometry in geometries], dtype=object)
    return shapely.polygons(shapely.get_exterior_ring(polygons))


def _simplify_to_vertex_limits(shells: np.ndarray, max_total_vertex_count: float) -> np.ndarray:
    tolerances = np.zeros(len(shells))
    while True:
        simplified = shapely.simplify(shells, tolerances)
        footprints = _reduce_to_shells(shapely.set_precision(simplified, COORDINATE_PRECISION_PX))
        vertex_counts = np.maximum(shapely.get_num_coordinates(footprints) - 1, 0)
        exceeds_limit = (vertex_counts > MAX_POLYGON_VERTEX_COUNT) | (vertex_counts.sum() > max_total_vertex_count)
        if not exceeds_limit.any():
            return footprints
        tolerances[exceeds_limit] = TOLERANCE_GROWTH_FACTOR * tolerances[exceeds_limit] + TOLERANCE_INCREMENT_PX


def enforce_rules(buildings: Sequence[Building], row_count: int, column_count: int) -> list[Building]:
    """Return `buildings` (in pixels) clipped, simplified and filtered to meet the rules, with heights in whole metres.

    For an image larger than a contest tile, the limits on buildings and total vertices scale with its area.
    """
    limit_scale = max(row_count * column_count / TILE_SIZE_PX**2, 1)
    image_extent = shapely.box(0, 0, column_count, row_count)
    shells = _reduce_to_shells(shapely.intersection(repair_polygons(get_geometries(buildings)), image_extent))
    kept_indices = np.argsort(-shapely.area(shells), kind="stable")[: int(MAX_BUILDING_COUNT * limit_scale)]
    footprints = _simplify_to_vertex_limits(shells[kept_indices], MAX_TOTAL_VERTEX_COUNT * limit_scale)
    # This also drops a building inside a courtyard that was filled.
    footprints[_find_excess_overlaps(footprints)] = None
    heights = np.nan_to_num(get_heights(buildings)[kept_indices])
    rounded_heights = np.rint(heights).clip(0, MAX_HEIGHT_M).astype(int).tolist()
    return [
        Building(footprint, height) for footprint, height in zip(footprints, rounded_heights, strict=True) if footprint
    ]
