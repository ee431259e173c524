"""Reconstructs one building: a footprint and its points in, a valid solid out."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely

from .extrusion import extrude_graph
from .lines import derive_lines, enclose_points
from .metrics import measure_distances
from .partition import MIN_ROOF_HEIGHT_M, Partition, RoofArrangement
from .planes import PlaneSegmentation, segment_planes
from .solid import Solid
from .thinning import thin_points
from .topology import TopologyError, build_roof_graph
from .validation import find_defect

# The smoothness of each attempt. A simpler partition is less likely to be degenerate.
SMOOTHNESS_FACTORS = (1, 2, 5)
# A roof is rejected if its inliers are a smaller fraction of the roof points, or of all the points.
INLIER_DISTANCE_M = 0.3
MIN_INLIER_FRACTION = 0.7
MIN_SUPPORT_FRACTION = 0.3
PRISM_PERCENTILE = 70


@dataclass(frozen=True)
class Reconstruction:
    solid: Solid
    is_prism: bool
    # The distance of each roof point from the solid, in meters. See `PlaneSegmentation.is_roof`.
    distances: np.ndarray


def reconstruct_building(footprint: shapely.Polygon, points: np.ndarray, ground_z: float) -> Reconstruction:
    """Return an LoD2.2 solid, or a prism if the points are too few or no valid roof fits them.

    `footprint` is valid and its rings do not touch. `points` (points, 3) lie within it, and there is at least one.
    All coordinates are in meters, from a horizontal origin near the building.
    """
    prism_z = float(np.percentile(points[:, 2], PRISM_PERCENTILE))
    points = thin_points(points, footprint.area)
    segmentation = segment_planes(points, len(points) / footprint.area)
    roof_points = points[segmentation.is_roof] if segmentation.is_roof.any() else points
    if len(segmentation.planes) and (solid := _fit_solid(footprint, points, segmentation, ground_z)):
        distances = measure_distances(solid, roof_points)
        is_inlier = distances < INLIER_DISTANCE_M
        if is_inlier.mean() >= MIN_INLIER_FRACTION and is_inlier.sum() >= MIN_SUPPORT_FRACTION * len(points):
            return Reconstruction(solid, False, distances)
    prism = create_prism(footprint, ground_z, prism_z)
    return Reconstruction(prism, True, measure_distances(prism, roof_points))


def create_prism(footprint: shapely.Polygon, ground_z: float, roof_z: float) -> Solid:
    planes = np.array([[0, 0, max(roof_z, ground_z + MIN_ROOF_HEIGHT_M)]])
    graph = build_roof_graph(Partition(np.array([footprint]), np.zeros(1, int)), planes, footprint)
    return extrude_graph(graph, planes, ground_z)


def _fit_solid(
    footprint: shapely.Polygon, points: np.ndarray, segmentation: PlaneSegmentation, ground_z: float
) -> Solid | None:
    lines = derive_lines(footprint, points, segmentation)
    arrangement = RoofArrangement(footprint, lines, points, segmentation, ground_z)
    if misfit_groups := arrangement.find_misfit_groups(points, segmentation.labels):
        half_spacing = np.sqrt(footprint.area / len(points)) / 2
        lines = np.concatenate([lines, enclose_points(footprint, misfit_groups, half_spacing)])
        arrangement = RoofArrangement(footprint, lines, points, segmentation, ground_z)
    for smoothness in SMOOTHNESS_FACTORS:
        with suppress(TopologyError):
            graph = build_roof_graph(arrangement.assign_planes(smoothness), segmentation.planes, footprint)
            solid = extrude_graph(graph, segmentation.planes, ground_z)
            if not find_defect(solid):
                return solid
    return None
