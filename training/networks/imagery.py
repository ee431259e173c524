"""The imagery network: a ConvNeXt backbone (Liu et al., 2022) under a small feature pyramid.

Written out in plain torch so that fine-tuning needs neither timm nor torchvision.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

PYRAMID_WIDTH = 48
IMAGENET_BACKBONE = "timm/convnext_pico.d1_in1k"
FUSED_EXPANSION = 2
DROP_PATH_PROBABILITY = 0.08
TYPICAL_HEIGHT_M = 8.0
INITIAL_FOOTPRINT_LOGIT = -1.5
# ImageNet's statistics, averaged over the bands.
IMAGE_MEAN = 0.45
IMAGE_STD = 0.225
# The decoder's output has one cell per this many input cells, along each axis.
OUTPUT_STRIDE = 4


class ChannelNorm(nn.LayerNorm):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class PointwiseLinear(nn.Linear):
    """Trains as a convolution, which torch runs up to twice as fast on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or features.is_cuda:
            return super().forward(features)
        kernel = self.weight[..., None, None]
        return functional.conv2d(features.permute(0, 3, 1, 2), kernel, self.bias).permute(0, 2, 3, 1)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.fc1 = PointwiseLinear(width, 4 * width)
        self.fc2 = PointwiseLinear(4 * width, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.norm(self.conv_dw(features).permute(0, 2, 3, 1))
        residual = self.fc2(functional.gelu(self.fc1(residual))) * self.gamma
        return features + residual.permute(0, 3, 1, 2)


class FusedBlock(nn.Module):
    """A ConvNeXt block with batch normalization, ReLU and 1 x 1 convolutions, which onnxruntime fuses."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.fc1 = nn.Conv2d(width, FUSED_EXPANSION * width, 1)
        self.fc2 = nn.Conv2d(FUSED_EXPANSION * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        residual = self.fc2(functional.relu(self.fc1(self.norm(self.conv_dw(features)))))
        if self.training:
            # Stochastic depth (Huang et al., 2016).
            residual = residual * functional.dropout(torch.ones_like(residual[:, :1, :1, :1]), DROP_PATH_PROBABILITY)
        return features + residual


@dataclass(frozen=True)
class Backbone:
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    create_block: Callable[[int], nn.Module]
    create_norm: Callable[[int], nn.Module]


# The backbone of the bundled model.
FUSED = Backbone((64, 128, 256, 512), (2, 2, 6, 3), FusedBlock, nn.BatchNorm2d)
# The backbone of the models that users trained with release 0.1.
ATTO = Backbone((40, 80, 160, 320), (2, 2, 6, 2), ConvNeXtBlock, partial(ChannelNorm, eps=1e-6))


class Stage(nn.Module):
    def __init__(self, backbone: Backbone, index: int) -> None:
        super().__init__()
        width = backbone.widths[index]
        self.downsample = nn.Sequential()
        if index > 0:
            input_width = backbone.widths[index - 1]
            self.downsample.extend([backbone.create_norm(input_width), nn.Conv2d(input_width, width, 2, stride=2)])
        self.blocks = nn.Sequential(*(backbone.create_block(width) for _ in range(backbone.depths[index])))

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(self.downsample(features))


def create_conv_block(input_width: int, width: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_width, width, kernel_size, stride, padding=(kernel_size - 1) // 2, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
    )


def upsample_nearest(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="nearest")


def normalize_image(image: Tensor) -> Tensor:
    return (image - IMAGE_MEAN) / IMAGE_STD


def create_heads(width: int) -> tuple[nn.Conv2d, nn.Conv2d]:
    """The footprint and height heads, initialized to a low probability and to `TYPICAL_HEIGHT_M`."""
    footprint = nn.Conv2d(width, 2 * OUTPUT_STRIDE**2, 1)
    height = nn.Conv2d(width, 3, 1)
    nn.init.constant_(footprint.bias, INITIAL_FOOTPRINT_LOGIT)
    for weights in (footprint.weight, height.weight, height.bias):
        nn.init.zeros_(weights)
    return footprint, height


def compute_log_quantiles(channels: Tensor) -> Tensor:
    """The median, low and high log heights, which cannot cross."""
    median, below, above = channels.float().split(1, dim=1)
    median = median + math.log(TYPICAL_HEIGHT_M)
    return torch.cat([median, median - functional.softplus(below), median + functional.softplus(above)], dim=1)


class ImageryNetwork(nn.Module):
    """Maps (batch, 3, rows, columns) RGB in 0..1 to two outputs.

    They are the building and edge logits, (batch, 2, rows, columns), and the median, low and high log heights in
    metres, (batch, 3, rows / 4, columns / 4).
    """

    def __init__(self, backbone: Backbone = FUSED) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, backbone.widths[0], 4, stride=4), backbone.create_norm(backbone.widths[0])
        )
        self.stages = nn.ModuleList(Stage(backbone, index) for index in range(len(backbone.widths)))
        widths = (PYRAMID_WIDTH, 64, 96, 96)
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(input_width, width, 1, bias=False), nn.BatchNorm2d(width))
            for input_width, width in zip(backbone.widths, widths, strict=True)
        )
        self.merge = nn.ModuleList(map(create_conv_block, widths[:3], (PYRAMID_WIDTH, *widths[:2])))
        self.footprint, self.height = create_heads(PYRAMID_WIDTH)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(self.encode(image))

    def encode(self, image: Tensor) -> list[Tensor]:
        features = self.stem(normalize_image(image))
        levels = []
        for stage in self.stages:
            features = stage(features)
            levels.append(features)
        return levels

    def decode(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        features = self.lateral[3](levels[3])
        for level in (2, 1, 0):
            features = self.merge[level](self.lateral[level](levels[level]) + upsample_nearest(features))
        logits = functional.pixel_shuffle(self.footprint(features), OUTPUT_STRIDE)
        return logits, compute_log_quantiles(self.height(features))


def download_weights(model_name: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    # Any revision is safe to open, since the format holds only numbers.
    return load_file(hf_hub_download(model_name, "model.safetensors"))  # nosec B615


def create_pretrained_network() -> ImageryNetwork:
    """Initialize the backbone from ConvNeXt-Pico's ImageNet weights, keeping each block's strongest hidden units."""
    network = ImageryNetwork()
    pretrained = {name.replace(".mlp.", "."): weights for name, weights in download_weights(IMAGENET_BACKBONE).items()}
    for prefix, block in network.named_modules():
        if isinstance(block, FusedBlock) and f"{prefix}.gamma" in pretrained:
            layer_scale = pretrained[f"{prefix}.gamma"]
            expand = pretrained[f"{prefix}.fc1.weight"]
            project = pretrained[f"{prefix}.fc2.weight"] * layer_scale[:, None, None, None]
            strength = expand.flatten(1).norm(dim=1) * project.flatten(1).norm(dim=0)
            kept_units = strength.topk(block.fc1.out_channels).indices
            pretrained[f"{prefix}.fc1.weight"] = expand[kept_units]
            pretrained[f"{prefix}.fc1.bias"] = pretrained[f"{prefix}.fc1.bias"][kept_units]
            pretrained[f"{prefix}.fc2.weight"] = project[:, kept_units]
            pretrained[f"{prefix}.fc2.bias"] *= layer_scale
    network.load_state_dict(pretrained, strict=False)
    return network
