"""What the imagery loss compares a network's outputs with, and its registration with the prediction."""

from typing import NamedTuple

import torch
from torch import Tensor

# Per cell of shift, as a fraction of the labelled area. Without it, noise would move labels that are right.
SHIFT_PENALTY = 0.004


class Targets(NamedTuple):
    """Float32 tensors of shape (batch, rows, columns), but for `max_shift_cells`, of shape (batch,)."""

    building: Tensor
    edge: Tensor
    building_weight: Tensor
    edge_weight: Tensor
    # Zero where unknown.
    height_m: Tensor
    max_shift_cells: Tensor


# The compiler generates no code for complex numbers.
@torch.compiler.disable
def find_label_shifts(probability: Tensor, building: Tensor, weight: Tensor, max_shift_cells: Tensor) -> Tensor:
    """The (batch, 2) rows and columns by which `building` must move to agree best with `probability`."""
    shape = building.shape[1:]
    evidence = (2 * probability - 1) * (weight > 0)
    agreement = torch.fft.irfft2(torch.fft.rfft2(evidence) * torch.fft.rfft2(building).conj(), shape)
    row_shifts, column_shifts = (
        (torch.arange(length, device=building.device) + length // 2) % length - length // 2 for length in shape
    )
    distance = torch.hypot(row_shifts[:, None].float(), column_shifts[None].float())
    agreement -= (SHIFT_PENALTY * building.sum(dim=(1, 2), keepdim=True) + 1) * distance
    best = agreement.masked_fill(distance > max_shift_cells[:, None, None], -torch.inf).flatten(1).argmax(dim=1)
    return torch.stack([row_shifts[best // shape[1]], column_shifts[best % shape[1]]], dim=1)


def shift_channels(channels: Tensor, shifts: Tensor) -> Tensor:
    """Translate each (rows, columns, ...) item of a batch by its row of `shifts`, repeating the border."""
    count, row_count, column_count = channels.shape[:3]
    rows = (torch.arange(row_count, device=shifts.device) - shifts[:, :1]).clamp(0, row_count - 1)
    columns = (torch.arange(column_count, device=shifts.device) - shifts[:, 1:]).clamp(0, column_count - 1)
    return channels[torch.arange(count, device=shifts.device)[:, None, None], rows[:, :, None], columns[:, None]]


def register_targets(targets: Targets, probability: Tensor) -> Targets:
    """Move each crop's labels onto the prediction, so that a label offset does not blur the learned edges."""
    shifts = find_label_shifts(probability, targets.building, targets.building_weight, targets.max_shift_cells)
    *channels, max_shift_cells = targets
    return Targets._make([*(shift_channels(channel, shifts) for channel in channels), max_shift_cells])
