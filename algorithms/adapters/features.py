"""Converts buildings and copies of input layers to output features."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from qgis.core import Qgis, QgsFeature, QgsField, QgsFields, QgsWkbTypes
from qgis.PyQt.QtCore import QMetaType

from ...engine.core.building import Building
from ...engine.runtime.progress import Progress
from ..framework import names
from ..framework.base import Results
from ..framework.run_context import RunContext
from .conversions import to_qgis_crs, to_qgis_geometry
from .field_names import LEGACY_HEIGHT_FIELD, MAX_SHAPEFILE_FIELD_LENGTH, rename_colliding_fields
from .sinks import VectorOutput
from .sources import BuildingLayer
from .styles import style_by_height

# Any other field is a double.
FIELD_TYPES = {
    "truncated": QMetaType.Type.Bool,
    "storeys": QMetaType.Type.Int,
    "found_id": QMetaType.Type.LongLong,
    "block_id": QMetaType.Type.LongLong,
    "truth_id": QMetaType.Type.LongLong,
    "building_id": QMetaType.Type.LongLong,
    "lod": QMetaType.Type.QString,
    "roof_type": QMetaType.Type.QString,
    "label": QMetaType.Type.QString,
    "outcome": QMetaType.Type.QString,
    "group": QMetaType.Type.QString,
}


def create_fields(field_names: Iterable[str]) -> QgsFields:
    fields = QgsFields()
    for name in field_names:
        fields.append(QgsField(name, FIELD_TYPES.get(name, QMetaType.Type.Double)))
    return fields


def create_feature(fields: QgsFields, wkb: bytes | None, values: list[Any]) -> QgsFeature:
    feature = QgsFeature(fields)
    feature.setGeometry(to_qgis_geometry(wkb))
    feature.setAttributes(values)
    return feature


def create_building_features(buildings: Iterable[Building], fields: QgsFields) -> Iterator[QgsFeature]:
    """The first of `fields` receives the height, and the others the attributes of the same names."""
    field_names = fields.names()[1:]
    for building in buildings:
        yield create_feature(
            fields, shapely.to_wkb(building.geometry), [building.height, *map(building.attributes.get, field_names)]
        )


def write_buildings(
    run_context: RunContext, buildings: Iterable[Building], *, field_names: Sequence[str], crs: str | None
) -> Results:
    output = VectorOutput(run_context, names.OUTPUT, create_fields(field_names), Qgis.WkbType.Polygon, to_qgis_crs(crs))
    destination = output.write(create_building_features(buildings, output.fields))
    return {names.OUTPUT: style_by_height(run_context, destination)}


def copy_with_columns(
    run_context: RunContext, layer: BuildingLayer, columns: dict[str, np.ndarray], progress: Progress
) -> Results:
    """Copy `layer` with `columns` appended under their own names. Input fields of the same names are renamed."""
    input_fields = layer.source.fields()
    if input_fields.lookupField("height") >= 0 and _is_field_named_in_model(run_context, LEGACY_HEIGHT_FIELD):
        columns = columns | {LEGACY_HEIGHT_FIELD: columns["height"]}
    fields = extend_fields(run_context, input_fields, list(columns))
    rows = np.stack([np.where(np.isnan(column), None, column) for column in columns.values()], axis=1).tolist()
    for feature, row in zip(layer.features, rows, strict=True):
        values = feature.attributes()
        feature.setFields(fields)
        feature.setAttributes(values + row)
    destination = _write_layer_features(run_context, layer, fields, layer.source.wkbType(), progress)
    return {names.OUTPUT: style_by_height(run_context, destination, has_solids=layer.has_solids)}


def extend_fields(run_context: RunContext, input_fields: QgsFields, new_names: Sequence[str]) -> QgsFields:
    """Return the fields of OUTPUT: `input_fields`, renamed where they collide, and then `new_names`."""
    is_shapefile = run_context.get_layer_destination(names.OUTPUT).lower().endswith(".shp")
    field_names = rename_colliding_fields(
        input_fields.names(), new_names, max_length=MAX_SHAPEFILE_FIELD_LENGTH if is_shapefile else None
    )
    fields = QgsFields()
    for field, name in zip(input_fields, field_names, strict=True):
        output_field = QgsField(field)
        if name != field.name():
            run_context.progress.log(f"The input field '{field.name()}' is written as '{name}'.")
            output_field.setName(name)
            output_field.setAlias("")
        fields.append(output_field)
    fields.extend(create_fields(new_names))
    return fields


def _is_field_named_in_model(run_context: RunContext, field_name: str) -> bool:
    """Whether the algorithm runs as a step of a model whose file refers to `field_name`."""
    model_path = Path(run_context.context.expressionContext().variable("model_path") or "")
    return model_path.suffix == ".model3" and model_path.is_file() and field_name.encode() in model_path.read_bytes()


def copy_with_geometries(
    run_context: RunContext, layer: BuildingLayer, geometries: np.ndarray, progress: Progress
) -> Results:
    """Copy `layer` with one new geometry per feature. The output is multipart if the input or any geometry is."""
    is_multi = QgsWkbTypes.isMultiType(layer.source.wkbType()) or (shapely.get_num_geometries(geometries) > 1).any()
    for feature, polygon in zip(layer.features, geometries, strict=True):
        geometry = to_qgis_geometry(None if polygon.is_empty else polygon.wkb)
        if is_multi:
            geometry.convertToMultiType()
        feature.setGeometry(geometry)
    wkb_type = Qgis.WkbType.MultiPolygon if is_multi else Qgis.WkbType.Polygon
    if QgsWkbTypes.hasZ(layer.source.wkbType()):
        wkb_type = QgsWkbTypes.addZ(wkb_type)
    return {names.OUTPUT: _write_layer_features(run_context, layer, layer.source.fields(), wkb_type, progress)}


def _write_layer_features(
    run_context: RunContext, layer: BuildingLayer, fields: QgsFields, wkb_type: Qgis.WkbType, progress: Progress
) -> str:
    output = VectorOutput(run_context, names.OUTPUT, fields, wkb_type, layer.source.sourceCrs())
    # A GeoPackage uses a field named fid as its primary key, and corrupts or rejects rows if it is not a valid one.
    is_geopackage = output.target.path and output.target.path.suffix.lower() == ".gpkg"
    if is_geopackage and (index := fields.lookupField("fid")) >= 0:
        keys = {key for feature in layer.features if isinstance(key := feature.attribute(index), int) and key >= 0}
        if index > 0 or len(keys) < len(layer.features):
            fields.rename(index, "source_fid")
    return output.write(progress.track(layer.features))
