"""Simulates airborne scans of blocks of houses, over real outlines and heights, so that the party walls are known."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ..engine.core.polygons import get_polygon_parts

MIN_HOUSE_AREA_M2 = 20
MAX_BLOCK_AREA_M2 = 2500
# Outlines closer than twice this distance form a block.
ADJACENCY_DISTANCE_M = 0.15
NOISE_M = 0.03
# A deeper house has a main body and a flat rear extension, unless it is wider than this.
MAX_ROW_HOUSE_WIDTH_M = 9
ANNEX_HEIGHT_M = 3.0
CHIMNEY_HALF_SIZE_M = 0.45
# Adjacent houses whose heights round to the same multiple of this have one design, and so a continuous roof.
DESIGN_HEIGHT_INTERVAL_M = 1.0


class SimulatedBlock(NamedTuple):
    footprint: shapely.Polygon
    houses: np.ndarray
    # Shape (points, 3), with z above the ground.
    points: np.ndarray


def simulate_blocks(path: Path, density: float) -> Iterator[SimulatedBlock]:
    """Yield the blocks of the LabelMe file `path`, in meters, with `density` points per m2."""
    scene = json.loads(path.read_text(encoding="utf-8"))
    outlines = [shapely.Polygon(np.array(shape["points"]) * scene["pixel_size"]) for shape in scene["shapes"]]
    heights = np.array([shape.get("height") or 0 for shape in scene["shapes"]])
    is_usable = shapely.is_valid(outlines) & (heights > 0)
    houses, heights = np.array(outlines)[is_usable], heights[is_usable]
    tree = shapely.STRtree(houses)
    merged = shapely.union_all(shapely.buffer(houses, ADJACENCY_DISTANCE_M, join_style="mitre"))
    for seed, block in enumerate(get_polygon_parts(merged)):
        if not MIN_HOUSE_AREA_M2 < block.area < MAX_BLOCK_AREA_M2:
            continue
        rng = np.random.default_rng(seed)
        members = tree.query(block, predicate="intersects")
        points = [_scan_house(houses[index], heights[index], density, seed, rng) for index in members]
        yield SimulatedBlock(block.simplify(ADJACENCY_DISTANCE_M), houses[members], np.concatenate(points))


def _scan_house(
    house: shapely.Polygon, height: float, density: float, block_seed: int, rng: np.random.Generator
) -> np.ndarray:
    sides = np.diff(shapely.get_coordinates(house.minimum_rotated_rectangle)[:3], axis=0)
    long_side = max(sides, key=np.linalg.norm)
    # The sign puts the fronts of parallel houses on the same side.
    depth_axis = long_side / np.linalg.norm(long_side) * np.sign(long_side @ [0.83, 0.56])
    axes = np.array([[depth_axis[1], -depth_axis[0]], depth_axis])
    corners = shapely.get_coordinates(house) @ axes.T
    width, depth = np.ptp(corners, axis=0)
    x, y = rng.uniform(0, [width, depth], (round(density * width * depth), 2)).T
    coordinates = (np.column_stack([x, y]) + corners.min(axis=0)) @ axes

    design_index = round(height / DESIGN_HEIGHT_INTERVAL_M)
    design = np.random.default_rng([block_seed, design_index])
    height = design_index * DESIGN_HEIGHT_INTERVAL_M + design.uniform(-0.4, 0.4)
    body_depth = min(depth, design.uniform(8, 13)) if width < MAX_ROW_HOUSE_WIDTH_M else depth
    side_distances = np.minimum(x, width - x)
    end_distances = np.minimum(y, body_depth - y)
    runs = [0 * x, end_distances, side_distances, np.minimum(side_distances, end_distances)]
    run = runs[design.choice(len(runs), p=[0.2, 0.45, 0.25, 0.1])]
    rise = np.minimum(run, design.uniform(3, 7)) * design.uniform(0.6, 1.2)
    z = np.maximum(height + rise - np.percentile(rise[y <= body_depth], 70), ANNEX_HEIGHT_M - 0.5)
    top = z.max()
    mirrored_x = width - x if design.random() < 0.5 and rng.random() < 0.5 else x
    if run is end_distances and rng.random() < 0.5:
        is_dormer = (np.abs(x - width / 2) < rng.uniform(0.7, 1.6)) & (y > 1) & (y < body_depth / 2)
        z[is_dormer] = np.maximum(z[is_dormer], top - 1)
    if design.random() < 0.7 and rng.random() < 0.8:
        offsets = np.abs([mirrored_x - CHIMNEY_HALF_SIZE_M, y - 0.45 * body_depth])
        is_chimney = offsets.max(axis=0) < CHIMNEY_HALF_SIZE_M
        z[is_chimney] += rng.uniform(0.6, 1.2)
    storey_count = 2 if height > 8 and rng.random() < 0.25 else 1
    z[y > body_depth] = storey_count * ANNEX_HEIGHT_M + rng.uniform(-0.3, 0.3)
    points = np.column_stack([coordinates, z + rng.normal(0, NOISE_M, len(z))])
    return points[shapely.contains_xy(house, *coordinates.T)]
