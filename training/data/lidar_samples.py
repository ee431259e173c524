"""Samples for the LiDAR network: augmented real tiles, and simulated scans.

A sample is a float16 array of shape (channel, row, column): the input channels, the building mask and the loss weight.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
import shapely
from scipy import ndimage
from shapely import affinity

from ...engine.core.building import get_geometries
from ...engine.core.grid import Window
from ...engine.core.morphology import apply_opening, dilate
from ...engine.core.rasterization import rasterize_polygons
from ...engine.elevation.interpolation import OUT_OF_RANGE_DISTANCE, find_nearest_valid
from ...engine.elevation.resolution import CELL_SIZE_M
from ...engine.formats.geojson import read_geojson
from ...engine.lidar.binning import bin_points
from ...engine.lidar.channels import compute_channels, compute_ground_elevation
from ...engine.lidar.dataset import PointCloudDataset
from ...engine.lidar.points import CLASS_FLAGS, GROUND, NOISE_CLASSES, Points
from ..synthetic.landscape import add_clutter, add_roof_equipment, add_valley, build_landscape, generate_terrain
from ..synthetic.lidar_scan import BUILDING, SimulatedPoints, add_outliers, simulate_scan
from ..synthetic.town import DISTRICTS, BuildingSpec, generate_town

SAMPLE_SIZE_CELLS = 224
SAMPLE_SIZE_M = SAMPLE_SIZE_CELLS * CELL_SIZE_M
WINDOW = Window(0, 0, SAMPLE_SIZE_CELLS, SAMPLE_SIZE_CELLS)
# The French point clouds' artificial ground points under bridges.
VIRTUAL_GROUND_CLASS = 66
DENSITY_BLOCK_SIZE_M = 4

# Weighted by area alone, sheds would contribute almost nothing to the loss.
MAX_SHED_AREA_M2 = 35
SHED_WEIGHT = 3.5
# A void is a large area without points.
VOID_WEIGHT = 0.15
VOID_OPENING_RADIUS_CELLS = 12
VOID_MARGIN_CELLS = 8
FOOTPRINT_MARGIN_CELLS = 2

DROP_RETURN_NUMBERS_PROBABILITY = 0.15
DROP_GROUND_CLASS_PROBABILITY = 0.65
ROOF_CENTERED_PROBABILITY = 0.5
ORIGINAL_DENSITY_PROBABILITY = 0.25
TILT_PROBABILITY = 0.3
THINNED_DENSITY_RANGE_PER_M2 = (0.7, 20)
MAX_DENSITY_PER_M2 = 35

SIMULATED_DENSITY_RANGE_PER_M2 = (0.6, 22)
UNBUILT_PROBABILITY = 0.18
HALL_PROBABILITY = 0.1
ROOF_EQUIPMENT_PROBABILITY = 0.4
MIN_EQUIPPED_EAVE_HEIGHT_M = 4.5
MAX_VALLEY_STEEPNESS = 0.2
OUTLIER_PROBABILITY = 0.3
UNBUILT_TRUNCATION_PROBABILITY = 0.5
BUILT_TRUNCATION_PROBABILITY = 0.1
DISTRICT_PROBABILITIES = {
    "suburb": 0.27,
    "garages": 0.08,
    "village": 0.13,
    "terraces": 0.17,
    "crowded": 0.06,
    "slabs": 0.05,
    "centre": 0.1,
    "industry": 0.14,
}


@dataclass
class LidarTile:
    """A real point cloud, in metres. `footprints` is None if the building class is the only label."""

    points: SimulatedPoints
    footprints: np.ndarray | None
    density_per_m2: float


def _read_footprints(tile_path: Path) -> np.ndarray | None:
    if tile_path.name.startswith("empty"):
        return np.empty(0, object)
    reference_path = tile_path.with_suffix(".geojson")
    return get_geometries(read_geojson(reference_path)[0]) if reference_path.exists() else None


def read_tile(path: Path) -> LidarTile:
    meters_per_unit = PointCloudDataset.open(path).meters_per_z_unit
    las = laspy.read(path)
    las = las[~np.isin(las.classification, (*NOISE_CLASSES, VIRTUAL_GROUND_CLASS))]
    has_later_return = np.asarray(las.return_number) < np.asarray(las.number_of_returns)
    x, y, z = (np.asarray(values) * meters_per_unit for values in (las.x, las.y, las.z))
    points = SimulatedPoints(x, y, z, has_later_return, np.asarray(las.classification))
    occupied_blocks = np.unique(x // DENSITY_BLOCK_SIZE_M + 1j * (y // DENSITY_BLOCK_SIZE_M))
    covered_area_m2 = len(occupied_blocks) * DENSITY_BLOCK_SIZE_M**2
    return LidarTile(points, _read_footprints(path), len(x) / covered_area_m2)


def _compute_loss_weights(
    building_mask: np.ndarray, point_distance: np.ndarray, max_building_z: np.ndarray | None
) -> np.ndarray:
    is_void = apply_opening(point_distance == OUT_OF_RANGE_DISTANCE, VOID_OPENING_RADIUS_CELLS)
    is_near_points = dilate(point_distance == 0, VOID_MARGIN_CELLS)
    valid_mask = (~is_void & is_near_points) | (point_distance < OUT_OF_RANGE_DISTANCE)
    weights = np.where(valid_mask, 1, VOID_WEIGHT)
    labels, _ = ndimage.label(building_mask > 0.5)
    areas_m2 = np.bincount(labels.ravel()) * CELL_SIZE_M**2
    is_shed = (areas_m2 < MAX_SHED_AREA_M2)[labels] & (labels > 0)
    weights[dilate(is_shed, 1)] *= SHED_WEIGHT
    if max_building_z is not None:
        # The reference footprints omit roofs under 10 m2, which must not be learned as background.
        is_unlabeled_roof = np.isfinite(max_building_z) & ~dilate(building_mask > 0, FOOTPRINT_MARGIN_CELLS)
        weights[dilate(is_unlabeled_roof, 1)] = 0
    return weights


def _create_sample(
    points: SimulatedPoints,
    building_mask: np.ndarray | None,
    rng: np.random.Generator,
    ground_elevation: np.ndarray | None = None,
) -> np.ndarray:
    """By default, `building_mask` comes from the building class, and `ground_elevation` from the ground filter."""
    flags = CLASS_FLAGS[points.classes]
    if rng.random() > DROP_RETURN_NUMBERS_PROBABILITY:
        flags |= points.has_later_return.astype(np.uint8)
    if rng.random() < DROP_GROUND_CLASS_PROBABILITY:
        flags &= ~np.uint8(GROUND)
    rows, columns = (np.floor(values / CELL_SIZE_M).astype(np.int32) for values in (points.y, points.x))
    cell_points = Points(rows, columns, points.z.astype(np.float32), flags)
    statistics = bin_points([cell_points.select(cell_points.is_in_window(WINDOW))], WINDOW)
    nearest_indices, point_distance = find_nearest_valid(np.isfinite(statistics.max_z))
    if building_mask is None:
        if statistics.max_building_z is None:
            building_mask = np.zeros(WINDOW.shape)
        else:
            building_mask = np.isfinite(statistics.max_building_z).take(nearest_indices)
    weights = _compute_loss_weights(building_mask, point_distance, statistics.max_building_z)
    if ground_elevation is None:
        ground_elevation = compute_ground_elevation(statistics)
    return np.concatenate([compute_channels(statistics, ground_elevation), [building_mask, weights]], dtype=np.float16)


def _sample_density(density_range: tuple[float, float], rng: np.random.Generator) -> float:
    low, high = density_range
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def create_real_sample(tile: LidarTile, rng: np.random.Generator) -> np.ndarray:
    """A random window of `tile`, rotated, scaled, thinned and tilted. Positions are complex numbers, x + iy."""
    points = tile.points
    roof_indices = np.flatnonzero(points.classes == BUILDING)
    if len(roof_indices) and rng.random() < ROOF_CENTERED_PROBABILITY:
        center_index = rng.choice(roof_indices)
    else:
        center_index = rng.integers(len(points.x))
    center = complex(points.x[center_index], points.y[center_index])
    scale = math.exp(rng.normal(-0.05, 0.15))
    similarity = scale * np.exp(1j * rng.uniform(0, 2 * math.pi))

    def transform_positions(positions: np.ndarray) -> np.ndarray:
        return (positions - center) * similarity + SAMPLE_SIZE_M / 2 * (1 + 1j)

    def transform_to_cells(xy: np.ndarray) -> np.ndarray:
        cells = transform_positions(xy @ (1, 1j)) / CELL_SIZE_M
        return np.stack([cells.real, cells.imag], axis=1)

    keeps_density = rng.random() < ORIGINAL_DENSITY_PROBABILITY
    density = tile.density_per_m2 if keeps_density else _sample_density(THINNED_DENSITY_RANGE_PER_M2, rng)
    keep_probability = min(density, MAX_DENSITY_PER_M2) / tile.density_per_m2
    points = points.select(rng.random(len(points.x), np.float32) < keep_probability)
    positions = transform_positions(points.x + 1j * points.y)
    slope = rng.normal(0, 0.08)
    if rng.random() >= TILT_PROBABILITY:
        slope = 0.0
    z_scale = rng.uniform(0.85, 1.25)
    z_noise_m = rng.normal(0, rng.uniform(0, 0.04), len(positions))
    z = points.z * z_scale + slope * positions.real + z_noise_m
    building_mask = None
    if tile.footprints is not None:
        building_mask = rasterize_polygons(shapely.transform(tile.footprints, transform_to_cells), WINDOW) > 0
    return _create_sample(points._replace(x=positions.real, y=positions.imag, z=z), building_mask, rng)


def _generate_hall(rng: np.random.Generator) -> list[BuildingSpec]:
    """One roof over all or most of a sample, with a higher section."""
    far_edge_m = 170
    left, top = rng.uniform(-70, 30, 2)
    eave_height = rng.uniform(4, 20)
    bearing = rng.uniform(-25, 25)
    sections = [
        (shapely.box(left, top, far_edge_m, far_edge_m), eave_height),
        (shapely.box(*rng.uniform(50, 110, 2), far_edge_m, far_edge_m), eave_height + rng.uniform(0.5, 7)),
    ]
    center = (SAMPLE_SIZE_M / 2, SAMPLE_SIZE_M / 2)
    return [BuildingSpec(affinity.rotate(box, bearing, origin=center), height) for box, height in sections]


def create_simulated_sample(rng: np.random.Generator) -> np.ndarray:
    """A scan of a random town, hall or unbuilt landscape. Landscape cells are half the size of sample cells."""
    district = DISTRICTS[rng.choice(list(DISTRICT_PROBABILITIES), p=list(DISTRICT_PROBABILITIES.values()))]
    is_unbuilt = rng.random() < UNBUILT_PROBABILITY
    is_hall = not is_unbuilt and rng.random() < HALL_PROBABILITY
    if is_unbuilt:
        buildings = []
        steepness_choices = [0.01, 0.1, 0.5, 1.0]
    elif is_hall:
        buildings = _generate_hall(rng)
        steepness_choices = [0.01]
    else:
        buildings = generate_town(SAMPLE_SIZE_M, district, rng, built_fraction=rng.uniform(0.5, 1))
        steepness_choices = [0.01, 0.01, 0.04, 0.1, 0.3]
    steepness = rng.choice(steepness_choices)
    terrain = generate_terrain(2 * SAMPLE_SIZE_CELLS, steepness, rng)
    tree_cover = rng.choice([0.05, 0.2, 0.5, 1.2])
    landscape = build_landscape(buildings, terrain, tree_cover, rng)
    add_clutter(landscape, rng)
    is_tall_district = district.eave_height[0] >= MIN_EQUIPPED_EAVE_HEIGHT_M
    if is_hall or (is_tall_district and rng.random() < ROOF_EQUIPMENT_PROBABILITY):
        add_roof_equipment(landscape, rng)
    if is_unbuilt and steepness < MAX_VALLEY_STEEPNESS:
        add_valley(landscape, rng)
    density = _sample_density(SIMULATED_DENSITY_RANGE_PER_M2, rng)
    points = simulate_scan(landscape, density, rng, dark_roof_fraction=rng.choice([0, 0, 0.15]))
    if rng.random() < OUTLIER_PROBABILITY:
        points = add_outliers(points, landscape, rng)
    building_mask = (landscape.roofs.labels > 0).reshape(SAMPLE_SIZE_CELLS, 2, SAMPLE_SIZE_CELLS, 2).mean(axis=(1, 3))
    if rng.random() < (UNBUILT_TRUNCATION_PROBABILITY if is_unbuilt else BUILT_TRUNCATION_PROBABILITY):
        # The boundary of a point cloud truncates both bridges and buildings.
        column_count = rng.integers(SAMPLE_SIZE_CELLS // 2, 3 * SAMPLE_SIZE_CELLS // 4)
        points = points.select(points.x < column_count * CELL_SIZE_M)
        building_mask[:, column_count:] = 0
    # The ground filter needs a wider window than a sample to find the ground around a hall.
    return _create_sample(points, building_mask, rng, landscape.terrain[::2, ::2] if is_hall else None)
