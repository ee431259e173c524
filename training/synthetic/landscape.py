"""Terrain with buildings, and the objects that a LiDAR detector could mistake for buildings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from shapely import affinity

from ...engine.core.grid import Window
from ...engine.core.morphology import dilate
from ...engine.core.rasterization import rasterize_polygons
from .surfaces import RoofRasters, generate_canopy, generate_smooth_noise, rasterize_roofs
from .town import BuildingSpec, Range

LANDSCAPE_CELL_SIZE_M = 0.25
BASE_ELEVATION_M = 100
HILL_SIZE_M = 60
HILL_AMPLITUDE_M = 12
BUMP_SIZE_M = 10
# A building's floor lies at this quantile of the terrain under it.
FLOOR_QUANTILE = 0.85
MIN_ROOF_CLEARANCE_M = 1
TRUNK_CLEARANCE_CELLS = 6
HEAP_PROBABILITY = 0.2
RIVER_PROBABILITY = 0.6
VALLEY_HALF_WIDTH_RANGE_M = (8, 45)
VALLEY_BANK_SLOPE_RANGE = (0.4, 3)
VALLEY_DEPTH_RANGE_M = (3, 14)
BRIDGE_HALF_WIDTH_RANGE_M = (1.5, 9)
PARAPET_WIDTH_M = 0.3
PARAPET_HEIGHT_M = 1


@dataclass(frozen=True, kw_only=True)
class BoxSpec:
    """A kind of box-shaped object. A landscape gets fewer than `count_limit` of them."""

    count_limit: int
    length_m: Range
    width_m: Range
    height_m: Range


VENTS = BoxSpec(count_limit=400, length_m=(0.8, 5), width_m=(0.8, 2.5), height_m=(0.3, 2))
DUCTS = BoxSpec(count_limit=40, length_m=(3, 14), width_m=(1, 6), height_m=(1, 4.5))
CARS = BoxSpec(count_limit=60, length_m=(3.8, 5.2), width_m=(1.7, 2), height_m=(1.3, 2))
TRUCKS = BoxSpec(count_limit=8, length_m=(6, 16), width_m=(2.2, 2.6), height_m=(2.5, 4))
FENCES = BoxSpec(count_limit=25, length_m=(6, 35), width_m=(0.2, 0.4), height_m=(1.2, 2.8))
HEDGES = BoxSpec(count_limit=14, length_m=(5, 35), width_m=(0.8, 3), height_m=(1.2, 4.5))


@dataclass
class Landscape:
    """Square rasters in metres, on cells of `LANDSCAPE_CELL_SIZE_M`."""

    terrain: np.ndarray
    # The elevation at which every pulse stops.
    solid_surface: np.ndarray
    # Above the terrain. A pulse may penetrate the canopy.
    canopy_height: np.ndarray
    # Water gives no return.
    water_mask: np.ndarray
    roofs: RoofRasters


def generate_terrain(size_cells: int, steepness: float, rng: np.random.Generator) -> np.ndarray:
    """Float32 elevations in metres: a tilted plane with hills. `steepness` is about the largest rise over run."""
    tilt = np.arange(size_cells, dtype=np.float32) * LANDSCAPE_CELL_SIZE_M * steepness * rng.uniform(-1, 1)
    hills = HILL_AMPLITUDE_M * generate_smooth_noise(size_cells, HILL_SIZE_M / LANDSCAPE_CELL_SIZE_M, rng)
    bumps = generate_smooth_noise(size_cells, BUMP_SIZE_M / LANDSCAPE_CELL_SIZE_M, rng)
    return BASE_ELEVATION_M + tilt + steepness * (hills + bumps)


def build_landscape(
    buildings: Sequence[BuildingSpec], terrain: np.ndarray, tree_cover: float, rng: np.random.Generator
) -> Landscape:
    """Add buildings and trees to `terrain`. `tree_cover` is about the fraction of the area under tree crowns."""
    roofs = rasterize_roofs(buildings, len(terrain), LANDSCAPE_CELL_SIZE_M, rng)
    is_building = roofs.labels > 0
    floor_elevations = np.zeros(len(buildings) + 1, np.float32)
    for label, box in enumerate(ndimage.find_objects(roofs.labels), start=1):
        if box is not None:
            floor_elevations[label] = np.quantile(terrain[box][roofs.labels[box] == label], FLOOR_QUANTILE)
    roof_elevation = np.maximum(floor_elevations[roofs.labels] + roofs.height, terrain + MIN_ROOF_CLEARANCE_M)
    solid_surface = np.where(is_building, roof_elevation, terrain)
    canopy_height = generate_canopy(dilate(is_building, TRUNK_CLEARANCE_CELLS), tree_cover, LANDSCAPE_CELL_SIZE_M, rng)
    return Landscape(terrain, solid_surface, canopy_height, np.zeros(terrain.shape, bool), roofs)


def _generate_box_heights(
    landscape: Landscape, spec: BoxSpec, rng: np.random.Generator, *, on_roofs: bool = False
) -> np.ndarray:
    """A height raster of random boxes, all parallel or perpendicular, clipped to the roofs or to the open ground."""
    size = len(landscape.terrain)
    count = rng.integers(spec.count_limit)
    bearing = rng.uniform(0, 180)
    boxes = []
    for x, y in rng.uniform(0, size, (count, 2)):
        length = rng.uniform(*spec.length_m) / LANDSCAPE_CELL_SIZE_M
        width = rng.uniform(*spec.width_m) / LANDSCAPE_CELL_SIZE_M
        boxes.append(affinity.rotate(shapely.box(x, y, x + length, y + width), bearing + 90 * rng.integers(2)))
    heights = np.append(0, rng.uniform(*spec.height_m, count)).astype(np.float32)
    is_allowed = landscape.roofs.labels > 0 if on_roofs else landscape.roofs.labels == 0
    return np.where(is_allowed, heights[rasterize_polygons(boxes, Window(0, 0, size, size))], 0)


def add_roof_equipment(landscape: Landscape, rng: np.random.Generator) -> None:
    """Add vents and ducts, which make a wide roof resemble a car park."""
    for spec in (VENTS, DUCTS):
        landscape.solid_surface += _generate_box_heights(landscape, spec, rng, on_roofs=True)


def add_clutter(landscape: Landscape, rng: np.random.Generator) -> None:
    """Add cars, trucks, fences, hedges, shrubs and heaps."""
    size = len(landscape.terrain)
    is_open_ground = landscape.roofs.labels == 0
    for spec in (CARS, TRUCKS, FENCES):
        box_elevation = landscape.terrain + _generate_box_heights(landscape, spec, rng)
        landscape.solid_surface = np.maximum(landscape.solid_surface, box_elevation)
    roughness = 1 + 0.09 * generate_smooth_noise(size, 2.5, rng)
    hedge_height = _generate_box_heights(landscape, HEDGES, rng) * roughness
    shrub_noise = generate_smooth_noise(size, rng.uniform(8, 25), rng)
    shrub_profile = np.clip(shrub_noise - rng.uniform(1, 3), 0, 1) ** 0.5
    shrub_height = np.where(is_open_ground, shrub_profile * rng.uniform(1.5, 5) * roughness, 0)
    landscape.canopy_height = np.maximum(landscape.canopy_height, np.maximum(hedge_height, shrub_height))
    if rng.random() < HEAP_PROBABILITY:
        heap_profile = np.clip(generate_smooth_noise(size, 40, rng) - 1.3, 0, None)
        heap_height = np.where(is_open_ground, heap_profile * rng.uniform(3, 8), 0)
        landscape.solid_surface = np.maximum(landscape.solid_surface, landscape.terrain + heap_height)


def add_valley(landscape: Landscape, rng: np.random.Generator) -> None:
    """Add a river or a cutting through the center, with a bridge across it. Meant for a landscape without buildings."""
    size = len(landscape.terrain)
    y, x = (np.indices((size, size), np.float32) - size / 2) * LANDSCAPE_CELL_SIZE_M
    angle = rng.uniform(0, np.pi)
    along = y * np.cos(angle) + x * np.sin(angle)
    across = x * np.cos(angle) - y * np.sin(angle)
    half_width = rng.uniform(*VALLEY_HALF_WIDTH_RANGE_M)
    bank_slope = rng.uniform(*VALLEY_BANK_SLOPE_RANGE)
    depth = np.clip((half_width - np.abs(across)) * bank_slope, 0, rng.uniform(*VALLEY_DEPTH_RANGE_M))
    bridge_skew = rng.uniform(-0.4, 0.4)
    bridge_offset = rng.uniform(-25, 25)
    deck_distance = np.abs(along + across * bridge_skew - bridge_offset) - rng.uniform(*BRIDGE_HALF_WIDTH_RANGE_M)
    is_deck = deck_distance < 0
    is_parapet = is_deck & (deck_distance > -PARAPET_WIDTH_M) & (depth > 0)
    solid_surface = landscape.solid_surface - np.where(is_deck, 0, depth)
    solid_surface[is_parapet] += PARAPET_HEIGHT_M
    landscape.solid_surface = solid_surface.astype(np.float32)
    landscape.terrain = (landscape.terrain - depth).astype(np.float32)
    is_river = rng.random() < RIVER_PROBABILITY
    landscape.water_mask = (depth == depth.max()) & ~is_deck & is_river
    landscape.canopy_height[is_deck | landscape.water_mask] = 0
