"""Samples batches of rotated and scaled crops from encoded scenes, on the training device."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .scene_encoding import BYTE_MAX, HEIGHT_STEPS_PER_LOG_UNIT, WEIGHT_STEPS_PER_UNIT, Channel
from .targets import Targets

# Crop centers are drawn from blocks of this side.
BLOCK_SIZE_CELLS = 64
# A block's sampling weight is its labelled fraction times the sum of these terms.
BASE_BLOCK_WEIGHT = 0.12
MAX_BUILT_FRACTION = 0.3
TOWER_WEIGHT = 1.0
MIN_TOWER_HEIGHT_M = 35
MAX_MARGIN_FRACTION = 0.4
LOG_SCALE_LIMITS = (-0.4, 0.35)
NORTH_UP_ANGLE_STD_RAD = 0.03
OPEN_GROUND_MAGNIFICATIONS = (2.0, 6.0)
# The other crops keep their labels in place, which stops the network from drifting by a constant offset.
REGISTERED_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True)
class SceneGroup:
    """Encoded scenes that share a sampling weight."""

    # Iterated twice.
    scenes: Iterable[np.ndarray]
    sampling_weight: float = 1.0
    max_label_shift_cells: int = 0


@dataclass(frozen=True, kw_only=True)
class CropOptions:
    size_cells: int
    north_up_fraction: float = 0.35
    log_scale_std: float = 0.15
    mirrors_north_up: bool = True
    # Crops of magnified open ground. The sets have little empty land that is blurred.
    open_ground_fraction: float = 0.03
    # `torch.compile` needs Triton or a C++ compiler, which most users lack.
    compiles: bool = False


def _weigh_blocks(scene: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each block's sampling weight for ordinary crops, and for crops of open ground."""
    has_label = scene[..., Channel.WEIGHT] > 0
    is_tower = scene[..., Channel.LOG_HEIGHT] > int(math.log(MIN_TOWER_HEIGHT_M) * HEIGHT_STEPS_PER_LOG_UNIT)
    masks = torch.stack([has_label, scene[..., Channel.BUILDING] > BYTE_MAX // 2, is_tower]).float()
    masks = functional.pad(masks, (0, -masks.shape[2] % BLOCK_SIZE_CELLS, 0, -masks.shape[1] % BLOCK_SIZE_CELLS))
    labeled, built, tower = functional.avg_pool2d(masks, BLOCK_SIZE_CELLS).cpu().numpy().astype(float)
    weights = labeled * (BASE_BLOCK_WEIGHT + built.clip(max=MAX_BUILT_FRACTION) + TOWER_WEIGHT * tower)
    return weights, labeled * (built == 0)


def _reflect_indices(indices: Tensor, length: Tensor) -> Tensor:
    indices = indices % (2 * length)
    return torch.minimum(indices, 2 * length - 1 - indices)


def _resample_crops(cells: Tensor, layouts: Tensor, transforms: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Bilinear samples of the image and masks, and nearest samples of the heights. Scenes repeat by reflection.

    `layouts` holds each crop's scene as (offset, rows, columns), and `transforms` its (2, 3) affine matrix.
    """
    offset, row_count, column_count = layouts[:, :, None, None].unbind(dim=1)
    matrix = transforms[..., None, None]
    x = matrix[:, 0, 0] * steps + matrix[:, 0, 1] * steps[:, None] + matrix[:, 0, 2]
    y = matrix[:, 1, 0] * steps + matrix[:, 1, 1] * steps[:, None] + matrix[:, 1, 2]

    def get_indices(rows: Tensor, columns: Tensor) -> Tensor:
        rows = _reflect_indices(rows.int(), row_count.int())
        return offset + rows * column_count + _reflect_indices(columns.int(), column_count.int())

    def gather_cells(rows: Tensor, columns: Tensor) -> Tensor:
        return cells[:, : Channel.LOG_HEIGHT][get_indices(rows, columns)].float()

    left = x.floor()
    top = y.floor()
    x_fraction = (x - left)[..., None]
    upper = torch.lerp(gather_cells(top, left), gather_cells(top, left + 1), x_fraction)
    lower = torch.lerp(gather_cells(top + 1, left), gather_cells(top + 1, left + 1), x_fraction)
    heights = cells[:, Channel.LOG_HEIGHT :][get_indices(y.round(), x.round())].float()
    return torch.lerp(upper, lower, (y - top)[..., None]), heights


def _cut_crops(
    cells: Tensor, layouts: Tensor, transforms: Tensor, steps: Tensor, crop_values: Tensor
) -> tuple[Tensor, Targets]:
    channels, heights = _resample_crops(cells, layouts, transforms, steps)
    log_scale, height_noise, is_open_ground, max_shift_cells = crop_values[:, :, None, None].unbind(dim=1)
    building = channels[..., Channel.BUILDING] / BYTE_MAX
    weight = channels[..., Channel.WEIGHT] / WEIGHT_STEPS_PER_UNIT
    # A building that is magnified with open ground has no plausible size.
    weight = torch.where((is_open_ground > 0) & (building > 0), 0, weight)
    height_code, height_std_code = heights.unbind(dim=-1)
    # A magnified crop shows longer shadows and walls, as a taller building would.
    log_height = height_code / HEIGHT_STEPS_PER_LOG_UNIT + height_noise * height_std_code / BYTE_MAX - log_scale / 2
    targets = Targets(
        building=building,
        edge=channels[..., Channel.EDGE] / BYTE_MAX,
        building_weight=weight,
        edge_weight=weight * channels[..., Channel.EDGE_IS_LABELED] / BYTE_MAX,
        height_m=torch.where((height_code > 0) & (weight > 0), log_height.exp(), 0),
        max_shift_cells=max_shift_cells[:, 0, 0],
    )
    return (channels[..., : Channel.BUILDING] / BYTE_MAX).permute(0, 3, 1, 2).contiguous(), targets


class CropSampler:
    """Holds all scenes in one tensor on `device`, so that a batch is a single gather."""

    def __init__(self, groups: Sequence[SceneGroup], options: CropOptions, device: torch.device) -> None:
        self._options = options
        cell_count = sum(scene[..., 0].size for group in groups for scene in group.scenes)
        self._cells = torch.empty((cell_count, len(Channel)), dtype=torch.uint8, device=device)
        self._steps = torch.arange(options.size_cells, device=device) - (options.size_cells - 1) / 2
        self._cut_crops = torch.compile(_cut_crops, dynamic=False) if options.compiles else _cut_crops
        blocks = []
        weights = []
        offset = 0
        for group in groups:
            group_weights = []
            for scene in group.scenes:
                stored = self._cells[offset : offset + scene[..., 0].size].view(scene.shape)
                stored.copy_(torch.tensor(scene))
                block_weights = np.array(_weigh_blocks(stored))
                rows, columns = np.indices(block_weights.shape[1:]).reshape(2, -1)
                scene_values = np.tile([offset, *scene.shape[:2], group.max_label_shift_cells], (len(rows), 1))
                blocks.append(np.c_[scene_values, columns, rows])
                group_weights.append(block_weights.reshape(2, -1))
                offset += scene[..., 0].size
            joined = np.concatenate(group_weights, axis=1)
            weights.append(group.sampling_weight * joined / joined.sum(axis=1, keepdims=True).clip(1e-9))
        self._blocks = np.concatenate(blocks)
        self._cumulative_weights = np.concatenate(weights, axis=1).cumsum(axis=1)

    def sample_batch(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Targets]:
        """Return images of shape (count, 3, size, size) in 0..1, and their targets."""
        options = self._options
        is_open_ground = rng.random(count) < options.open_ground_fraction
        # Stratified draws give each batch the same mixture of sets, which steadies batch normalization.
        quantiles = (np.arange(count) + rng.random(count)) / count
        ordinary, open_ground = (np.searchsorted(row, quantiles * row[-1]) for row in self._cumulative_weights)
        blocks = self._blocks[np.where(is_open_ground, open_ground, ordinary)]
        layouts, max_shift_cells, block_corners = np.split(blocks, (3, 4), axis=1)

        log_scale = (rng.normal(-0.2, 1, count) * options.log_scale_std).clip(*LOG_SCALE_LIMITS)
        log_scale[is_open_ground] = -rng.uniform(*np.log(OPEN_GROUND_MAGNIFICATIONS), is_open_ground.sum())
        is_north_up = rng.random(count) < options.north_up_fraction
        angle = np.where(is_north_up, rng.normal(0, NORTH_UP_ANGLE_STD_RAD, count), rng.uniform(0, math.tau, count))
        handedness = np.where(is_north_up & (not options.mirrors_north_up), 1, rng.choice((-1, 1), count))
        cosine = np.exp(log_scale) * np.cos(angle)
        sine = np.exp(log_scale) * np.sin(angle)

        # Centers stay far enough inside the scene that little of a crop is reflected.
        _, row_counts, column_counts = layouts.T
        scene_sizes = np.c_[column_counts, row_counts]
        margins = np.minimum(options.size_cells / 2 * np.exp(log_scale)[:, None], MAX_MARGIN_FRACTION * scene_sizes)
        centers = ((block_corners + rng.random((count, 2))) * BLOCK_SIZE_CELLS).clip(margins, scene_sizes - margins)
        transforms = np.c_[handedness * cosine, -sine, centers[:, 0], handedness * sine, cosine, centers[:, 1]]
        max_shift_cells = np.where(rng.random(count) < REGISTERED_FRACTION, max_shift_cells[:, 0], 0)
        crop_values = np.c_[log_scale, rng.standard_normal(count), is_open_ground, max_shift_cells]

        def upload(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(array, dtype=dtype).to(self._cells.device, non_blocking=True)

        return self._cut_crops(
            self._cells,
            upload(layouts, torch.int64),
            upload(transforms.reshape(count, 2, 3)),
            self._steps,
            upload(crop_values),
        )
