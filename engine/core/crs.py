"""Coordinate reference systems, passed around as WKT (or "EPSG:n"), always x before y."""

from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import ArrayLike
from osgeo import osr

from ..runtime.errors import InputError

WGS84 = "EPSG:4326"
WEB_MERCATOR = "EPSG:3857"
# PROJ reports 70 for an equivalent CRS with a different name.
MIN_MATCH_CONFIDENCE = 70
# Finite-difference steps in CRS units, both about a meter.
GEOGRAPHIC_STEP = 1e-5
PROJECTED_STEP = 1.0


def create_spatial_reference(crs: str) -> osr.SpatialReference:
    """Parse `crs`, with x before y. Raises `InputError` if PROJ does not recognize it."""
    reference = osr.SpatialReference()
    try:
        reference.SetFromUserInput(crs)
    except RuntimeError as error:
        raise InputError(f"The CRS {crs[:60]} is not recognized by PROJ.") from error
    reference.SetAxisMappingStrategy(osr.OAMS_TRADITIONAL_GIS_ORDER)
    return reference


def get_horizontal_crs(crs: str) -> osr.SpatialReference:
    reference = create_spatial_reference(crs)
    if reference.IsCompound():
        reference.StripVertical()
    return reference


@lru_cache(maxsize=64)
def is_same_crs(first: str | None, second: str | None) -> bool:
    """Compare the horizontal parts. Two missing CRSs are equal."""
    if not first or not second:
        return not first and not second
    return first == second or bool(get_horizontal_crs(first).IsSame(get_horizontal_crs(second)))


def find_epsg_code(crs: str) -> int | None:
    """Return the EPSG code of the horizontal part of `crs`, or None if no registered CRS is equivalent."""
    reference = get_horizontal_crs(crs)
    if reference.GetAuthorityName(None) != "EPSG":
        matches = [
            match
            for match, confidence in reference.FindMatches()
            if confidence >= MIN_MATCH_CONFIDENCE and match.GetAuthorityName(None) == "EPSG"
        ]
        if not matches:
            return None
        reference = matches[0]
    return int(reference.GetAuthorityCode(None))


def _transform_points(points: np.ndarray, source: osr.SpatialReference, target: osr.SpatialReference) -> np.ndarray:
    if not len(points):
        return points
    error_message = f"The coordinates lie outside the area where their CRS, {source.GetName()}, can be converted."
    try:
        transformed = np.array(osr.CoordinateTransformation(source, target).TransformPoints(points.tolist()))
    except (RuntimeError, TypeError) as error:
        raise InputError(error_message) from error
    if not np.isfinite(transformed).all():
        raise InputError(error_message)
    return transformed[:, :2]


def reproject_geometries(geometries: np.ndarray, source: str, target: str) -> np.ndarray:
    """Transform x and y between two CRSs. Raises `InputError` for coordinates outside their valid area."""
    if is_same_crs(source, target):
        return geometries
    references = get_horizontal_crs(source), get_horizontal_crs(target)
    return shapely.transform(geometries, lambda points: _transform_points(points, *references))


def compute_ground_jacobians(crs: str, points: np.ndarray) -> np.ndarray:
    """Return the matrices, shape (n, 2, 2), that map a step in the CRS to meters east and north at `points` (n, 2).

    A projection's nominal unit is not accurate enough: a meter of EPSG:3857 is half a meter on the ground in Oslo.
    Raises `InputError` for coordinates outside the valid area of `crs`.
    """
    reference = get_horizontal_crs(crs)
    if not (reference.IsGeographic() or reference.IsProjected()):
        return np.tile(np.eye(2) * reference.GetLinearUnits(), (len(points), 1, 1))
    geographic = reference.CloneGeogCS()
    geographic.SetAxisMappingStrategy(osr.OAMS_TRADITIONAL_GIS_ORDER)
    step = GEOGRAPHIC_STEP if reference.IsGeographic() else PROJECTED_STEP
    probes = points[:, None] + np.array([[0, 0], [step, 0], [0, step]])
    angles = _transform_points(probes.reshape(-1, 2), reference, geographic).reshape(-1, 3, 2)
    angles = angles * geographic.GetAngularUnits()
    latitude = angles[:, 0, 1]
    if (np.abs(latitude) > np.pi / 2).any():
        raise InputError(f"The coordinates are not degrees, but their CRS is {reference.GetName()}.")
    # Wrapped to [-pi, pi), in case a step crosses the antimeridian.
    angle_steps = (angles[:, 1:] - angles[:, :1] + np.pi) % (2 * np.pi) - np.pi
    semi_major_axis = reference.GetSemiMajor()
    eccentricity_squared = 1 - (reference.GetSemiMinor() / semi_major_axis) ** 2
    curvature_term = 1 - eccentricity_squared * np.sin(latitude) ** 2
    # Meters per radian of longitude and of latitude.
    parallel_radius = semi_major_axis * np.cos(latitude) / np.sqrt(curvature_term)
    meridian_radius = semi_major_axis * (1 - eccentricity_squared) / curvature_term**1.5
    radii = np.stack([parallel_radius, meridian_radius], axis=1)
    return (angle_steps * radii[:, None] / step).transpose(0, 2, 1)


def compute_meters_per_unit(crs: str, point: ArrayLike, *, axes: ArrayLike = ((1, 0), (0, 1))) -> np.ndarray:
    """Return the ground lengths in meters, shape (2,), of the two columns of `axes` at `point` (x, y).

    The default axes are one CRS unit in x and in y. With a grid's matrix, the result is its cell size.
    """
    (jacobian,) = compute_ground_jacobians(crs, np.array([point], dtype=float))
    return np.linalg.norm(jacobian @ np.asarray(axes), axis=0)


def compute_ground_areas(geometries: np.ndarray, crs: str | None) -> np.ndarray:
    """Return areas in square meters on the ground, or in square coordinate units if `crs` is None."""
    if not crs or not len(geometries):
        return shapely.area(geometries)
    corners = np.nan_to_num(shapely.bounds(geometries)[:, :2])
    return shapely.area(geometries) * np.abs(np.linalg.det(compute_ground_jacobians(crs, corners)))


def get_vertical_unit(crs: str | None) -> float | None:
    """Return meters per vertical unit, or None if `crs` has no vertical axis."""
    if not crs:
        return None
    reference = create_spatial_reference(crs)
    if reference.IsVertical():
        return reference.GetTargetLinearUnits("VERT_CS")
    has_ellipsoidal_height = reference.IsGeographic() and reference.GetAxesCount() == 3
    return 1.0 if has_ellipsoidal_height else None
