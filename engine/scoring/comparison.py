"""Overlays predicted buildings on their ground truth, and matches them one to one by IoU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from shapely import Geometry

from ..core.antimeridian import center_longitudes
from ..core.building import Building, get_geometries, get_heights
from ..core.crs import WGS84, compute_ground_jacobians, create_spatial_reference, reproject_geometries
from ..core.polygons import repair_polygons
from ..runtime.progress import NULL_PROGRESS, Progress
from .overlaps import OverlapPairs, dissolve_overlaps, find_overlapping_pairs

# A match needs an IoU strictly above the threshold. The tolerance absorbs rounding at exactly the threshold.
MATCH_IOU_THRESHOLD = 0.5
IOU_TOLERANCE = 1e-12
NO_MATCH = -1
# An unmatched building with less of its area inside the region is neither a false negative nor a false positive.
MIN_FRACTION_IN_REGION = 0.5
EQUAL_AREA_CRS = "EPSG:6933"
# In units of a projected CRS. A wider footprint wraps around the antimeridian, as it can in EPSG:3857.
MAX_FOOTPRINT_WIDTH = 1e7


@dataclass
class BuildingSet:
    """One side of a comparison, as parallel arrays over its buildings that have an area.

    `source_indices` indexes the input sequence. `match_indices` indexes the other side, or is `NO_MATCH`.
    Heights are in metres, or NaN.
    """

    source_indices: np.ndarray
    geometries: np.ndarray
    areas: np.ndarray
    heights: np.ndarray
    is_scored_if_unmatched: np.ndarray
    match_indices: np.ndarray

    @property
    def is_matched(self) -> np.ndarray:
        return self.match_indices != NO_MATCH

    @property
    def is_detection_error(self) -> np.ndarray:
        """The mask of false positives on the predicted side, and of false negatives on the ground-truth side."""
        return ~self.is_matched & self.is_scored_if_unmatched


@dataclass
class Comparison:
    """Areas are in square metres, or in the coordinates' own unit where there is no CRS."""

    predicted: BuildingSet
    ground_truth: BuildingSet
    pairs: OverlapPairs
    iou: np.ndarray  # Of each ground-truth building with its match, or NaN.
    intersection_area: float
    union_area: float

    @property
    def height_errors(self) -> np.ndarray:
        """Predicted minus true height for each ground-truth building; NaN without a match or a true height.

        A missing predicted height counts as 0 m.
        """
        is_matched = self.ground_truth.is_matched
        predicted_heights = np.full(len(is_matched), np.nan)
        predicted_heights[is_matched] = np.nan_to_num(
            self.predicted.heights[self.ground_truth.match_indices[is_matched]]
        )
        return predicted_heights - self.ground_truth.heights


def compare_buildings(
    predicted: Sequence[Building],
    ground_truth: Sequence[Building],
    crs: str | None = None,
    *,
    min_area: float = 0,
    region: Geometry | None = None,
    progress: Progress = NULL_PROGRESS,
) -> Comparison:
    """Compare two sets of buildings, clipped to `region`. All geometries are in `crs`, or in pixels if it is None.

    Buildings under `min_area` (square metres, or pixels with no CRS) are excluded from the one-to-one matching.
    """
    # The region is the last element, so that it is reprojected with the footprints.
    geometries = np.concatenate(
        [get_geometries(predicted), get_geometries(ground_truth), np.array([region], dtype=object)]
    )
    if crs and _needs_equal_area_crs(geometries, crs):
        wgs84_geometries = center_longitudes(reproject_geometries(geometries, crs, WGS84))
        geometries = reproject_geometries(wgs84_geometries, WGS84, EQUAL_AREA_CRS)
        crs = EQUAL_AREA_CRS
    footprints = geometries[:-1]
    if region is not None:
        (region,) = repair_polygons(geometries[-1:])
    area_scale = _compute_area_scale(footprints, crs)
    predicted_set = _create_building_set(predicted, footprints[: len(predicted)], region, area_scale, min_area)
    ground_truth_set = _create_building_set(ground_truth, footprints[len(predicted) :], region, area_scale, min_area)

    pairs = find_overlapping_pairs(predicted_set.geometries, ground_truth_set.geometries, progress.subrange(0, 0.8))
    pairs = replace(pairs, intersection_areas=pairs.intersection_areas * area_scale)
    iou = _match_buildings(predicted_set, ground_truth_set, pairs, min_area)

    predicted_union = dissolve_overlaps(predicted_set.geometries)
    ground_truth_union = dissolve_overlaps(ground_truth_set.geometries)
    if predicted_union is predicted_set.geometries and ground_truth_union is ground_truth_set.geometries:
        intersection_area = pairs.intersection_areas.sum()
    else:
        dissolved_pairs = find_overlapping_pairs(predicted_union, ground_truth_union, progress.subrange(0.8, 1))
        intersection_area = dissolved_pairs.intersection_areas.sum() * area_scale
    total_area = (shapely.area(predicted_union).sum() + shapely.area(ground_truth_union).sum()) * area_scale
    union_area = total_area - intersection_area
    return Comparison(predicted_set, ground_truth_set, pairs, iou, float(intersection_area), float(union_area))


def _compute_area_scale(footprints: np.ndarray, crs: str | None) -> float:
    """Return square metres per squared CRS unit at the median footprint position, or 1 with no CRS."""
    corners = shapely.bounds(footprints)[:, :2]
    if not crs or not np.isfinite(corners).any():
        return 1.0
    (jacobian,) = compute_ground_jacobians(crs, np.nanmedian(corners, axis=0)[np.newaxis])
    return abs(np.linalg.det(jacobian))


def _needs_equal_area_crs(geometries: np.ndarray, crs: str) -> bool:
    reference = create_spatial_reference(crs)
    west, _, east, _ = shapely.bounds(geometries).T
    return bool(reference.IsGeographic() or (reference.IsProjected() and (east - west > MAX_FOOTPRINT_WIDTH).any()))


def _create_building_set(
    buildings: Sequence[Building], footprints: np.ndarray, region: Geometry | None, area_scale: float, min_area: float
) -> BuildingSet:
    footprints = repair_polygons(footprints)
    unclipped_areas = shapely.area(footprints)
    if region is not None:
        shapely.prepare(region)
        footprints[~shapely.intersects(region, footprints)] = shapely.Polygon()
        needs_clipping = ~shapely.covers(region, footprints)
        footprints[needs_clipping] = repair_polygons(shapely.intersection(footprints[needs_clipping], region))
    areas = shapely.area(footprints)
    indices = np.flatnonzero(areas > 0)
    is_scored = (areas * area_scale >= min_area) & (areas >= unclipped_areas * MIN_FRACTION_IN_REGION)
    return BuildingSet(
        source_indices=indices,
        geometries=footprints[indices],
        areas=areas[indices] * area_scale,
        heights=get_heights(buildings)[indices],
        is_scored_if_unmatched=is_scored[indices],
        match_indices=np.full(len(indices), NO_MATCH),
    )


def _match_buildings(
    predicted: BuildingSet, ground_truth: BuildingSet, pairs: OverlapPairs, min_area: float
) -> np.ndarray:
    """Set both sides' `match_indices` greedily, by descending IoU, and return each ground-truth building's IoU."""
    predicted_areas = predicted.areas[pairs.predicted_indices]
    ground_truth_areas = ground_truth.areas[pairs.ground_truth_indices]
    pair_iou = pairs.intersection_areas / (predicted_areas + ground_truth_areas - pairs.intersection_areas)
    is_large_enough = np.minimum(predicted_areas, ground_truth_areas) >= min_area
    candidates = np.flatnonzero((pair_iou > MATCH_IOU_THRESHOLD + IOU_TOLERANCE) & is_large_enough)
    iou = np.full(len(ground_truth.areas), np.nan)
    for pair_index in candidates[np.argsort(-pair_iou[candidates], kind="stable")]:
        predicted_index = pairs.predicted_indices[pair_index]
        ground_truth_index = pairs.ground_truth_indices[pair_index]
        if predicted.match_indices[predicted_index] == ground_truth.match_indices[ground_truth_index] == NO_MATCH:
            predicted.match_indices[predicted_index] = ground_truth_index
            ground_truth.match_indices[ground_truth_index] = predicted_index
            iou[ground_truth_index] = pair_iou[pair_index]
    return iou
