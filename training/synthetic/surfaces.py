"""Roofs and tree crowns as arrays of height above the ground."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from shapely import Geometry

from ...engine.core.grid import Window
from ...engine.core.rasterization import rasterize_polygons
from .town import BuildingSpec

PARAPET_WIDTH_M = 0.6
PARAPET_HEIGHTS_M = (0, 0.4, 0.9)
# Fixtures are chimneys, dormers and plant rooms. The count limits are exclusive.
PITCHED_FIXTURE_COUNT_LIMIT = 2
FLAT_FIXTURE_COUNT_LIMIT = 6
PITCHED_FIXTURE_HALF_SIZE_RANGE_M = (0.4, 1.2)
FLAT_FIXTURE_HALF_SIZE_RANGE_M = (0.4, 3.5)
MIN_FIXTURE_HEIGHT_M = 0.5
MAX_FIXTURE_HEIGHT_M = 3
ROOF_HEIGHT_QUANTILE = 0.7

FOREST_PATCH_SIZE_M = 30
AREA_PER_TREE_M2 = 22
CROWN_RADIUS_RANGE_M = (1.2, 6.5)
TREE_HEIGHT_PER_RADIUS_RANGE = (1.7, 4)
# From a cone to a dome.
CROWN_PROFILE_EXPONENTS = (1.0, 2.0, 3.0)
# The fraction of a tree's height that its crown loses from the center to the rim.
CROWN_DROP_FRACTION = 0.55
FOLIAGE_CLUMP_SIZE_M = 1.3
MIN_CANOPY_HEIGHT_M = 1.5


def generate_smooth_noise(size: int, correlation_length: float, rng: np.random.Generator) -> np.ndarray:
    """A float32 (size, size) Gaussian random field with a standard deviation near 1. Both lengths are in cells."""
    knot_count = int(size / correlation_length) + 3
    distance = np.abs(np.arange(size)[:, None] / correlation_length + 1 - np.arange(knot_count))
    kernel = np.exp(-2 * np.minimum(distance, 4) ** 2).astype(np.float32)
    return kernel @ rng.standard_normal((knot_count, knot_count), np.float32) @ kernel.T * np.float32(1.1)


def get_oriented_box(footprint: Geometry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The center of the minimum rotated rectangle, and its long and short half-axis vectors."""
    corners = shapely.get_coordinates(shapely.oriented_envelope(footprint))
    short_axis, long_axis = sorted(np.diff(corners[:3], axis=0) / 2, key=lambda axis: axis @ axis)
    return corners[:4].mean(axis=0), long_axis, short_axis


@dataclass
class RoofRasters:
    # 0 for the background, and from 1 for the buildings.
    labels: np.ndarray
    # Metres above the ground.
    height: np.ndarray
    # Texture coordinates, from -1 to 1 on the long and the short axis of each roof.
    along: np.ndarray
    across: np.ndarray


def rasterize_roofs(
    buildings: Sequence[BuildingSpec], size: int, cell_size: float, rng: np.random.Generator
) -> RoofRasters:
    """Rasters of shape (size, size), with random parapets and fixtures. `cell_size` is in metres."""
    footprints = np.array([building.footprint for building in buildings], dtype=object)
    footprints = shapely.transform(footprints, lambda xy: xy / cell_size)
    labels = rasterize_polygons(footprints, Window(0, 0, size, size))
    height, along, across = np.zeros((3, size, size), np.float32)
    for index, box in enumerate(ndimage.find_objects(labels)):
        if box is None:
            continue
        building = buildings[index]
        mask = labels[box] == index + 1
        center, long_axis, short_axis = get_oriented_box(footprints[index])
        half_length = np.hypot(*long_axis)
        half_width = np.hypot(*short_axis)
        rows, columns = np.nonzero(mask)
        offsets = np.stack([columns + box[1].start, rows + box[0].start], axis=1) + 0.5 - center
        # In rare cases the rectangle is degenerate, with an axis of zero length.
        u, v = (offsets @ axis / max(axis @ axis, 1e-9) for axis in (long_axis, short_axis))
        along[box][mask] = u
        across[box][mask] = v
        edge_distance = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1][mask] * cell_size
        if building.pitch:
            run = edge_distance if building.hipped else (1 - np.abs(v)) * half_width * cell_size
            rise = building.pitch * run
            fixture_count = rng.integers(0, PITCHED_FIXTURE_COUNT_LIMIT)
            half_size_range = PITCHED_FIXTURE_HALF_SIZE_RANGE_M
        else:
            rise = np.where(edge_distance < PARAPET_WIDTH_M, rng.choice(PARAPET_HEIGHTS_M), 0)
            fixture_count = rng.integers(0, FLAT_FIXTURE_COUNT_LIMIT)
            half_size_range = FLAT_FIXTURE_HALF_SIZE_RANGE_M
        max_fixture_height = min(MAX_FIXTURE_HEIGHT_M, building.eave_height / 3)
        for _ in range(fixture_count):
            fixture_half_length, fixture_half_width = rng.uniform(*half_size_range, 2) / cell_size
            is_fixture = np.abs(u - rng.uniform(-0.7, 0.7)) * half_length < fixture_half_length
            is_fixture &= np.abs(v - rng.uniform(-0.6, 0.6)) * half_width < fixture_half_width
            rise[is_fixture] += rng.uniform(MIN_FIXTURE_HEIGHT_M, max_fixture_height)
        height[box][mask] = building.eave_height + rise
    return RoofRasters(labels, height, along, across)


def compute_roof_heights(roofs: RoofRasters, building_count: int) -> np.ndarray:
    """Each roof's `ROOF_HEIGHT_QUANTILE` in metres, indexed by label. NaN for label 0 and for roofs without cells."""
    heights = np.full(building_count + 1, np.nan)
    for label, box in enumerate(ndimage.find_objects(roofs.labels), start=1):
        if box is not None:
            heights[label] = np.quantile(roofs.height[box][roofs.labels[box] == label], ROOF_HEIGHT_QUANTILE)
    return heights


def generate_canopy(is_occupied: np.ndarray, cover: float, cell_size: float, rng: np.random.Generator) -> np.ndarray:
    """Float32 crown heights in metres, over about `cover` of the area. Trunks avoid occupied cells; crowns overhang."""
    size = len(is_occupied)
    canopy = np.zeros((size, size), np.float32)
    tree_density = generate_smooth_noise(size, FOREST_PATCH_SIZE_M / cell_size, rng)
    for _ in range(int(cover * (size * cell_size) ** 2 / AREA_PER_TREE_M2)):
        row, column = rng.integers(0, size, 2)
        if is_occupied[row, column] or tree_density[row, column] < rng.normal(0, 0.7):
            continue
        radius = rng.uniform(*CROWN_RADIUS_RANGE_M)
        tree_height = radius * rng.uniform(*TREE_HEIGHT_PER_RADIUS_RANGE)
        radius_cells = int(radius / cell_size) + 1
        box = Window(row, column, row + 1, column + 1).buffer(radius_cells).intersection(Window(0, 0, size, size))
        row_offsets, column_offsets = np.ogrid[box.top - row : box.bottom - row, box.left - column : box.right - column]
        relative_distance = np.hypot(row_offsets, column_offsets) * cell_size / radius
        profile = 1 - CROWN_DROP_FRACTION * relative_distance ** rng.choice(CROWN_PROFILE_EXPONENTS)
        crown = np.where(relative_distance < 1, tree_height * profile, 0)
        slices = np.s_[box.top : box.bottom, box.left : box.right]
        canopy[slices] = np.maximum(canopy[slices], crown)
    foliage_noise = generate_smooth_noise(size, FOLIAGE_CLUMP_SIZE_M / cell_size, rng)
    has_foliage = canopy * (1 + 0.6 * foliage_noise) > MIN_CANOPY_HEIGHT_M
    return np.where(has_foliage, canopy * (1 + 0.06 * foliage_noise), 0).astype(np.float32)
