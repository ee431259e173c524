"""A per-scene contrast stretch, which normalizes bit depth, exposure and color balance."""

from dataclasses import dataclass

import numpy as np

PATCH_SIDE_PIXELS = 16
# A patch keeps every second row and column.
PATCH_STRIDE = 2
PATCH_SIDE_SAMPLES = PATCH_SIDE_PIXELS // PATCH_STRIDE
# A patch is textured if its mean gradient is at least this fraction of a high quantile over all patches.
MIN_TEXTURE_FRACTION = 0.2
TEXTURE_REFERENCE_QUANTILE = 0.98

# The black point, the median and the white point.
STRETCH_QUANTILES = (0.005, 0.5, 0.995)
# The minimum range, as a fraction of the white point. With a smaller one, waves on open water are detected as roofs.
MIN_RANGE_FRACTION = 0.5
# The gamma maps the median to this output value, within GAMMA_LIMITS.
TARGET_MEDIAN = 0.42
GAMMA_LIMITS = (0.55, 1.4)
# Keeps the logarithm of the normalized median finite and non-zero.
MEDIAN_LIMITS = (0.01, 0.99)
LOOKUP_TABLE_SIZE = 1024
EPSILON = 1e-9


def extract_patches(pixels: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the fully valid patches of `pixels`, shape (band, row, column), as float32 (band, patch, pixel)."""
    is_valid_patch = _split_into_patches(valid_mask[None])[0].all(axis=1)
    return _split_into_patches(pixels)[:, is_valid_patch].astype(np.float32)


def _split_into_patches(array: np.ndarray) -> np.ndarray:
    band_count = len(array)
    row_count, column_count = (length // PATCH_SIDE_PIXELS for length in array.shape[1:])
    array = array[:, : row_count * PATCH_SIDE_PIXELS : PATCH_STRIDE, : column_count * PATCH_SIDE_PIXELS : PATCH_STRIDE]
    array = array.reshape(band_count, row_count, PATCH_SIDE_SAMPLES, column_count, PATCH_SIDE_SAMPLES).swapaxes(2, 3)
    return array.reshape(band_count, row_count * column_count, PATCH_SIDE_SAMPLES**2)


def select_textured_patches(patches: np.ndarray) -> np.ndarray:
    gradients = np.abs(np.diff(patches.mean(axis=0), axis=1)).mean(axis=1)
    return patches[:, gradients >= MIN_TEXTURE_FRACTION * np.quantile(gradients, TEXTURE_REFERENCE_QUANTILE)]


@dataclass(frozen=True)
class ContrastStretch:
    """Maps `low` to 0 and `high` to 1, each of shape (3,) and in the image's units, and then applies `gamma`."""

    low: np.ndarray
    high: np.ndarray
    gamma: float

    @classmethod
    def fit(cls, patches: np.ndarray) -> "ContrastStretch":
        """Fit to the result of `extract_patches`. Only textured patches count, which excludes water and cloud."""
        values = select_textured_patches(patches).reshape(3, -1)
        low, median, high = np.quantile(values, STRETCH_QUANTILES, axis=1)
        padding = np.maximum(MIN_RANGE_FRACTION * np.abs(high) - (high - low), 0) / 2 + EPSILON
        low, high = low - padding, high + padding
        normalized_median = np.clip(np.mean((median - low) / (high - low)), *MEDIAN_LIMITS)
        gamma = np.clip(np.log(TARGET_MEDIAN) / np.log(normalized_median), *GAMMA_LIMITS)
        return cls(low, high, float(gamma))

    def apply(self, pixels: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
        """Return `pixels`, shape (3, rows, columns), as float32 from 0 to 1. Invalid pixels are 0."""
        max_index = LOOKUP_TABLE_SIZE - 1
        lookup_table = np.linspace(0, 1, LOOKUP_TABLE_SIZE, dtype=np.float32) ** np.float32(self.gamma)
        indices = pixels - self.low.astype(np.float32)[:, None, None]
        indices *= (max_index / (self.high - self.low)).astype(np.float32)[:, None, None]
        if not valid_mask.all():
            np.copyto(indices, 0, where=~valid_mask)
        return lookup_table[np.clip(indices, 0, max_index, out=indices).astype(np.uint16)]


# For 8-bit pixels that are already stretched.
IDENTITY_STRETCH = ContrastStretch(low=np.zeros(3), high=np.full(3, 255), gamma=1)
