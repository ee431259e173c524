"""Nadir textures for ground, roofs and trees: (3, rows, columns) RGB in 0..1. `colors` is modified in coordinates."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from .surfaces import RoofRasters, generate_smooth_noise

GRASS_COLOR = np.array((0.3, 0.38, 0.22))
SOIL_COLOR = np.array((0.47, 0.43, 0.33))
PAVING_COLOR = np.array((0.42, 0.42, 0.42))
FOLIAGE_COLOR = np.array((0.17, 0.26, 0.14))
ROOF_COLORS = ((0.62, 0.36, 0.27), (0.3, 0.3, 0.33), (0.6, 0.6, 0.6), (0.85, 0.85, 0.82), (0.5, 0.4, 0.35))
PAVING_FILTER_SIZE_CELLS = 11
MAX_PAVED_STRIP_WIDTH_CELLS = 70
POOL_DISTANCE_CELLS = (10, 22)
POOL_RADIUS_CELLS = 26
MAX_POOL_COUNT = 14


def generate_ground_texture(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Grass and soil, with paving close to the buildings."""
    size = len(labels)
    soil_fraction = np.clip(
        0.35 + 0.3 * generate_smooth_noise(size, 25, rng) + 0.1 * generate_smooth_noise(size, 5, rng), 0, 1
    )
    ground = GRASS_COLOR[:, None, None] * (1 - soil_fraction) + SOIL_COLOR[:, None, None] * soil_fraction
    is_paved = ndimage.maximum_filter(labels > 0, PAVING_FILTER_SIZE_CELLS) & (
        generate_smooth_noise(size, 14, rng) > 0.4
    )
    ground[:, is_paved] = PAVING_COLOR[:, None]
    return (ground * (1 + 0.05 * generate_smooth_noise(size, 1.5, rng))).astype(np.float32)


def generate_roof_texture(rng: np.random.Generator) -> np.ndarray:
    color = np.array(ROOF_COLORS[rng.integers(len(ROOF_COLORS))]) * rng.uniform(0.85, 1.1)
    return color[:, None, None] * (1 + 0.035 * generate_smooth_noise(32, 3, rng))


def apply_roof_textures(colors: np.ndarray, roofs: RoofRasters, create_texture: Callable[[int], np.ndarray]) -> None:
    """Map a texture onto each roof. `create_texture` takes the roof's cell count."""
    for label, box in enumerate(ndimage.find_objects(roofs.labels), start=1):
        if box is not None:
            mask = roofs.labels[box] == label
            texture = create_texture(int(mask.sum()))
            rows, columns = (
                np.clip((coordinates[box][mask] + 1) / 2 * length, 0, length - 1).astype(int)
                for coordinates, length in zip((roofs.across, roofs.along), texture.shape[1:], strict=True)
            )
            colors[:, box[0], box[1]][:, mask] = texture[:, rows, columns]


def apply_tree_texture(colors: np.ndarray, is_crown: np.ndarray, rng: np.random.Generator) -> None:
    size = len(is_crown)
    shade = 1 + 0.2 * generate_smooth_noise(size, 1.5, rng) + 0.15 * generate_smooth_noise(size, 12, rng)
    colors[:, is_crown] = (FOLIAGE_COLOR * rng.uniform(0.9, 1.4))[:, None] * shade[is_crown]


def create_hall_roof(cell_count: int, rng: np.random.Generator) -> np.ndarray:
    """A (3, rows, columns) texture of sheet metal or membrane, with optional seams and a grid of skylights."""
    size = max(int(cell_count**0.5), 8)
    color = rng.uniform(0.2, 0.95) * (1 + rng.normal(0, 0.05, (3, 1, 1)))
    stains = rng.uniform(0, 0.04) * generate_smooth_noise(size, rng.uniform(3, 60), rng)
    rows, columns = np.indices((size, size))
    is_seam = columns % rng.integers(3, 24) == 0
    seams = np.where(is_seam, rng.normal(0, 0.08), 0)
    row_spacing, column_spacing = rng.integers(12, 60, 2)
    is_skylight = (rows % row_spacing < rng.integers(0, 9)) & (columns % column_spacing < rng.integers(1, 5))
    return np.where(is_skylight, rng.uniform(0.1, 1), color * (1 + stains + seams))


def draw_paved_areas(colors: np.ndarray, is_building: np.ndarray, rng: np.random.Generator) -> None:
    """Pave a strip of random width around the buildings."""
    is_paved = ndimage.distance_transform_edt(~is_building) < rng.uniform(0, MAX_PAVED_STRIP_WIDTH_CELLS)
    shade = rng.uniform(0.25, 0.7) * (
        1 + rng.uniform(0, 0.06) * generate_smooth_noise(len(is_paved), rng.uniform(3, 40), rng)
    )
    colors[:, is_paved] = shade[is_paved]


def draw_pools(colors: np.ndarray, is_building: np.ndarray, rng: np.random.Generator) -> None:
    """Draw rectangular and rounded swimming pools, with a light deck, on free ground near buildings."""
    distance = ndimage.distance_transform_edt(~is_building)
    centers = np.argwhere((distance > POOL_DISTANCE_CELLS[0]) & (distance < POOL_DISTANCE_CELLS[1]))
    for row, column in rng.permutation(centers)[: rng.integers(MAX_POOL_COUNT)]:
        window = np.s_[
            max(row - POOL_RADIUS_CELLS, 0) : row + POOL_RADIUS_CELLS,
            max(column - POOL_RADIUS_CELLS, 0) : column + POOL_RADIUS_CELLS,
        ]
        is_free = ~is_building[window]
        rows, columns = np.indices(is_free.shape)
        offsets = (columns + window[1].start - column) + 1j * (rows + window[0].start - row)
        offsets *= np.exp(1j * rng.uniform(0, np.pi))
        scaled = np.abs([offsets.real / rng.uniform(5, 13), offsets.imag / rng.uniform(3, 7)])
        radius = np.linalg.norm(scaled, ord=rng.choice([2, 4, 30]), axis=0)
        water = np.array([rng.uniform(0.05, 0.45), rng.uniform(0.5, 0.85), rng.uniform(0.7, 0.95)])
        colors[:, window[0], window[1]][:, is_free & (radius < rng.uniform(1.1, 1.7))] = rng.uniform(0.55, 0.95)
        colors[:, window[0], window[1]][:, is_free & (radius < 1)] = water[:, None] * rng.uniform(0.5, 1)
