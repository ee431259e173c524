"""Converts building masks to footprints with heights, in cell coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import shapely

from ..core.building import Building, get_geometries
from ..core.rasterization import polygonize_labels
from .instance_separation import separate_instances
from .orthogonalization import orthogonalize_polygons
from .sparse_mask import SparseMask

# The lower bound of 1 - confidence, which scales a building's boundary uncertainty.
MIN_UNCERTAINTY_FACTOR = 0.1
# Excludes the labels that have no cells, even if `min_building_area_m2` is 0.
MIN_POSITIVE_AREA_M2 = 1e-9
CONFIDENCE_DECIMALS = 3

# Takes `SparseMask.values`, the label of each cell and the label count. Returns one array per field, indexed by label.
MeasureFunction = Callable[[dict[str, np.ndarray], np.ndarray, int], dict[str, np.ndarray]]


@dataclass(frozen=True)
class VectorizationOptions:
    """The detector-specific parameters of `vectorize_masks`."""

    # Its result must have the field "height", in meters.
    measure_heights: MeasureFunction
    # In square cells: see `orthogonalize_polygons`.
    wall_penalty: float
    min_building_area_m2: float
    min_hole_area_m2: float
    min_confidence: float = 0.0
    min_core_area_m2: float = 1.5
    min_building_height_m: float = 0.0
    # The value for `orthogonalize_polygons` at a confidence of 0. It decreases linearly with the confidence.
    boundary_uncertainty: float = 0.0


def vectorize_masks(masks: Iterable[SparseMask], options: VectorizationOptions, cell_size: float) -> list[Building]:
    """Return the buildings of `masks` with orthogonalized footprints, in cells. `cell_size` is in meters.

    Each building has the attributes "confidence" and "truncated", and those of `options.measure_heights`.
    """
    buildings = [building for mask in masks if len(mask) for building in _polygonize_mask(mask, options, cell_size)]
    if not buildings:
        return []
    polygons = _remove_small_holes(get_geometries(buildings), options.min_hole_area_m2 / cell_size**2)
    confidences = np.array([building.attributes["confidence"] for building in buildings])
    uncertainties = options.boundary_uncertainty * np.maximum(1 - confidences, MIN_UNCERTAINTY_FACTOR)
    footprints = orthogonalize_polygons(polygons, options.wall_penalty, uncertainties)
    for building, footprint in zip(buildings, footprints, strict=True):
        building.geometry = footprint
    return buildings


def _polygonize_mask(mask: SparseMask, options: VectorizationOptions, cell_size: float) -> list[Building]:
    """Return the instances that meet the limits of `options`, with polygons that follow the cell edges."""
    labels = separate_instances(mask, round(options.min_core_area_m2 / cell_size**2))
    cell_counts = np.bincount(labels)
    confidences = np.bincount(labels, mask.confidence) / np.maximum(cell_counts, 1)
    is_kept = cell_counts * cell_size**2 >= max(options.min_building_area_m2, MIN_POSITIVE_AREA_M2)
    is_kept &= confidences >= options.min_confidence
    if not is_kept.any():
        return []
    fields = options.measure_heights(mask.values, labels, len(cell_counts))
    fields["confidence"] = np.round(confidences, CONFIDENCE_DECIMALS)
    fields["truncated"] = np.bincount(labels, mask.is_truncated) > 0
    is_kept &= fields["height"] >= options.min_building_height_m
    kept_labels = np.where(is_kept[labels], labels, 0)
    polygons, polygon_labels = polygonize_labels(mask.to_dense(kept_labels), mask.window)
    return _create_buildings(polygons, polygon_labels, fields)


def _create_buildings(polygons: np.ndarray, labels: np.ndarray, fields: dict[str, np.ndarray]) -> list[Building]:
    """The arrays of `fields` are indexed by label. NaN becomes None."""
    columns = [np.where(np.isnan(column), None, column)[labels].tolist() for column in fields.values()]
    buildings = []
    for polygon, *values in zip(polygons, *columns, strict=True):
        attributes = dict(zip(fields, values, strict=True))
        height = attributes.pop("height")
        buildings.append(Building(polygon, height, attributes))
    return buildings


def _remove_small_holes(polygons: np.ndarray, min_area: float) -> np.ndarray:
    rings, polygon_indices = shapely.get_rings(polygons, return_index=True)
    is_shell = np.diff(polygon_indices, prepend=-1) > 0
    is_kept = is_shell | (shapely.area(shapely.polygons(rings)) >= min_area)
    return shapely.polygons(rings[is_kept], indices=polygon_indices[is_kept])
