"""Distinguishes an elevation raster from a panchromatic image by its local statistics."""

import numpy as np

from .stretch import PATCH_SIDE_SAMPLES, select_textured_patches

# Reflectances have a smaller range; a surface with buildings has a larger one, in meters or feet.
MIN_ELEVATION_RANGE = 2
# The median step between neighbors, over the 95th percentile. Surfaces are smooth between walls; images are not.
MAX_STEP_RATIO = 0.05
LARGE_STEP_QUANTILE = 0.95
# Elevations that are rounded to whole meters fail that ratio, but many of their steps are zero.
MAX_ROUNDED_MEDIAN_STEP = 1
MIN_ZERO_STEP_FRACTION = 0.3
ZERO_STEP_TOLERANCE = 0.1


def is_elevation(patches: np.ndarray) -> bool:
    """`patches` is (band, patch, pixel), from `extract_patches`."""
    values = select_textured_patches(patches)[0]
    if np.ptp(values) < MIN_ELEVATION_RANGE:
        return False
    steps = np.abs(np.diff(values.reshape(-1, PATCH_SIDE_SAMPLES), axis=1))
    median_step, large_step = np.quantile(steps, (0.5, LARGE_STEP_QUANTILE))
    zero_step_fraction = np.mean(steps < ZERO_STEP_TOLERANCE)
    is_rounded = median_step <= MAX_ROUNDED_MEDIAN_STEP and zero_step_fraction >= MIN_ZERO_STEP_FRACTION
    return bool(median_step <= MAX_STEP_RATIO * large_step or is_rounded)
