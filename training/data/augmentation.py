"""Photometric augmentation: makes a batch look as if other sensors had taken it, in other weather."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.imagery.stretch import GAMMA_LIMITS, MEDIAN_LIMITS, MIN_RANGE_FRACTION, STRETCH_QUANTILES, TARGET_MEDIAN
from .targets import Targets

RESTRETCH_PROBABILITY = 0.2
SHARPEN_PROBABILITY = 0.2
# Applied twice, each time with another factor.
BLUR_PROBABILITY = 0.18
HUE_SHIFT_PROBABILITY = 0.25
GRAYSCALE_PROBABILITY = 0.06
NOISE_PROBABILITY = 0.3
CLOUD_PROBABILITY = 0.04
MIN_BLUR_FACTOR = 1.2
# The coarsest pixel that extraction accepts, in cells.
MAX_BLUR_FACTOR = 5
# The black level that a stretched crop is assumed to have lost.
HAZE_LEVEL = 0.15
CLOUD_GRID_SIZES = (3, 7, 17, 41)
MIN_OPAQUE_CLOUD_ALPHA = 0.9


def _resize_images(images: Tensor, size: int, mode: str = "bilinear") -> Tensor:
    return functional.interpolate(images, (size, size), mode=mode, antialias=size < images.shape[-1])


def _upload_values(values: np.ndarray, images: Tensor) -> Tensor:
    """One row of `values` for each image, shaped to broadcast over it."""
    return torch.tensor(values, dtype=torch.float32).view(len(images), -1, 1, 1).to(images.device, non_blocking=True)


def _generate_noise(images: Tensor, grid_size: int) -> Tensor:
    return _resize_images(torch.randn(len(images), 1, grid_size, grid_size, device=images.device), images.shape[-1])


def _restretch_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Approximates the stretch of an image as small as the crop, which may be all forest or field."""
    values = images[..., ::8, ::8].flatten(2).sort().values[..., None, None]
    count = values.shape[2]
    low, median, high = (values[:, :, int(quantile * count)] for quantile in STRETCH_QUANTILES)
    shortfall = (MIN_RANGE_FRACTION * (high + HAZE_LEVEL) - (high - low)).clamp(min=0)
    low = low - shortfall / 2
    span = high + shortfall / 2 - low
    midtone = ((median - low) / span).mean(dim=1, keepdim=True).clamp(*MEDIAN_LIMITS)
    return ((images - low) / span).clamp(0, 1) ** (math.log(TARGET_MEDIAN) / midtone.log()).clamp(*GAMMA_LIMITS)


def _sharpen_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    size = images.shape[-1]
    detail = images - _resize_images(_resize_images(images, size // 2), size)
    return images + _upload_values(rng.uniform(0.3, 1.3, len(images)), images) * detail


def _blur_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    size = images.shape[-1]
    factor = MIN_BLUR_FACTOR + (MAX_BLUR_FACTOR - MIN_BLUR_FACTOR) * rng.beta(1, 3.5)
    return _resize_images(_resize_images(images, int(size / factor)), size, "bicubic")


def _add_noise(images: Tensor, rng: np.random.Generator) -> Tensor:
    noise = _generate_noise(images, int(images.shape[-1] * rng.uniform(0.5, 1)))
    return images + _upload_values(rng.uniform(0, 0.04, len(images)), images) * noise


def _draw_color_matrix(rng: np.random.Generator) -> np.ndarray:
    """A 3 x 3 matrix that changes saturation, hue and white balance, or gives one panchromatic band."""
    if rng.random() < GRAYSCALE_PROBABILITY:
        return np.tile(rng.dirichlet((2, 2, 2)), (3, 1))
    gray = np.full((3, 3), 1 / 3)
    chroma = (np.eye(3) - gray) * rng.lognormal(0, 0.35)
    if rng.random() < HUE_SHIFT_PROBABILITY:
        chroma += rng.uniform(0, 0.6) * (np.roll(chroma, rng.choice((-1, 1)), axis=0) - chroma)
    return (gray + chroma) * rng.lognormal(0, 0.05, (3, 1))


def _jitter_colors(images: Tensor, rng: np.random.Generator) -> Tensor:
    count = len(images)
    matrices = np.array([_draw_color_matrix(rng) for _ in range(count)])
    mixed = _upload_values(rng.normal(0, 0.02, (count, 3)), images)
    for band in range(3):
        mixed = torch.addcmul(mixed, _upload_values(matrices[..., band], images), images[:, band, None])
    gamma = _upload_values(rng.lognormal(0, 0.22, count), images)
    contrast = _upload_values(rng.lognormal(-0.03, 0.17, count), images)
    brightness = _upload_values(rng.normal(0, 0.05, count), images)
    return torch.addcmul(TARGET_MEDIAN * (1 - contrast) + brightness, contrast, mixed.clamp_(1e-4, 1).pow_(gamma))


def _add_clouds(images: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """From one bank of cloud to many small ones. Also returns where the ground is hidden."""
    count = len(images)
    smoothness = _upload_values(rng.uniform(0.1, 1.2, count), images)
    octaves = [_generate_noise(images, size) * (CLOUD_GRID_SIZES[0] / size) ** smoothness for size in CLOUD_GRID_SIZES]
    density = torch.stack(octaves).sum(dim=0)
    cover = _upload_values(rng.normal(-0.5, 0.9, count), images)
    alpha = torch.sigmoid((density + cover) * _upload_values(rng.uniform(2, 7, count), images))
    return torch.lerp(images, 0.9 + 0.06 * density, alpha), alpha[:, 0] > MIN_OPAQUE_CLOUD_ALPHA


def augment_batch(
    images: Tensor, targets: Targets, rng: np.random.Generator, *, augmented_fraction: float = 1.0
) -> tuple[Tensor, Targets]:
    """`images` has shape (batch, 3, size, size), in 0..1. Targets change only under opaque cloud. Works in place."""
    is_augmented = rng.random(len(images)) < augmented_fraction

    def select_images(probability: float) -> Tensor:
        indices = np.flatnonzero(is_augmented & (rng.random(len(images)) < probability))
        return torch.from_numpy(indices).to(images.device, non_blocking=True)

    valid_mask = (targets.building_weight > 0) | (images.amax(dim=1) > 0)
    for transform, probability in (
        (_restretch_images, RESTRETCH_PROBABILITY),
        (_sharpen_images, SHARPEN_PROBABILITY),
        (_blur_images, BLUR_PROBABILITY),
        (_blur_images, BLUR_PROBABILITY),
        (_jitter_colors, 1.0),
        (_add_noise, NOISE_PROBABILITY),
    ):
        if len(indices := select_images(probability)):
            images[indices] = transform(images[indices], rng)
    if len(indices := select_images(CLOUD_PROBABILITY)):
        images[indices], is_hidden = _add_clouds(images[indices], rng)
        for channel in (targets.building, targets.edge, targets.height_m):
            channel[indices] = channel[indices].masked_fill(is_hidden, 0)
    return images.clamp_(0, 1).mul_(valid_mask[:, None]), targets
