"""Baseline networks for the benchmarks, with the same outputs as `ImageryNetwork`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..training.networks.imagery import create_conv_block, upsample_nearest

INPUT_MEAN = 0.45
INPUT_STD = 0.225
HEIGHT_OUTPUT_STRIDE = 4
CONSTANT_HEIGHT_OUTPUT = 2
DECODER_CHANNELS = (256, 128, 64, 32)
SQUEEZE_RATIO = 4


class UNet(nn.Module):
    """A U-Net. Each `encoder` stage halves the resolution, the first only if `first_stage_downsamples`."""

    def __init__(
        self,
        encoder: Sequence[nn.Module],
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        *,
        first_stage_downsamples: bool,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(encoder)
        skip_channels = list(reversed(encoder_channels[:-1]))
        if first_stage_downsamples:
            # The last decoder stage, at the input's resolution, has no skip connection.
            skip_channels.append(0)
        upsampled_channels = [encoder_channels[-1], *decoder_channels[:-1]]
        self.decoder = nn.ModuleList(
            nn.Sequential(
                create_conv_block(upsampled + skip, out_channels), create_conv_block(out_channels, out_channels)
            )
            for upsampled, skip, out_channels in zip(upsampled_channels, skip_channels, decoder_channels, strict=True)
        )
        self.footprint = nn.Conv2d(decoder_channels[-1], 2, 3, padding=1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = (image - INPUT_MEAN) / INPUT_STD
        encoder_outputs = []
        for stage in self.stages:
            features = stage(features)
            encoder_outputs.append(features)
        skips = encoder_outputs[:-1]
        for stage in self.decoder:
            features = upsample_nearest(features)
            if skips:
                features = torch.cat([features, skips.pop()], dim=1)
            features = stage(features)
        # The baselines predict no heights. Pooling the image only gives the constant its shape.
        return self.footprint(features), functional.max_pool2d(image, HEIGHT_OUTPUT_STRIDE) * 0 + CONSTANT_HEIGHT_OUTPUT


def _create_vgg_unet(stage_channels: Sequence[Sequence[int]]) -> UNet:
    """Return a U-Net with a VGG-style encoder. `stage_channels` has each convolution's output channels, by stage."""
    stages: list[nn.Module] = []
    in_channels = 3
    for channels in stage_channels:
        pooling = [nn.MaxPool2d(2)] if stages else []
        stages.append(nn.Sequential(*pooling, *map(create_conv_block, (in_channels, *channels), channels)))
        in_channels = channels[-1]
    encoder_channels = [channels[-1] for channels in stage_channels]
    return UNet(stages, encoder_channels, DECODER_CHANNELS, first_stage_downsamples=False)


def create_unet() -> UNet:
    """Return the U-Net of SpaceNet's baseline."""
    return _create_vgg_unet([(32, 32), (64, 64), (128, 128), (256, 256), (512, 512)])


def create_ternausnet() -> UNet:
    """Return TernausNet, a U-Net with a VGG11 encoder, here with batch normalization and random weights."""
    return _create_vgg_unet([(64,), (128,), (256, 256), (512, 512), (512, 512)])


class _MBConvBlock(nn.Module):
    """EfficientNet's inverted residual block, with squeeze-and-excitation."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int, expansion: int) -> None:
        super().__init__()
        expanded_channels = in_channels * expansion
        squeezed_channels = in_channels // SQUEEZE_RATIO
        expansion_layers = [nn.Conv2d(in_channels, expanded_channels, 1), nn.SiLU()] if expansion > 1 else []
        depthwise = nn.Conv2d(
            expanded_channels, expanded_channels, kernel_size, stride, kernel_size // 2, groups=expanded_channels
        )
        self.convolution = nn.Sequential(*expansion_layers, depthwise, nn.SiLU())
        self.squeeze_excitation = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(expanded_channels, squeezed_channels, 1),
            nn.SiLU(),
            nn.Conv2d(squeezed_channels, expanded_channels, 1),
            nn.Sigmoid(),
        )
        self.projection = nn.Conv2d(expanded_channels, out_channels, 1)
        self.has_residual = stride == 1 and out_channels == in_channels

    def forward(self, features: Tensor) -> Tensor:
        expanded = self.convolution(features)
        projected = self.projection(expanded * self.squeeze_excitation(expanded))
        return features + projected if self.has_residual else projected


def _create_mbconv_stage(
    in_channels: int, out_channels: int, *, kernel_size: int, stride: int, depth: int, expansion: int = 6
) -> nn.Module:
    first_block = _MBConvBlock(in_channels, out_channels, kernel_size, stride, expansion)
    other_blocks = [_MBConvBlock(out_channels, out_channels, kernel_size, 1, expansion) for _ in range(depth - 1)]
    return nn.Sequential(first_block, *other_blocks)


def create_efficientnet_unet() -> UNet:
    """Return the speed baseline: an untrained U-Net on EfficientNet-B0, with batch normalization folded away."""
    encoder = [
        nn.Sequential(
            nn.Conv2d(3, 32, 3, 2, 1),
            nn.SiLU(),
            _create_mbconv_stage(32, 16, kernel_size=3, stride=1, depth=1, expansion=1),
        ),
        _create_mbconv_stage(16, 24, kernel_size=3, stride=2, depth=2),
        _create_mbconv_stage(24, 40, kernel_size=5, stride=2, depth=2),
        nn.Sequential(
            _create_mbconv_stage(40, 80, kernel_size=3, stride=2, depth=3),
            _create_mbconv_stage(80, 112, kernel_size=5, stride=1, depth=3),
        ),
        nn.Sequential(
            _create_mbconv_stage(112, 192, kernel_size=5, stride=2, depth=4),
            _create_mbconv_stage(192, 320, kernel_size=3, stride=1, depth=1),
        ),
    ]
    return UNet(encoder, (16, 24, 40, 112, 320), (*DECODER_CHANNELS, 16), first_stage_downsamples=True)
