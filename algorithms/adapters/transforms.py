"""Transforms QGIS features and extents to another CRS, with no access to the network."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import shapely
from osgeo import ogr, osr
from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsFeature,
    QgsGeometry,
    QgsProcessingContext,
    QgsRectangle,
)

from ...engine.core.crs import get_horizontal_crs
from ...engine.runtime.errors import InputError
from ..framework.run_context import RunContext
from .conversions import to_bounds, to_qgis_geometry

# Points added to each side of an extent, which curves in another CRS.
EXTENT_DENSIFICATION_COUNT = 21


def transform_features(
    features: Iterable[QgsFeature],
    source_crs: QgsCoordinateReferenceSystem,
    target_crs: QgsCoordinateReferenceSystem,
    transform_context: QgsCoordinateTransformContext,
) -> Iterator[QgsFeature]:
    """Apply the datum transformation that the project selects, or else the best one with installed grids.

    QGIS's own default gives infinite coordinates when PROJ_NETWORK is ON and a grid cannot be downloaded.
    """
    if source_crs == target_crs:
        yield from features
        return
    if transform_context.hasTransform(source_crs, target_crs):
        transform = _create_qgis_transform(QgsCoordinateTransform(source_crs, target_crs, transform_context))
    else:
        transform = _create_gdal_transform(_create_osr_transformation(source_crs, target_crs))
    for feature in features:
        if not feature.geometry().isEmpty():
            try:
                feature.setGeometry(transform(feature.geometry()))
            except (QgsCsException, RuntimeError) as error:
                raise InputError(
                    f"Feature {feature.id()} lies outside the area where its CRS can be converted "
                    f"({source_crs.userFriendlyIdentifier()} to {target_crs.userFriendlyIdentifier()})."
                ) from error
        yield feature


def read_extent(run_context: RunContext, name: str, target_crs: QgsCoordinateReferenceSystem) -> QgsRectangle:
    """Return the extent parameter `name` in `target_crs`. Raise `QgsCsException` if it cannot be transformed."""
    # In a context with a project, an extent that states no CRS would get the project's.
    source_crs = run_context.algorithm.parameterAsExtentCrs(run_context.parameters, name, QgsProcessingContext())
    needs_transform = source_crs.isValid() and target_crs.isValid() and source_crs != target_crs
    if not needs_transform or run_context.context.transformContext().hasTransform(source_crs, target_crs):
        return run_context.get_extent(name, target_crs)
    bounds = to_bounds(run_context.get_extent(name))
    transformation = _create_osr_transformation(source_crs, target_crs)
    try:
        return QgsRectangle(*transformation.TransformBounds(*bounds, EXTENT_DENSIFICATION_COUNT))
    except RuntimeError as error:
        raise QgsCsException(str(error)) from error


def _create_qgis_transform(transformation: QgsCoordinateTransform) -> Callable[[QgsGeometry], QgsGeometry]:
    def transform(geometry: QgsGeometry) -> QgsGeometry:
        geometry.transform(transformation)
        return geometry

    return transform


def _create_osr_transformation(
    source_crs: QgsCoordinateReferenceSystem, target_crs: QgsCoordinateReferenceSystem
) -> osr.CoordinateTransformation:
    source = get_horizontal_crs(source_crs.toWkt(Qgis.CrsWktVariant.Preferred))
    target = get_horizontal_crs(target_crs.toWkt(Qgis.CrsWktVariant.Preferred))
    try:
        return osr.CoordinateTransformation(source, target)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"There is no transformation from {source.GetName()} to {target.GetName()}.") from error


def _create_gdal_transform(transformation: osr.CoordinateTransformation) -> Callable[[QgsGeometry], QgsGeometry]:
    def transform_xy(points: np.ndarray) -> np.ndarray:
        transformed = np.array(transformation.TransformPoints(points[:, :2].tolist()))[:, :2]
        if not np.isfinite(transformed).all():
            raise RuntimeError("The transformed coordinates are not finite.")
        return np.column_stack([transformed, points[:, 2]])

    def transform(geometry: QgsGeometry) -> QgsGeometry:
        # A datum shift depends on Z, so OGR would tilt the walls of a solid.
        if geometry.wkbType() == Qgis.WkbType.MultiPolygonZ and (
            faces := shapely.from_wkb(geometry.asWkb().data(), on_invalid="ignore")
        ):
            transformed = shapely.transform(faces, transform_xy, include_z=True)
            return to_qgis_geometry(shapely.to_wkb(transformed, flavor="iso"))
        ogr_geometry = ogr.CreateGeometryFromWkb(geometry.asWkb().data())
        ogr_geometry.Transform(transformation)
        return to_qgis_geometry(bytes(ogr_geometry.ExportToIsoWkb()))

    return transform
