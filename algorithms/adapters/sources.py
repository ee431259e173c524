"""Reads a vector layer as buildings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from qgis.core import (
    NULL,
    Qgis,
    QgsFeature,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProcessingFeatureSource,
    QgsRectangle,
    QgsWkbTypes,
)
from qgis.PyQt.QtCore import QByteArray, QDate, QDateTime, Qt, QTime

from ...engine.core.antimeridian import cut_at_antimeridian
from ...engine.core.building import Building, get_geometries
from ...engine.core.crs import reproject_geometries
from ...engine.core.grid import Bounds
from ...engine.core.polygons import repair_polygons
from ...engine.core.shells import separate_solids
from ...engine.formats.lengths import parse_height
from ...engine.runtime.errors import InputError, ParameterError
from ...engine.runtime.progress import NULL_PROGRESS, Progress
from ..framework.run_context import RunContext
from .conversions import to_qgis_crs, to_wkt
from .field_names import LEGACY_HEIGHT_FIELD
from .transforms import transform_features

# Invalid polygons are repaired later, not rejected.
SKIP_VALIDITY_CHECKS = Qgis.ProcessingFeatureSourceFlag.SkipGeometryValidityChecks
FEATURES_PER_PROGRESS_UPDATE = 500
# Covers longitudes in both conventions (-180 to 180, and 0 to 360), with a tolerance of one degree.
MAX_GEOGRAPHIC_BOUNDS_DEGREES = (-361, -91, 361, 91)


@dataclass
class BuildingLayer:
    """One building for each feature, in order. A feature with no geometry has an empty polygon.

    The geometry of a feature that is a closed 3D solid is its outline in plan.
    """

    source: QgsProcessingFeatureSource
    crs: str | None
    buildings: list[Building] = field(default_factory=list)
    feature_ids: list[int] = field(default_factory=list)
    # Empty unless read with `keep_features`.
    features: list[QgsFeature] = field(default_factory=list)
    has_solids: bool = False

    @property
    def name(self) -> str:
        return self.source.sourceName()

    def get_geometries(self, crs: str | None) -> np.ndarray:
        """Return the geometries in `crs`, or unchanged if `crs` or the layer's CRS is None."""
        geometries = get_geometries(self.buildings)
        return reproject_geometries(geometries, self.crs, crs) if self.crs and crs else geometries

    def get_bounds(self, crs: str | None) -> Bounds | None:
        geometries = self.get_geometries(crs)
        return None if shapely.is_empty(geometries).all() else tuple(shapely.total_bounds(geometries).tolist())


def get_field_names(run_context: RunContext, name: str) -> set[str]:
    """Return the lowercase field names of the feature source parameter `name`."""
    return {field_name.lower() for field_name in run_context.get_feature_source(name).fields().names()}


def _get_source_crs(source: QgsProcessingFeatureSource) -> str | None:
    # GeoJSON cannot declare that it has no CRS, so pixel coordinates in it are read as degrees.
    if source.sourceCrs().isGeographic() and not (extent := source.sourceExtent()).isNull():
        is_in_degrees = QgsRectangle(*MAX_GEOGRAPHIC_BOUNDS_DEGREES).contains(extent)
        return to_wkt(source.sourceCrs()) if is_in_degrees else None
    return to_wkt(source.sourceCrs())


def _to_python_value(value: Any) -> Any:
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, QDate | QTime | QDateTime):
        return value.toString(Qt.DateFormat.ISODate) or None
    if isinstance(value, QByteArray):
        return bytes(value.toBase64()).decode()
    return None if value is None or (not isinstance(value, int | str) and value == NULL) else value


def _get_height_field_index(run_context: RunContext, source: QgsProcessingFeatureSource, parameter_name: str) -> int:
    """Return -1 if the default field is absent. Raise ParameterError if another requested field is."""
    fields = source.fields()
    field_name = run_context.get_string(parameter_name) or "height"
    index = fields.lookupField(field_name)
    if index >= 0 or field_name == "height":
        return index
    # Saved models and scripts pass `height_2`, the name that `addheights` gave its measurement in earlier releases.
    if field_name.lower() == LEGACY_HEIGHT_FIELD and any(
        name.lower().startswith("height_pre") for name in fields.names()
    ):
        run_context.progress.warn(
            f"{parameter_name}=height_2: {source.sourceName()} has no such field, "
            "so the measured field 'height' is used."
        )
        return fields.lookupField("height")
    raise ParameterError(f"{source.sourceName()} has no field named {field_name} ({parameter_name}).")


def read_buildings(
    run_context: RunContext,
    name: str,
    *,
    height_parameter: str | None = None,
    crs: str | None = None,
    progress: Progress = NULL_PROGRESS,
    attribute_fields: Mapping[str, str] | None = None,
    all_attributes: bool = False,
    keep_features: bool = False,
    keep_z: bool = False,
    keep_solids: bool = False,
) -> BuildingLayer:
    """Read the feature source parameter `name`, with heights in metres from the field in `height_parameter`.

    Geometries are reprojected to `crs` if it is set and the layer has a CRS. `attribute_fields` maps attribute keys to
    field names; `all_attributes` reads every field under its own name instead. `keep_solids` sets `Building.solid`.
    Raise `ParameterError` for a missing height field, and `InputError` for a layer that cannot be loaded or
    reprojected.
    """
    source = run_context.get_feature_source(name)
    source_name = source.sourceName()
    source_crs = _get_source_crs(source)
    fields = source.fields()
    height_index = _get_height_field_index(run_context, source, height_parameter) if height_parameter else -1
    if all_attributes:
        attribute_fields = {field_name: field_name for field_name in fields.names()}
    attribute_indices = {
        key: index
        for key, field_name in (attribute_fields or {}).items()
        if (index := fields.lookupField(field_name)) >= 0
    }
    request = QgsFeatureRequest()
    if not keep_features:
        request.setSubsetOfAttributes([index for index in {height_index, *attribute_indices.values()} if index >= 0])
    feature_count = max(source.featureCount(), 1)
    features = source.getFeatures(request, SKIP_VALIDITY_CHECKS)
    target_crs = crs if source_crs else None
    if target_crs:
        features = transform_features(
            features, source.sourceCrs(), to_qgis_crs(target_crs), run_context.context.transformContext()
        )
    layer = BuildingLayer(source, target_crs or source_crs)
    wkb_geometries = []
    for feature_index, feature in enumerate(features):
        if feature_index % FEATURES_PER_PROGRESS_UPDATE == 0:
            progress.update(min(feature_index / feature_count, 1))
        wkb_geometries.append(_get_linear_wkb(feature))
        attributes = {key: _to_python_value(feature.attribute(index)) for key, index in attribute_indices.items()}
        height_value = _to_python_value(feature.attribute(height_index)) if height_index >= 0 else None
        height = parse_height(height_value, f"{source_name}, feature {feature.id()},")
        layer.buildings.append(Building(None, height, attributes))
        layer.feature_ids.append(feature.id())
        if keep_features:
            layer.features.append(feature)
    geometries = shapely.from_wkb(np.array(wkb_geometries, dtype=object), on_invalid="ignore")
    geometries[shapely.is_missing(geometries)] = shapely.Polygon()
    geometries, solids = separate_solids(geometries)
    layer.has_solids = bool(shapely.is_geometry(solids).any())
    if not keep_z:
        has_z = shapely.has_z(geometries)
        geometries[has_z] = shapely.force_2d(geometries[has_z])
    if target_crs and to_qgis_crs(target_crs).isGeographic() and not source.sourceCrs().isGeographic():
        geometries = cut_at_antimeridian(geometries)
    for building, geometry, solid in zip(layer.buildings, geometries, solids, strict=True):
        building.geometry = geometry
        building.solid = solid if keep_solids else None
    return layer


def _get_linear_wkb(feature: QgsFeature) -> bytes | None:
    geometry = feature.geometry()
    if geometry.isNull():
        return None
    wkb_type = geometry.wkbType()
    if wkb_type not in (Qgis.WkbType.Polygon, Qgis.WkbType.MultiPolygon):
        if QgsWkbTypes.isCurvedType(wkb_type):
            geometry.convertToStraightSegment()
        if QgsWkbTypes.flatType(wkb_type) in (Qgis.WkbType.PolyhedralSurface, Qgis.WkbType.TIN):
            geometry = QgsGeometry(geometry.constGet().toMultiPolygon())
        geometry.get().dropMValue()
    return geometry.asWkb().data()


def read_region(run_context: RunContext, name: str, crs: str | None) -> shapely.Geometry | None:
    """Return the union of the polygons of parameter `name` in `crs`, or None if it has no value."""
    if not run_context.has_value(name):
        return None
    layer = read_buildings(run_context, name, crs=crs)
    region = shapely.union_all(repair_polygons(get_geometries(layer.buildings)))
    if region.is_empty:
        raise InputError(f"{name} layer '{layer.name}' has no polygons.")
    return region
