"""Generates a town's layout: building footprints, eave heights and roof shapes."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import Polygon, affinity

from ...engine.core.polygons import get_largest_part

Range = tuple[float, float]

# Cumulative probabilities of the footprint shapes. The remaining footprints are rectangles with notches.
CIRCLE_THRESHOLD = 0.03
SKEWED_THRESHOLD = 0.07
COURTYARD_THRESHOLD = 0.3
SKEW_RANGE_DEG = (15, 35)
MIN_COURTYARD_BUILDING_SIZE_M = 26
COURTYARD_WING_DEPTH_RANGE_M = (8, 11)
MIN_NOTCHED_BUILDING_SIZE_M = 7
MAX_NOTCH_COUNT = 3
# Notches are this much too large, so that rounding leaves no sliver along the wall.
NOTCH_MARGIN_M = 1e-6

PITCH_RANGE = (0.2, 1.0)
# Of pitch times span, which is twice the height of the ridge above the eaves.
PITCH_SPAN_LIMIT_RANGE_M = (4, 11)
HIPPED_PROBABILITY = 0.5
TYPICAL_HEIGHT_PROBABILITY = 0.5
# The rows extend this fraction of the town's size beyond it, so that they cover it at any bearing.
MARGIN_FRACTION = 0.25

MIN_SHED_STREET_WIDTH_M = 11
MAX_SHED_LENGTH_M = 7
SHED_LENGTH_RANGE_M = (2.9, MAX_SHED_LENGTH_M)
SHED_DEPTH_RANGE_M = (2.9, 4.5)
SHED_SETBACK_RANGE_M = (1.5, 4)
SHED_EAVE_HEIGHT_RANGE_M = (2.2, 3)
PITCHED_SHED_PROBABILITY = 0.5


@dataclass(frozen=True)
class BuildingSpec:
    footprint: Polygon
    eave_height: float
    pitch: float = 0.0  # Rise over run; 0 is a flat roof.
    hipped: bool = False


@dataclass(frozen=True)
class DistrictSpec:
    """Ranges in metres. `gap` lies between the buildings of a row, and `street` between the rows."""

    length: Range
    depth: Range
    gap: Range
    street: Range
    eave_height: Range
    pitched_fraction: float
    shed_fraction: float = 0.0


DISTRICTS = {
    "suburb": DistrictSpec((10, 22), (8, 14), (3, 14), (18, 32), (2.6, 6.5), 0.9, 0.7),
    "village": DistrictSpec((8, 28), (6, 12), (12, 50), (20, 60), (2.6, 6), 0.9, 0.7),
    "garages": DistrictSpec((8, 80), (4, 9), (3, 20), (7, 30), (2.1, 3.6), 0.4, 0.8),
    "terraces": DistrictSpec((18, 60), (8, 14), (2, 8), (10, 22), (5, 14), 0.7, 0.5),
    "crowded": DistrictSpec((6, 14), (6, 14), (0, 2.5), (4, 9), (2.5, 9), 0.4),
    "slabs": DistrictSpec((35, 75), (11, 17), (6, 18), (16, 36), (11, 40), 0.3),
    "towers": DistrictSpec((22, 55), (15, 28), (14, 40), (30, 60), (30, 130), 0.0),
    "centre": DistrictSpec((20, 65), (18, 50), (3, 14), (12, 28), (8, 70), 0.1),
    "industry": DistrictSpec((30, 130), (18, 80), (8, 30), (18, 45), (4.5, 14), 0.4, 0.2),
    "logistics": DistrictSpec((90, 380), (50, 190), (25, 70), (30, 80), (6, 16), 0.0),
    "downtown": DistrictSpec((28, 75), (25, 60), (4, 22), (18, 32), (15, 240), 0.0),
}


def sample_log_uniform(value_range: Range, rng: np.random.Generator) -> float:
    """Draw a value whose log(1 + value) is uniform. Small values are more frequent, as with building sizes."""
    low, high = value_range
    return math.exp(rng.uniform(math.log(low + 1), math.log(high + 1))) - 1


def _generate_footprint(length: float, depth: float, rng: np.random.Generator) -> Polygon:
    footprint = shapely.box(0, 0, length, depth)
    min_size = min(length, depth)
    shape_draw = rng.random()
    if shape_draw < CIRCLE_THRESHOLD:
        return shapely.Point(length / 2, depth / 2).buffer(min_size / 2)
    if shape_draw < SKEWED_THRESHOLD:
        return get_largest_part(footprint.intersection(affinity.skew(footprint, rng.uniform(*SKEW_RANGE_DEG))))
    if shape_draw < COURTYARD_THRESHOLD and min_size > MIN_COURTYARD_BUILDING_SIZE_M:
        courtyard = footprint.buffer(-rng.uniform(*COURTYARD_WING_DEPTH_RANGE_M))
        return get_largest_part(footprint.difference(courtyard))
    notch_count = rng.integers(0, MAX_NOTCH_COUNT + 1) if min_size > MIN_NOTCHED_BUILDING_SIZE_M else 0
    for _ in range(notch_count):
        notch_length = length * rng.uniform(0.15, 0.45)
        notch_depth = depth * rng.uniform(0.15, 0.4)
        left = rng.choice([0, length - notch_length, (length - notch_length) / 2])
        top = rng.choice([0, depth - notch_depth])
        notch = shapely.box(left, top, left + notch_length + NOTCH_MARGIN_M, top + notch_depth + NOTCH_MARGIN_M)
        footprint = get_largest_part(footprint.difference(notch))
    return footprint


def generate_town(
    size_m: float, district: DistrictSpec, rng: np.random.Generator, built_fraction: float = 0.85
) -> list[BuildingSpec]:
    """Rows of lots at one random bearing, over a square of `size_m`. `built_fraction` of the lots have a building."""
    bearing = rng.uniform(0, 180)
    typical_height = sample_log_uniform(district.eave_height, rng)
    bounds = shapely.box(0, 0, size_m, size_m)
    buildings = []

    def add_building(shape: Polygon, x: float, y: float, eave_height: float, pitched_probability: float) -> None:
        is_pitched = rng.random() < pitched_probability
        footprint = affinity.rotate(affinity.translate(shape, x, y), bearing, origin=(size_m / 2, size_m / 2))
        if not footprint.intersects(bounds):
            return
        span = min(shape.bounds[2:])
        pitch = min(rng.uniform(*PITCH_RANGE), rng.uniform(*PITCH_SPAN_LIMIT_RANGE_M) / span) if is_pitched else 0.0
        buildings.append(BuildingSpec(footprint, eave_height, pitch, hipped=rng.random() < HIPPED_PROBABILITY))

    def add_shed(lot_x: float, lot_length: float, row_end_y: float) -> None:
        length = sample_log_uniform(SHED_LENGTH_RANGE_M, rng)
        depth = sample_log_uniform(SHED_DEPTH_RANGE_M, rng)
        x = lot_x + rng.uniform(0, lot_length - MAX_SHED_LENGTH_M)
        y = row_end_y + rng.uniform(*SHED_SETBACK_RANGE_M)
        eave_height = rng.uniform(*SHED_EAVE_HEIGHT_RANGE_M)
        add_building(shapely.box(0, 0, length, depth), x, y, eave_height, PITCHED_SHED_PROBABILITY)

    start = -MARGIN_FRACTION * size_m
    stop = (1 + MARGIN_FRACTION) * size_m
    y = start - rng.uniform(0, 20)
    while y < stop:
        row_depth = sample_log_uniform(district.depth, rng)
        street_width = sample_log_uniform(district.street, rng)
        x = start - rng.uniform(0, 30)
        while x < stop:
            length = sample_log_uniform(district.length, rng)
            depth = row_depth * rng.uniform(0.8, 1)
            if rng.random() < built_fraction:
                is_typical = rng.random() < TYPICAL_HEIGHT_PROBABILITY
                eave_height = typical_height if is_typical else sample_log_uniform(district.eave_height, rng)
                shape = _generate_footprint(length, depth, rng)
                add_building(shape, x, y + rng.uniform(0, row_depth - depth), eave_height, district.pitched_fraction)
                if street_width > MIN_SHED_STREET_WIDTH_M and rng.random() < district.shed_fraction:
                    add_shed(x, length, y + row_depth)
            x += length + sample_log_uniform(district.gap, rng)
        y += row_depth + street_width
    return buildings
