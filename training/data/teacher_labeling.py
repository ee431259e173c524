"""Blends a teacher's predictions into encoded scenes. They correct noisy labels and supply missing ones."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..networks.teacher import CROP_SIZE_CELLS
from .pseudo_labels import INTERVAL_WIDTH_STD
from .scene_encoding import BYTE_MAX, WEIGHT_STEPS_PER_UNIT, Channel, encode_heights
from .targets import find_label_shifts, shift_channels

TEACHER_BLEND_FRACTION = 0.5
UNLABELED_WEIGHT = 0.7
MAX_LOG_HEIGHT_STD = 0.25
WINDOW_OVERLAP_CELLS = 64
WINDOWS_PER_BATCH = 16

Teacher = Callable[[Tensor], tuple[Tensor, Tensor]]


def _list_window_starts(length: int) -> list[int]:
    last_start = length - CROP_SIZE_CELLS
    count = -(-last_start // (CROP_SIZE_CELLS - WINDOW_OVERLAP_CELLS)) + 1
    return np.linspace(0, last_start, count).astype(int).tolist()


def _predict_windows(teacher: Teacher, windows: Tensor) -> Tensor:
    """Probabilities and log height quantiles at full resolution, averaged with those of the mirrored windows."""
    logits, log_quantiles = teacher(torch.cat([windows, windows.flip(3)]).contiguous(memory_format=torch.channels_last))
    log_quantiles = functional.interpolate(log_quantiles, CROP_SIZE_CELLS, mode="bilinear")
    plain, mirrored = torch.cat([logits.float().sigmoid(), log_quantiles], dim=1).chunk(2)
    return (plain + mirrored.flip(3)) / 2


def _predict_scene(teacher: Teacher, image: np.ndarray, device: torch.device) -> Tensor:
    """Sliding-window inference over a uint8 image of shape (rows, columns, 3). Returns (5, rows, columns)."""
    row_count, column_count = image.shape[:2]
    padding = [(0, max(CROP_SIZE_CELLS - length, 0)) for length in (row_count, column_count)]
    padded = torch.tensor(np.pad(image, [*padding, (0, 0)], mode="symmetric"), device=device).permute(2, 0, 1)
    windows = [
        np.s_[:, top : top + CROP_SIZE_CELLS, left : left + CROP_SIZE_CELLS]
        for top, left in product(*map(_list_window_starts, padded.shape[1:]))
    ]
    ramp = torch.bartlett_window(CROP_SIZE_CELLS + 2, periodic=False, device=device)[1:-1]
    taper = ramp[:, None] * ramp
    totals = torch.zeros((5, *padded.shape[1:]), device=device)
    total_weights = torch.zeros_like(totals[:1])
    for start in range(0, len(windows), WINDOWS_PER_BATCH):
        batch = windows[start : start + WINDOWS_PER_BATCH]
        predictions = _predict_windows(teacher, torch.stack([padded[window] for window in batch]) / BYTE_MAX)
        for window, prediction in zip(batch, predictions, strict=True):
            totals[window] += prediction * taper
            total_weights[window] += taper
    return (totals / total_weights)[:, :row_count, :column_count]


@torch.no_grad()
def label_scene(teacher: Teacher, scene: np.ndarray, max_shift_cells: int, device: torch.device) -> np.ndarray:
    """Return a copy of an encoded scene whose labels are registered with, and blended with, the teacher's."""
    building, edge, log_median, log_low, log_high = _predict_scene(teacher, scene[..., : Channel.BUILDING], device)
    original = torch.tensor(scene, device=device)
    blended = original.float()
    if max_shift_cells:
        shifts = find_label_shifts(
            building[None],
            blended[None, ..., Channel.BUILDING] / BYTE_MAX,
            blended[None, ..., Channel.WEIGHT],
            torch.tensor([max_shift_cells], device=device),
        )
        blended[..., Channel.BUILDING :] = shift_channels(original[None, ..., Channel.BUILDING :], shifts)[0]
    valid_mask = original[..., : Channel.BUILDING].amax(dim=2) > 0
    is_labeled = blended[..., Channel.WEIGHT] > 0
    edge_is_labeled = is_labeled & (blended[..., Channel.EDGE_IS_LABELED] > 0)
    for channel, probability, has_label in (
        (Channel.BUILDING, building, is_labeled),
        (Channel.EDGE, edge, edge_is_labeled),
    ):
        blended[..., channel].lerp_(probability * BYTE_MAX, torch.where(has_label, TEACHER_BLEND_FRACTION, 1.0))
    blended[..., Channel.EDGE_IS_LABELED] = BYTE_MAX
    blended[..., Channel.WEIGHT].masked_fill_(valid_mask & ~is_labeled, UNLABELED_WEIGHT * WEIGHT_STEPS_PER_UNIT)

    needs_height = (blended[..., Channel.LOG_HEIGHT] == 0) & (building > 0.5)
    # Training draws these heights from the teacher's interval, or the student would learn a narrow one.
    log_height_std = ((log_high - log_low) / INTERVAL_WIDTH_STD).clamp(max=MAX_LOG_HEIGHT_STD)
    blended[..., Channel.LOG_HEIGHT_STD][needs_height] = log_height_std[needs_height] * BYTE_MAX
    height_codes = encode_heights(log_median[needs_height].exp().cpu().numpy())
    blended[..., Channel.LOG_HEIGHT][needs_height] = torch.tensor(height_codes, device=device).float()
    return blended.round().byte().cpu().numpy()
