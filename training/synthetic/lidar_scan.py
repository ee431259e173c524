"""Simulates an airborne laser scan of a landscape."""

from typing import NamedTuple

import numpy as np

from ...engine.core.morphology import dilate, erode
from .landscape import LANDSCAPE_CELL_SIZE_M, Landscape
from .surfaces import generate_smooth_noise

# ASPRS classes.
UNCLASSIFIED = 1
GROUND = 2
BUILDING = 6

Z_NOISE_STD_RANGE_M = (0.01, 0.07)
MAX_GROUND_HEIGHT_M = 0.1
MIN_CANOPY_THICKNESS_M = 0.2
# A thinner canopy gives one return per pulse.
MIN_MULTI_RETURN_THICKNESS_M = 1.5
INTERMEDIATE_RETURN_PROBABILITY = 0.4
DARK_ROOF_RETURN_PROBABILITY_RANGE = (0.02, 0.35)
MIN_WALL_HEIGHT_M = 1.8
MAX_OCCLUSION_OFFSET_CELLS = 4

WIRE_COUNT = 3
WIRE_SPACING_M = 1.5
WIRE_POINT_COUNT = 600
WIRE_HEIGHT_RANGE_M = (8, 25)
# Of each kind: high and low.
NOISE_POINT_COUNT = 8
HIGH_NOISE_HEIGHT_RANGE_M = (25, 120)
LOW_NOISE_HEIGHT_RANGE_M = (-30, -3)


class SimulatedPoints(NamedTuple):
    """Arrays of shape (count,). Coordinates are in metres, with y downwards."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    has_later_return: np.ndarray
    classes: np.ndarray

    @classmethod
    def concatenate(cls, subsets: list["SimulatedPoints"]) -> "SimulatedPoints":
        return cls(*map(np.concatenate, zip(*subsets, strict=True)))

    def select(self, mask: np.ndarray) -> "SimulatedPoints":
        return SimulatedPoints(*(field[mask] for field in self))


def _generate_pulse_positions(size_m: float, density: float, rng: np.random.Generator) -> np.ndarray:
    """The (2, count) x and y of jittered scan lines at a random bearing."""
    spacing = density**-0.5
    anisotropy = rng.uniform(1, 1.7)
    # Wide enough to cover the square at any bearing.
    half_extent = 0.75 * size_m
    along, across = (np.arange(-half_extent, half_extent, spacing * factor) for factor in (anisotropy, 1 / anisotropy))
    positions = (along[:, None] + 1j * across).ravel()
    jitter_std = rng.uniform(0.05, 0.5) * spacing
    positions += rng.normal(0, jitter_std, (len(positions), 2)) @ (1, 1j)
    positions = positions * np.exp(1j * rng.uniform(0, np.pi)) + size_m / 2 * (1 + 1j)
    xy = np.stack([positions.real, positions.imag])
    return xy[:, ((xy > 0) & (xy < size_m)).all(axis=0)]


def _get_cell_indices(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (y / LANDSCAPE_CELL_SIZE_M).astype(int), (x / LANDSCAPE_CELL_SIZE_M).astype(int)


def simulate_scan(
    landscape: Landscape, density: float, rng: np.random.Generator, dark_roof_fraction: float = 0.0
) -> SimulatedPoints:
    """Scan with `density` pulses per m2. `dark_roof_fraction` of the roofs give few returns."""
    size = len(landscape.terrain)
    x, y = _generate_pulse_positions(size * LANDSCAPE_CELL_SIZE_M, density, rng)
    pulse_count = len(x)
    cells = _get_cell_indices(x, y)
    labels = landscape.roofs.labels[cells]
    terrain_z = landscape.terrain[cells]
    solid_z = landscape.solid_surface[cells]
    z_noise_std = rng.uniform(*Z_NOISE_STD_RANGE_M)

    def sample_mask(probability: float | np.ndarray) -> np.ndarray:
        return rng.random(pulse_count) < probability

    def create_returns(z: np.ndarray, has_later_return: np.ndarray, classes: np.ndarray | int) -> SimulatedPoints:
        noisy_z = z + rng.normal(0, z_noise_std, pulse_count)
        return SimulatedPoints(x, y, noisy_z, has_later_return, np.broadcast_to(classes, x.shape))

    canopy_thickness = np.maximum(terrain_z + landscape.canopy_height[cells] - solid_z, 0)
    gap_fraction = np.clip(rng.uniform(0, 0.95) + 0.15 * generate_smooth_noise(size, 40, rng)[cells], 0.02, 0.97)
    hits_canopy = (canopy_thickness > MIN_CANOPY_THICKNESS_M) & ~sample_mask(0.6 * gap_fraction**2)
    penetrates = hits_canopy & (canopy_thickness > MIN_MULTI_RETURN_THICKNESS_M) & sample_mask(gap_fraction**0.7)
    hits_solid = ~hits_canopy | (penetrates & sample_mask(gap_fraction**0.3))
    first_z = solid_z + canopy_thickness * np.exp(-rng.exponential(0.02 + 0.25 * gap_fraction))
    second_z = first_z - (first_z - solid_z) * rng.uniform(0.1, 0.8, pulse_count)

    label_count = landscape.roofs.labels.max() + 1
    is_dark = rng.random(label_count) < dark_roof_fraction
    return_probabilities = np.where(is_dark, rng.uniform(*DARK_ROOF_RETURN_PROBABILITY_RANGE, label_count), 1.0)
    return_probabilities[0] = 1
    hits_solid &= sample_mask(return_probabilities[labels]) & ~landscape.water_mask[cells]

    # At an edge, a pulse may split between roof and ground, or hit the wall.
    wall_base_z = erode(landscape.solid_surface, 1)[cells]
    is_at_edge = hits_solid & (solid_z - wall_base_z > MIN_WALL_HEIGHT_M)
    is_split = is_at_edge & sample_mask(rng.uniform(0, 0.6))
    hits_wall = is_at_edge & sample_mask(rng.uniform(0, 0.5))

    # Buildings occlude the ground on one side, in the half of the scans that draw a positive probability.
    occlusion_offset = rng.integers(-MAX_OCCLUSION_OFFSET_CELLS, MAX_OCCLUSION_OFFSET_CELLS + 1, 2)
    is_occluded = np.roll(dilate(landscape.roofs.labels > 0, 2), occlusion_offset, (0, 1))[cells] & (labels == 0)
    hits_solid &= ~(is_occluded & sample_mask(rng.uniform(-1, 1)))

    classes = np.select([labels > 0, solid_z - terrain_z < MAX_GROUND_HEIGHT_M], [BUILDING, GROUND], UNCLASSIFIED)
    no_later_return = np.zeros(pulse_count, bool)
    first_returns = create_returns(first_z, penetrates, UNCLASSIFIED).select(hits_canopy)
    second_returns = create_returns(second_z, hits_solid, UNCLASSIFIED)
    second_returns = second_returns.select(penetrates & (~hits_solid | sample_mask(INTERMEDIATE_RETURN_PROBABILITY)))
    solid_returns = create_returns(solid_z, is_split, classes).select(hits_solid)
    split_returns = create_returns(wall_base_z, no_later_return, UNCLASSIFIED).select(is_split)
    wall_z = wall_base_z + (solid_z - wall_base_z) * rng.random(pulse_count)
    wall_returns = create_returns(wall_z, no_later_return, classes).select(hits_wall)
    return SimulatedPoints.concatenate([first_returns, second_returns, solid_returns, split_returns, wall_returns])


def add_outliers(points: SimulatedPoints, landscape: Landscape, rng: np.random.Generator) -> SimulatedPoints:
    """Return `points` with a power line, high noise (birds) and low noise (below the ground)."""
    size_m = len(landscape.terrain) * LANDSCAPE_CELL_SIZE_M
    # The margin keeps the offset wires inside the landscape.
    start, end = rng.uniform(0, size_m - 4, (2, 2))
    wire_xy = start + (end - start) * rng.random((WIRE_POINT_COUNT, 1))
    wire_xy += WIRE_SPACING_M * rng.integers(0, WIRE_COUNT, (WIRE_POINT_COUNT, 1))
    noise_xy = rng.uniform(0, size_m, (2 * NOISE_POINT_COUNT, 2))
    x, y = np.concatenate([wire_xy, noise_xy]).T
    heights = np.concatenate(
        [
            np.full(WIRE_POINT_COUNT, rng.uniform(*WIRE_HEIGHT_RANGE_M)),
            rng.uniform(*HIGH_NOISE_HEIGHT_RANGE_M, NOISE_POINT_COUNT),
            rng.uniform(*LOW_NOISE_HEIGHT_RANGE_M, NOISE_POINT_COUNT),
        ]
    )
    z = landscape.terrain[_get_cell_indices(x, y)] + heights
    return SimulatedPoints.concatenate([points, SimulatedPoints(x, y, z, heights > 0, np.full(len(x), UNCLASSIFIED))])
