"""Simulated rows of houses with known party walls. The street is the x axis."""

from typing import NamedTuple

import numpy as np
import shapely

DEPTH_M = 10
PITCH = 0.9
EXTENSION_HEIGHT_M = 3


class RowHouse(NamedTuple):
    width: float = 6
    eaves_z: float = 6
    # "gable" faces the street, and "ridge" is parallel to it.
    roof: str = "gable"
    extension_depth: float = 0
    has_chimney: bool = False


def create_outlines(houses):
    edges = np.cumsum([0, *(house.width for house in houses)])
    return shapely.box(edges[:-1], 0, edges[1:], [DEPTH_M + house.extension_depth for house in houses])


def compute_heights(houses, x, y):
    """Return the height of the roof above (x, y), or 0 outside the houses."""
    z = np.zeros(len(x))
    for house, outline in zip(houses, create_outlines(houses), strict=True):
        left, _, right, _ = outline.bounds
        runs = {"flat": 0, "gable": np.minimum(x - left, right - x), "ridge": np.minimum(y, DEPTH_M - y)}
        roof = np.where(y > DEPTH_M, EXTENSION_HEIGHT_M, house.eaves_z + PITCH * runs[house.roof])
        roof += house.has_chimney * ((x < left + 0.7) & (np.abs(y - 4) < 0.6))
        z = np.where(shapely.contains_xy(outline, x, y), roof, z)
    return z


def scan_row(houses, rng, density=10):
    """Return the roof points, shape (points, 3)."""
    left, bottom, right, top = shapely.total_bounds(create_outlines(houses))
    x, y = rng.uniform([left, bottom], [right, top], (round(density * right * top), 2)).T
    z = compute_heights(houses, x, y)
    return np.column_stack([x, y, rng.normal(z, 0.03)])[z > 0]


def check_partition(parts, block, *, tolerance=1e-3):
    """Assert that `parts` are valid polygons that cover `block` with no overlap. `tolerance` is an area."""
    assert all(isinstance(part, shapely.Polygon) and part.is_valid for part in parts)
    assert abs(shapely.area(parts).sum() - block.area) < tolerance
    assert shapely.union_all(parts).symmetric_difference(block).area < tolerance


def check_matches(parts, expected, *, min_iou=0.85):
    assert len(parts) == len(expected)
    for house in expected:
        assert max(house.intersection(part).area / house.union(part).area for part in parts) > min_iou
