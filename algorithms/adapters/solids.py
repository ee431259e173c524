"""Writes reconstructed buildings, and their roof faces, as 3D features."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import shapely
from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsFields,
    QgsGraduatedSymbolRenderer,
    QgsRendererRange,
    QgsVectorLayer,
)

from ...engine.roofs.building_model import BuildingModel
from ...engine.runtime.errors import OutputError
from ..framework import names
from ..framework.base import Results, tr
from ..framework.run_context import RunContext
from .features import create_feature, create_fields, extend_fields
from .sinks import VectorOutput
from .styles import apply_height_renderer, create_fill_symbol, set_style_on_load

MODEL_FIELDS = ("lod", "roof_type", "roof_rmse", "volume")
FACE_FIELDS = ("building_id", "slope", "aspect", "surface_area")
# The label and the color of each quadrant of aspect, from north clockwise.
ASPECT_CLASSES = {"north": "#74add1", "east": "#fee090", "south": "#f46d43", "west": "#c2a5cf"}
HORIZONTAL_COLOR = "#d9d9d9"


@dataclass(frozen=True, kw_only=True)
class BuildingTable:
    """The attributes of the footprints: those of the input layer, and the measured ones."""

    input_fields: QgsFields
    input_rows: list[list[Any]]
    # Numeric arrays by field name, NaN for NULL.
    columns: dict[str, np.ndarray]
    # Whether a footprint that has no model is still written, for its attributes.
    keeps_empty_rows: bool


def check_output_format(run_context: RunContext) -> None:
    """Raise `OutputError` for a Shapefile, which reorders rings and regroups them into holes."""
    if (destination := run_context.get_layer_destination(names.OUTPUT)).lower().endswith(".shp"):
        raise OutputError(f"OUTPUT={destination} is a Shapefile, which cannot store solids: use a GeoPackage.")


def write_models(
    run_context: RunContext,
    models: Iterable[BuildingModel | None],
    table: BuildingTable,
    crs: QgsCoordinateReferenceSystem,
    *,
    faces_parameter: str,
) -> Results:
    """Write one feature per model to OUTPUT, and the roof faces if they are requested."""
    fields = extend_fields(run_context, table.input_fields, ["building_id", *table.columns, *MODEL_FIELDS])
    # A GeoPackage would use this field as its primary key, and reject duplicate or non-integer values.
    if (index := fields.lookupField("fid")) >= 0:
        fields.rename(index, "source_fid")
    # The sinks are written one after the other, so the faces are spooled.
    with tempfile.TemporaryFile() as spool:
        has_faces = run_context.has_value(faces_parameter)
        features = _create_building_features(models, table, fields, spool if has_faces else None)
        output = VectorOutput(run_context, names.OUTPUT, fields, Qgis.WkbType.MultiPolygonZ, crs)
        results = {names.OUTPUT: set_style_on_load(run_context, output.write(features), _apply_solid_style)}
        if has_faces:
            output = VectorOutput(run_context, faces_parameter, create_fields(FACE_FIELDS), Qgis.WkbType.PolygonZ, crs)
            destination = output.write(_read_face_features(spool, output.fields))
            results[faces_parameter] = set_style_on_load(run_context, destination, _apply_aspect_style)
    return results


def _round_optional(value: float | None, digit_count: int) -> float | None:
    return None if value is None else round(value, digit_count)


def _create_building_features(
    models: Iterable[BuildingModel | None], table: BuildingTable, fields: QgsFields, face_spool: IO[bytes] | None
) -> Iterator[QgsFeature]:
    for index, model in enumerate(models):
        building_id = index + 1
        measured = [None if np.isnan(column[index]) else column[index].item() for column in table.columns.values()]
        values = [*table.input_rows[index], building_id, *measured]
        if model is None:
            if table.keeps_empty_rows:
                yield create_feature(fields, None, values + [None] * len(MODEL_FIELDS))
            continue
        values += [model.lod, model.roof_type, _round_optional(model.roof_rmse_m, 3), round(model.volume_m3, 1)]
        yield create_feature(fields, shapely.to_wkb(model.geometry, flavor="iso"), values)
        if face_spool is None:
            continue
        for face in model.roof_faces:
            polygon = shapely.get_geometry(model.geometry, face.part_index)
            aspect = _round_optional(face.aspect_degrees, 1)
            face_values = [building_id, round(face.slope_degrees, 1), aspect, round(face.surface_area_m2, 2)]
            record = json.dumps([shapely.to_wkb(polygon, hex=True, flavor="iso"), face_values])
            face_spool.write(f"{record}\n".encode())


def _read_face_features(spool: IO[bytes], fields: QgsFields) -> Iterator[QgsFeature]:
    spool.seek(0)
    for wkb_hex, values in map(json.loads, spool):
        yield create_feature(fields, bytes.fromhex(wkb_hex), values)


def _apply_solid_style(layer: QgsVectorLayer) -> None:
    apply_height_renderer(layer, "height", has_solids=True)


def _apply_aspect_style(layer: QgsVectorLayer) -> None:
    ranges = [
        QgsRendererRange(90 * index, 90 * (index + 1), create_fill_symbol(color), tr(label))
        for index, (label, color) in enumerate(ASPECT_CLASSES.items())
    ]
    ranges.append(QgsRendererRange(-2, -1, create_fill_symbol(HORIZONTAL_COLOR), tr("horizontal")))
    layer.setRenderer(QgsGraduatedSymbolRenderer('coalesce(("aspect" + 45) % 360, -1)', ranges))
