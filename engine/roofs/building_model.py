"""Reconstructs a building in a local metric frame, and returns its geometry in the CRS with its measurements."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from ..core.polygons import get_polygon_parts
from .metrics import classify_roof, compute_orientations
from .reconstruction import Reconstruction, create_prism, reconstruct_building
from .topology import TopologyError
from .validation import find_defect

ROOF_LOD = "2.2"
PRISM_LOD = "1.2"
# A footprint with two vertices or rings closer than this is shrunk and simplified by this distance.
MIN_CLEARANCE_M = 0.01
# A face with a smaller slope has no aspect.
MIN_ASPECT_SLOPE_DEGREES = 1


class LocalFrame(NamedTuple):
    """Meters east and north of `origin`. `jacobian` (2, 2) maps a step in the CRS to those."""

    origin: np.ndarray
    jacobian: np.ndarray

    def to_local(self, coordinates: np.ndarray) -> np.ndarray:
        """Transform the first two columns. A third is unchanged."""
        return np.column_stack([(coordinates[:, :2] - self.origin) @ self.jacobian.T, coordinates[:, 2:]])

    def to_crs(self, coordinates: np.ndarray) -> np.ndarray:
        return np.column_stack([coordinates[:, :2] @ np.linalg.inv(self.jacobian).T + self.origin, coordinates[:, 2:]])


class RoofFace(NamedTuple):
    # An index into the parts of `BuildingModel.geometry`.
    part_index: int
    slope_degrees: float
    # Clockwise from true north, the direction that the face slopes down to. None if it is horizontal.
    aspect_degrees: float | None
    surface_area_m2: float


@dataclass(frozen=True, kw_only=True)
class BuildingModel:
    # One outward-facing polygon per face, and one shell per part of the footprint. Z is in meters.
    geometry: shapely.MultiPolygon
    lod: str
    # None for a prism.
    roof_type: str | None
    # None if the footprint contains no points.
    roof_rmse_m: float | None
    volume_m3: float
    roof_faces: list[RoofFace]


def build_model(
    footprint: shapely.Geometry, points: np.ndarray, frame: LocalFrame, *, ground_z: float, default_roof_z: float
) -> BuildingModel | None:
    """Return the model, or None if `footprint` is too thin to extrude.

    `footprint` and the x and y of `points` are in the CRS. A part with no points is a prism up to `default_roof_z`.
    The largest part determines the level of detail.
    """
    points = frame.to_local(points)
    results = []
    for part in _split_footprint(shapely.transform(footprint, frame.to_local)):
        part_points = points[shapely.contains_xy(part, points[:, 0], points[:, 1])]
        with suppress(TopologyError):
            if len(part_points):
                result = reconstruct_building(part, part_points, ground_z)
            else:
                result = Reconstruction(create_prism(part, ground_z, default_roof_z), True, np.empty(0))
            if not (result.is_prism and find_defect(result.solid)):
                results.append(result)
    if not results:
        return None

    polygons = np.concatenate([result.solid.create_polygons() for result in results])
    if np.linalg.det(frame.jacobian) < 0:
        polygons = shapely.reverse(polygons)
    distances = np.concatenate([result.distances for result in results])
    main_solid = results[0].solid
    return BuildingModel(
        geometry=shapely.transform(shapely.multipolygons(polygons), frame.to_crs, include_z=True),
        lod=PRISM_LOD if results[0].is_prism else ROOF_LOD,
        roof_type=None if results[0].is_prism else classify_roof(main_solid.area_vectors[main_solid.roof_indices]),
        roof_rmse_m=float(np.sqrt(np.mean(distances**2))) if len(distances) else None,
        volume_m3=sum(result.solid.volume for result in results),
        roof_faces=_list_roof_faces(results),
    )


def _split_footprint(footprint: shapely.Geometry) -> list[shapely.Polygon]:
    """Return the parts, largest first, with no rings that touch: their extrusion would not be a two-manifold."""
    if not footprint.boundary.is_simple or shapely.minimum_clearance(footprint) < MIN_CLEARANCE_M:
        footprint = footprint.buffer(-MIN_CLEARANCE_M, join_style="mitre").simplify(MIN_CLEARANCE_M)
    return sorted(get_polygon_parts(footprint), key=lambda part: -part.area)


def _list_roof_faces(results: list[Reconstruction]) -> list[RoofFace]:
    """Return the measured roof faces. The top of a prism is not one."""
    faces = []
    first_index = 0
    for result in results:
        solid = result.solid
        slopes, aspects = compute_orientations(solid.normals)
        for index in [] if result.is_prism else solid.roof_indices.tolist():
            aspect = float(aspects[index]) if slopes[index] >= MIN_ASPECT_SLOPE_DEGREES else None
            faces.append(RoofFace(first_index + index, float(slopes[index]), aspect, float(solid.areas[index])))
        first_index += len(solid.faces)
    return faces
