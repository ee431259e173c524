"""Calibrates predicted heights with reference heights. Unknown sun and look angles scale all heights of a scene."""

from collections.abc import Sequence

import numpy as np
import shapely

from ..core.building import Building, get_geometries, get_heights
from ..pipeline.zonal_heights import measure_footprints
from ..runtime.errors import InputError
from ..runtime.progress import Progress
from .detector import ImageryDetector

# A reference point is measured over a disk of this radius.
POINT_RADIUS_CELLS = 4
# The standard deviations of the error in log height: independent per building, and common to a scene.
BUILDING_LOG_ERROR_STD = 0.35
SCENE_LOG_ERROR_STD = 0.15
# Log ratios are clipped to this distance from their median, which limits the effect of outliers.
MAX_LOG_RATIO_DEVIATION = 0.6


def estimate_height_scale(reference_heights: np.ndarray, predicted_heights: np.ndarray) -> float:
    """Return the factor for a scene's heights. Both arguments are positive, in meters, with shape (n,).

    The weighted mean of the log ratios is shrunk toward zero, by more if they are few or inconsistent.
    """
    log_ratios = np.log(reference_heights / predicted_heights)
    median = np.median(log_ratios)
    log_ratios = log_ratios.clip(median - MAX_LOG_RATIO_DEVIATION, median + MAX_LOG_RATIO_DEVIATION)
    # A tall building constrains the angles better than a low one.
    mean = np.average(log_ratios, weights=np.sqrt(reference_heights * predicted_heights))
    sampling_variance = (np.sum((log_ratios - mean) ** 2) + BUILDING_LOG_ERROR_STD**2) / len(log_ratios) ** 2
    # A mean far from zero is evidence of an atypical scene, and widens the prior.
    prior_variance = max(SCENE_LOG_ERROR_STD**2, mean**2 - sampling_variance)
    return float(np.exp(mean * prior_variance / (prior_variance + sampling_variance)))


def calibrate_heights(
    detector: ImageryDetector, reference_buildings: Sequence[Building], progress: Progress
) -> ImageryDetector:
    """Return a calibrated copy of `detector`. `reference_buildings` are points or footprints in the image's CRS.

    Raises `InputError` if none of them has a positive height and lies in the image.
    """
    geometries = detector.grid.to_cells(get_geometries(reference_buildings))
    footprints = np.where(shapely.area(geometries) > 0, geometries, shapely.buffer(geometries, POINT_RADIUS_CELLS))
    reference_heights = get_heights(reference_buildings)
    predicted_heights = measure_footprints(detector, detector.grid.to_map(footprints), progress)["height"]
    is_valid = (reference_heights > 0) & (predicted_heights > 0)
    if not is_valid.any():
        raise InputError(
            f"None of the {len(reference_heights)} reference heights is positive "
            f"and lies in {detector.scene.raster.name}."
        )
    height_scale = estimate_height_scale(reference_heights[is_valid], predicted_heights[is_valid])
    progress.log(f"Height scale from {is_valid.sum()} reference heights: {height_scale:.2f}.")
    return detector.with_height_scale(height_scale)
