"""Estimates from pixel values whether the first three bands of an untagged image are RGB or BGR."""

from contextlib import suppress
from itertools import product

import numpy as np
from osgeo import gdal

SAMPLES_PER_SIDE = 8
SAMPLE_SIDE_PIXELS = 64
MIN_SAMPLE_PIXEL_COUNT = 256
CONTRAST_LAG_PIXELS = 4
HAZE_WEIGHT = 0.25
# Each band is normalized to the range between these quantiles.
NORMALIZATION_QUANTILES = (0.02, 0.98)
# Pixels above this quantile of greenness count as vegetation.
VEGETATION_QUANTILE = 0.8
EPSILON = 1e-9
# On 208 training scenes, this threshold classifies 6% of BGR images and 52% of RGB images as RGB.
MIN_RED_FIRST_SCORE = 0.06


def is_red_first(dataset: gdal.Dataset) -> bool:
    """False without clear evidence, since BGR is the usual order of satellite images.

    Three cues, none of which depends on a band's gain, are summed: vegetation is yellowish rather than bluish green,
    the brightest surfaces are bluer than the average one, and haze lowers the contrast of blue more than that of red.
    """
    pixels = _read_samples(dataset)
    with np.errstate(invalid="ignore", over="ignore"):
        # A pixel that equals one of its neighbors in all bands is fill.
        differs_from_next = (np.diff(pixels, axis=2) != 0).any(axis=0)
    pixels = pixels[:, :, 1:-1]
    valid_mask = differs_from_next[:, 1:] & differs_from_next[:, :-1] & ((pixels > 0) & np.isfinite(pixels)).all(axis=0)
    pair_mask = valid_mask[:, CONTRAST_LAG_PIXELS:] & valid_mask[:, :-CONTRAST_LAG_PIXELS]
    if pair_mask.sum() < MIN_SAMPLE_PIXEL_COUNT:
        return False
    left_pixels = pixels[:, :, :-CONTRAST_LAG_PIXELS][:, pair_mask]
    right_pixels = pixels[:, :, CONTRAST_LAG_PIXELS:][:, pair_mask]
    contrast = np.abs(np.log(right_pixels / left_pixels)).mean(axis=1) + EPSILON
    low, high = np.quantile(pixels[:, valid_mask], NORMALIZATION_QUANTILES, axis=1, keepdims=True)
    first_band, green_band, third_band = (pixels[:, valid_mask] - low) / (high - low + EPSILON)
    # Redness assumes RGB order, and has the opposite sign in a BGR image.
    redness = first_band - third_band
    greenness = green_band - (first_band + third_band) / 2
    vegetation_redness = redness[greenness >= np.quantile(greenness, VEGETATION_QUANTILE)].mean()
    score = vegetation_redness + redness.mean() + HAZE_WEIGHT * np.log(contrast[0] / contrast[2])
    return bool(score > MIN_RED_FIRST_SCORE)


def _read_samples(dataset: gdal.Dataset) -> np.ndarray:
    """A lattice of small windows, stacked as (band, row, column). Unreadable ones are zero: extraction reports them."""
    side = min(SAMPLE_SIDE_PIXELS, dataset.RasterXSize, dataset.RasterYSize)
    tops, lefts = (
        np.linspace(0, length - side, SAMPLES_PER_SIDE).astype(int).tolist()
        for length in (dataset.RasterYSize, dataset.RasterXSize)
    )
    samples = np.zeros((3, SAMPLES_PER_SIDE**2, side, side))
    for index, (top, left) in enumerate(product(tops, lefts)):
        with suppress(RuntimeError):
            samples[:, index] = dataset.ReadAsArray(left, top, side, side, band_list=[1, 2, 3]).real
    return samples.reshape(3, -1, side)
