"""Estimates the storey count, the gross floor area and the volume of a building from its height statistics."""

from collections.abc import Mapping

import numpy as np
import shapely

from ..runtime.schema import STOREY_HEIGHT_M

# The fields "height_eave", "height" and "height_max" are these quantiles of a roof's heights.
EAVE_QUANTILE = 0.1
HEIGHT_QUANTILE = 0.7
TOP_QUANTILE = 0.99
# Storeys are counted up to the level that 70% of a pitched roof exceeds, so only a tall attic is one.
STOREY_QUANTILE = 0.3
# A larger spread of roof heights comes from building parts of different heights.
MAX_ROOF_RISE_M = 5.0
# Sampling on a grid makes the rise from one quantile range differ from the true rise by up to this factor.
MAX_RISE_RATIO = 1.25
# The rise from eave to ridge that is assumed if only "height" is known.
ASSUMED_ROOF_RISE_M = 2.0
# A smaller difference between the measured and the expected mean height is noise, not a lower or higher part.
MIN_STEP_STOREYS = 0.2
# A hall is too deep for windows to light its floors, and low. Its depth is twice its area over its perimeter.
MIN_HALL_DEPTH_M = 18.0
MAX_HALL_HEIGHT_M = 15.0


def estimate_storey_fields(
    heights: Mapping[str, np.ndarray],
    footprints: np.ndarray,
    areas_m2: np.ndarray,
    storey_height_m: float = STOREY_HEIGHT_M,
) -> dict[str, np.ndarray]:
    """Return "storeys", "floor_area" (m2) and "volume" (m3) as floats, NaN where "height" is NaN.

    All arrays have the shape (buildings,). `heights` has "height" in meters and, from elevation data, "height_eave",
    "height_max" and "height_mean". `footprints` may be in any unit: only their shapes are used.
    """
    height = heights["height"]
    if "height_mean" in heights:
        rise = _estimate_roof_rise(heights["height_eave"], height, heights["height_max"])
        mean_height = heights["height_mean"]
        # Positive for a tower on a podium, and negative for a house with a low extension.
        step_storeys = (mean_height - (height - (HEIGHT_QUANTILE - 0.5) * rise)) / storey_height_m
        step_storeys[np.abs(step_storeys) < MIN_STEP_STOREYS] = 0
    else:
        rise = np.full_like(height, ASSUMED_ROOF_RISE_M)
        mean_height = height
        step_storeys = np.zeros_like(height)
    counted_height = height - (HEIGHT_QUANTILE - STOREY_QUANTILE) * rise
    storeys = np.maximum(np.floor(counted_height / storey_height_m + 0.5), 1)
    storeys[_is_hall(footprints, areas_m2, height)] = 1
    mean_storeys = np.maximum(storeys + step_storeys, 1)
    return {
        "storeys": storeys,
        "floor_area": np.round(areas_m2 * mean_storeys, 1),
        "volume": np.round(areas_m2 * mean_height, 1),
    }


def _estimate_roof_rise(eave: np.ndarray, height: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Return the rise of a pitched roof in meters, or about 0 for flat roofs on one or two levels.

    A gabled roof's heights are uniformly distributed, so both quantile ranges give its rise. A step widens only one.
    """
    lower_rise = (height - eave) / (HEIGHT_QUANTILE - EAVE_QUANTILE)
    upper_rise = (top - height) / (TOP_QUANTILE - HEIGHT_QUANTILE)
    rise = (top - eave) / (TOP_QUANTILE - EAVE_QUANTILE)
    return np.minimum(rise, MAX_RISE_RATIO * np.minimum(lower_rise, upper_rise)).clip(0, MAX_ROOF_RISE_M)


def _is_hall(footprints: np.ndarray, areas_m2: np.ndarray, height: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        depths_m = 2 * np.sqrt(areas_m2 * shapely.area(footprints)) / shapely.length(footprints)
    return (depths_m >= MIN_HALL_DEPTH_M) & (height <= MAX_HALL_HEIGHT_M)
