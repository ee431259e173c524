"""Combines the network's building probability with the point cloud's classes, one connected component at a time."""

import numpy as np
from scipy import ndimage

from ..core.morphology import apply_closing, apply_opening, dilate
from ..elevation.interpolation import find_nearest_valid
from ..elevation.resolution import CELL_SIZE_M
from .binning import merge_flags
from .channels import find_smooth_cells
from .class_audit import ClassAudit
from .points import BRIDGE, BUILDING, HAS_LATER_RETURN, OTHER_OBJECT, VEGETATION
from .tile_rasters import TileRasters

MIN_BUILDING_PROBABILITY = 0.5
# A component is a bridge only if nearly all of it has class 17, which older files use for flight line overlap.
MIN_BRIDGE_FRACTION = 0.85
MIN_LABELED_FRACTION = 0.5
# The fraction of smooth, opaque cells at which a component is a roof despite a vegetation class: many vendors label
# all objects as vegetation, by height.
MIN_SMOOTH_FRACTION = 0.4
# The evidence for a building that a complete building class omits.
MIN_OMITTED_AREA_M2 = 8.0
MIN_OMITTED_PROBABILITY = 0.95
# Further from the building class, no extra evidence is needed: that area may never have been classified.
BUILDING_CLASS_RADIUS_COARSE_CELLS = 24
# Unclassified strips this close to a classified roof are its walls, gutters and awnings.
ROOF_MARGIN_CELLS = 3
# A cell is in a gap if no point lies in it or in its eight neighbors.
MAX_NEIGHBOR_SQUARED_DISTANCE = 2
# A predicted gap cell is roof within this distance of the building class, or if this fraction of its component has it.
GAP_FILL_RADIUS_CELLS = 6
MIN_CLASSIFIED_FRACTION = 0.1


def fuse_classes(probability: np.ndarray, channels: np.ndarray, rasters: TileRasters, audit: ClassAudit) -> np.ndarray:
    """Return the building probability: 1 on the building class, and the network's where no class contradicts it."""
    if not audit.trusted_flags & (BUILDING | BRIDGE | VEGETATION):
        return probability
    is_predicted = probability > MIN_BUILDING_PROBABILITY
    is_classified = _find_classified_roofs(is_predicted, rasters)
    is_candidate = is_predicted & ~dilate(is_classified, ROOF_MARGIN_CELLS)
    labels, component_count = ndimage.label(is_candidate)
    has_points = is_candidate & np.isfinite(rasters.statistics.max_z[rasters.slices])
    point_labels = labels[has_points]
    flags = rasters.statistics.flags[rasters.slices][has_points]

    def average_by_component(values: np.ndarray) -> np.ndarray:
        totals = np.bincount(point_labels, values, component_count + 1)
        sizes = np.bincount(point_labels, minlength=component_count + 1)
        return totals / np.maximum(sizes, 1)

    is_accepted = average_by_component(flags & VEGETATION > 0) < MIN_LABELED_FRACTION
    # Without multiple returns, as in photogrammetry, tree crowns are smooth and opaque too.
    if audit.trusted_flags & HAS_LATER_RETURN or not audit.is_building_class_complete:
        is_accepted |= average_by_component(find_smooth_cells(channels[:, has_points])) >= MIN_SMOOTH_FRACTION
    is_accepted &= average_by_component(flags & BRIDGE > 0) < MIN_BRIDGE_FRACTION
    # Without a building class, a vendor's own code may mean building.
    if audit.trusted_flags & BUILDING:
        is_accepted &= average_by_component(flags & OTHER_OBJECT > 0) < MIN_LABELED_FRACTION
    if audit.is_building_class_complete:
        areas = np.bincount(labels[is_candidate], minlength=component_count + 1) * CELL_SIZE_M**2
        is_certain = average_by_component(probability[has_points]) >= MIN_OMITTED_PROBABILITY
        has_building_class = merge_flags(rasters.statistics.flags) & BUILDING > 0
        is_near_class = dilate(has_building_class, BUILDING_CLASS_RADIUS_COARSE_CELLS)
        is_isolated = average_by_component(is_near_class[rasters.get_coarse_indices(*np.nonzero(has_points))]) == 0
        is_accepted &= is_isolated | (is_certain & (areas >= MIN_OMITTED_AREA_M2))
    is_accepted[0] = False
    is_building = is_accepted[labels]
    is_building |= dilate(is_building, ROOF_MARGIN_CELLS) & is_predicted & ~is_candidate
    return np.where(is_classified, np.float32(1), probability * is_building)


def _find_classified_roofs(is_predicted: np.ndarray, rasters: TileRasters) -> np.ndarray:
    """Return the mask of the building class, with the cells between its points filled."""
    statistics = rasters.statistics
    if statistics.max_building_z is None:
        return np.zeros_like(is_predicted)
    is_roof = np.isfinite(statistics.max_building_z[rasters.slices])
    # Only last returns are evidence against a roof: a canopy may overhang one.
    nearest_indices, squared_distance = find_nearest_valid(
        is_roof | np.isfinite(statistics.max_last_return_z[rasters.slices])
    )
    is_gap = squared_distance > MAX_NEIGHBOR_SQUARED_DISTANCE
    is_classified = np.where(
        is_gap, is_predicted & dilate(is_roof, GAP_FILL_RADIUS_CELLS), is_roof.take(nearest_indices)
    )
    is_classified |= apply_closing(is_classified, 1) & is_predicted
    is_classified = apply_opening(is_classified, 1) | (is_classified & is_predicted)
    # A roof of low reflectance has wide gaps, which only the network's prediction fills.
    labels, component_count = ndimage.label(is_predicted)
    classified_sizes, sizes = (
        np.bincount(labels[mask], minlength=component_count + 1) for mask in (is_classified, is_predicted)
    )
    is_classified_component = classified_sizes > MIN_CLASSIFIED_FRACTION * sizes
    return is_classified | (is_predicted & is_gap & is_classified_component[labels])
