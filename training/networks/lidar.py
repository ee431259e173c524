"""The LiDAR network, a small U-Net (Ronneberger et al., 2015) with additive skip connections, and its export."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engine.elevation.resolution import CELL_SIZE_M
from ...engine.lidar.channels import CHANNEL_COUNT
from .imagery import create_conv_block, upsample_nearest
from .onnx_io import export_model

WIDTHS = (16, 32, 48, 64)
DOWNSAMPLING_KERNEL_SIZES = (4, 3, 3, 3)
OUTPUT_STRIDE = 2


class LidarNetwork(nn.Module):
    """Maps (batch, CHANNEL_COUNT, rows, columns) channels to (batch, 1, rows, columns) building logits."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList()
        stage_widths = pairwise((CHANNEL_COUNT, *WIDTHS))
        for (input_width, width), kernel_size in zip(stage_widths, DOWNSAMPLING_KERNEL_SIZES, strict=True):
            downsampling = create_conv_block(input_width, width, kernel_size, stride=2)
            self.down.append(nn.Sequential(downsampling, create_conv_block(width, width)))
        self.context = create_conv_block(WIDTHS[3], WIDTHS[2])
        self.up = nn.ModuleList(map(create_conv_block, WIDTHS[:3], (WIDTHS[0], *WIDTHS[:2])))
        self.footprint = nn.Conv2d(WIDTHS[0], OUTPUT_STRIDE**2, 1)

    def forward(self, features: Tensor) -> Tensor:
        levels = []
        for stage in self.down:
            features = stage(features)
            levels.append(features)
        features = self.context(features)
        for level in (2, 1, 0):
            features = self.up[level](levels[level] + upsample_nearest(features))
        return functional.pixel_shuffle(self.footprint(features), OUTPUT_STRIDE)


class LidarHead(nn.Module):
    """Converts the network's logits to the contract's probabilities."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, channels: Tensor) -> Tensor:
        return torch.sigmoid(self.network(channels))


def export_lidar_model(network: nn.Module, path: Path) -> None:
    export_model(LidarHead(network), CHANNEL_COUNT, ("footprint",), path, sensor="lidar", cell_size=CELL_SIZE_M)
