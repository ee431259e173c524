"""Batches for the LiDAR network: random crops from a replay buffer of real and simulated samples."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .lidar_samples import SAMPLE_SIZE_CELLS, LidarTile, create_real_sample, create_simulated_sample, read_tile

CROP_SIZE_CELLS = 128
# Never trained on: checkpoints and thresholds are chosen on these.
VALIDATION_TILES = ("br-sao-mateus", "nl-amsterdam-c", "fr-crop")
# By file name prefix; the remaining probability is that of a simulated sample.
# Brazil has the largest area, but nearly all of it is schools.
SOURCE_PROBABILITIES = {"br": 0.15, "nl": 0.14, "fr": 0.09, "fr-sparse": 0.04, "empty": 0.1}
SIMULATED = "simulated"
# Creating a sample costs several times more than training on it, so each is cropped many times.
REPLAY_BUFFER_SIZE = 800
INITIAL_SAMPLE_COUNT = 40
CROP_CANDIDATE_COUNT = 2
COVERAGE_STRIDE_CELLS = 8

LidarBatch = tuple[Tensor, Tensor]


def _read_training_tiles(data_directory: Path) -> dict[str, list[LidarTile]]:
    tiles: dict[str, list[LidarTile]] = {prefix: [] for prefix in SOURCE_PROBABILITIES}
    for path in sorted((data_directory / "lidar/train").glob("*.laz")):
        prefixes = [prefix for prefix in tiles if path.name.startswith(prefix)]
        if prefixes and path.stem not in VALIDATION_TILES:
            tiles[max(prefixes, key=len)].append(read_tile(path))
    return tiles


def _create_random_sample(tiles: dict[str, list[LidarTile]], rng: np.random.Generator) -> np.ndarray:
    probabilities = list(SOURCE_PROBABILITIES.values())
    source = rng.choice([*SOURCE_PROBABILITIES, SIMULATED], p=[*probabilities, 1 - sum(probabilities)])
    if source == SIMULATED:
        return create_simulated_sample(rng)
    return create_real_sample(tiles[source][rng.integers(len(tiles[source]))], rng)


def _count_weighted_cells(crop: np.ndarray) -> int:
    weight = crop[-1]
    return np.count_nonzero(weight[::COVERAGE_STRIDE_CELLS, ::COVERAGE_STRIDE_CELLS])


def _sample_crop(sample: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The candidate crop with the most weighted cells, randomly rotated and mirrored."""
    corners = rng.integers(SAMPLE_SIZE_CELLS - CROP_SIZE_CELLS + 1, size=(CROP_CANDIDATE_COUNT, 2))
    candidates = [sample[:, top : top + CROP_SIZE_CELLS, left : left + CROP_SIZE_CELLS] for top, left in corners]
    crop = np.rot90(max(candidates, key=_count_weighted_cells), rng.integers(4), (1, 2))
    column_step = rng.choice((-1, 1))
    return crop[..., ::column_step]


def generate_batches(data_directory: Path, batch_size: int, rng: np.random.Generator) -> Iterator[LidarBatch]:
    """Yield float32 input channels and targets (building mask, loss weight), as (batch, channel, row, column)."""
    tiles = _read_training_tiles(data_directory)
    samples = deque((_create_random_sample(tiles, rng) for _ in range(INITIAL_SAMPLE_COUNT)), REPLAY_BUFFER_SIZE)
    while True:
        crops = [_sample_crop(samples[index], rng) for index in rng.integers(len(samples), size=batch_size)]
        batch = torch.from_numpy(np.stack(crops)).float()
        yield batch[:, :-2], batch[:, -2:]
        samples.append(_create_random_sample(tiles, rng))


def prefetch_batches(batches: Iterator[LidarBatch]) -> Iterator[LidarBatch]:
    """Prepare the next batch on a thread while the current one is in use."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches)
        while True:
            batch = future.result()
            future = executor.submit(next, batches)
            yield batch
