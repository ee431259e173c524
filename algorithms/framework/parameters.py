"""Factories for parameter definitions, including those that several algorithms share."""

import os
import re
from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBand,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterPointCloudLayer,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from ...engine.runtime.schema import METRIC_LABELS, MIN_BUILDING_AREA_M2, STOREY_HEIGHT_M
from ...engine.runtime.units import METERS_PER_UNIT
from . import names
from .base import Definition, tr
from .run_context import RunContext

POLYGON_SOURCE_TYPE = Qgis.ProcessingSourceType.VectorPolygon


def with_help(parameter: Any, help_text: str) -> Definition:
    parameter.setHelp(help_text)
    return parameter


def mark_advanced(*parameters: Any) -> list[Definition]:
    for parameter in parameters:
        parameter.setFlags(parameter.flags() | Qgis.ProcessingParameterFlag.Advanced)
    return list(parameters)


def create_polygon_source(name: str, title: str, *, optional: bool = False) -> Definition:
    return QgsProcessingParameterFeatureSource(name, title, [POLYGON_SOURCE_TYPE], optional=optional)


class _RasterLayerParameter(QgsProcessingParameterRasterLayer):
    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        """Accept any existing file. qgis_process would load it as a layer, and write its statistics beside it."""
        return (isinstance(value, str) and os.path.isfile(value)) or super().checkValueIsAcceptable(value, context)


def create_raster_layer(name: str, title: str, *, optional: bool = False) -> Definition:
    return _RasterLayerParameter(name, title, optional=optional)


def create_point_cloud_layer(name: str, title: str) -> Definition:
    return with_help(
        QgsProcessingParameterPointCloudLayer(name, title, optional=True),
        tr("LAS, LAZ, COPC, or a virtual point cloud."),
    )


def create_directory(name: str, title: str, *, optional: bool = False) -> Definition:
    return QgsProcessingParameterFile(name, title, Qgis.ProcessingFileParameterBehavior.Folder, optional=optional)


def create_boolean(name: str, title: str, help_text: str) -> Definition:
    return with_help(QgsProcessingParameterBoolean(name, title, defaultValue=False), help_text)


def create_number(
    name: str, title: str, *, default: float | None, minimum: float, maximum: float, help_text: str
) -> Definition:
    """The parameter is optional if `default` is None."""
    parameter = QgsProcessingParameterNumber(
        name,
        title,
        Qgis.ProcessingNumberParameterType.Double,
        defaultValue=default,
        optional=default is None,
        minValue=minimum,
        maxValue=maximum,
    )
    # A small positive minimum needs a third decimal in the spin box.
    decimal_count = 3 if 0 < minimum < 0.1 else 2
    parameter.setMetadata({"widget_wrapper": {"decimals": decimal_count}})
    return with_help(parameter, help_text)


def create_field(name: str, title: str, *, layer_parameter: str, help_text: str) -> Definition:
    return with_help(
        QgsProcessingParameterField(name, title, parentLayerParameterName=layer_parameter, optional=True), help_text
    )


def create_height_field(
    name: str = names.HEIGHT_FIELD, *, layer_parameter: str = names.INPUT, title: str = ""
) -> Definition:
    return create_field(
        name,
        title or tr("Height field (m)"),
        layer_parameter=layer_parameter,
        help_text=tr("Default: the field named height, if it exists."),
    )


def create_building_sink(title: str = "") -> Definition:
    return QgsProcessingParameterFeatureSink(names.OUTPUT, title or tr("Buildings"), POLYGON_SOURCE_TYPE)


def create_file_output(title: str, file_filter: str) -> Definition:
    return QgsProcessingParameterFileDestination(names.OUTPUT, title, file_filter)


def create_raster_output(title: str) -> Definition:
    return QgsProcessingParameterRasterDestination(names.RASTER, title, optional=True, createByDefault=False)


def create_report_output() -> Definition:
    return QgsProcessingParameterFileDestination(names.REPORT, tr("Report"), tr("HTML files (*.html)"), optional=True)


def create_metric_outputs() -> list[Definition]:
    return [QgsProcessingOutputNumber(name, tr(title)) for name, title in METRIC_LABELS.items()]


def create_extent() -> Definition:
    return with_help(
        QgsProcessingParameterExtent(names.EXTENT, tr("Extent"), optional=True),
        tr("Buildings that cross its boundary are marked as truncated."),
    )


def create_pixel_size() -> Definition:
    return create_number(
        names.PIXEL_SIZE,
        tr("Pixel size (m), for an image with no georeference"),
        default=None,
        minimum=0.001,
        maximum=1000,
        help_text=tr("Ignored for an image that has a georeference and a CRS."),
    )


def parse_band_list(value: Any) -> list[int] | None:
    """Parse text such as "6,4,2" or "6;4;2". Return None for any other value."""
    if isinstance(value, str) and re.fullmatch(r" *[0-9]+([,; ]+[0-9]+)* *", value):
        return [int(number) for number in re.findall(r"[0-9]+", value)]
    return None


class _BandListParameter(QgsProcessingParameterBand):
    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        return super().checkValueIsAcceptable(parse_band_list(value) or value, context)


def create_bands(image_parameter: str) -> Definition:
    parameter = _BandListParameter(
        names.BANDS,
        tr("Red, green and blue bands"),
        parentLayerParameterName=image_parameter,
        optional=True,
        allowMultiple=True,
    )
    return with_help(
        parameter,
        tr(
            "For example 6,4,2. Default: from the file's wavelengths, colour interpretation or band names, "
            "then from the layer's style, then the sensor's standard band order."
        ),
    )


def create_terrain_options() -> list[Definition]:
    """Create the ground elevation parameters for a raw scene that is georeferenced by RPCs."""
    return mark_advanced(
        create_number(
            names.GROUND_ELEVATION,
            tr("Ground elevation (m), for a raw scene with RPCs"),
            default=None,
            minimum=-1000,
            maximum=9000,
            help_text=tr(
                "Above the WGS 84 ellipsoid: the height above sea level plus the geoid height. "
                "Also fills voids in the DEM."
            ),
        ),
        with_help(
            create_raster_layer(names.DEM, tr("Terrain model (DEM), for a raw scene with RPCs"), optional=True),
            tr("In metres above the WGS 84 ellipsoid. More accurate than a constant elevation on sloping terrain."),
        ),
    )


def create_model_file() -> Definition:
    file_filter = tr("ONNX files (*.onnx);;All files (*.*)")
    parameter = QgsProcessingParameterFile(names.MODEL, tr("Model"), optional=True, fileFilter=file_filter)
    return with_help(parameter, tr('A model from "Train on your own city". Default: the bundled model.'))


def create_inference_options() -> list[Definition]:
    return mark_advanced(
        create_boolean(
            names.THOROUGH,
            tr("Test-time augmentation (four times slower)"),
            tr("Averages the predictions for four rotated or flipped copies of the image."),
        ),
        create_boolean(
            names.USE_GPU,
            tr("Use a GPU if available"),
            tr("Requires a build of onnxruntime with CUDA, DirectML or CoreML."),
        ),
    )


def create_vertical_unit() -> Definition:
    unit = QgsProcessingParameterEnum(
        names.UNIT, tr("Vertical unit"), [tr("From the file"), *map(tr, METERS_PER_UNIT)], defaultValue=0
    )
    mark_advanced(unit)
    return with_help(unit, tr("Overrides a missing or incorrect unit. Without a CRS, it also applies to X and Y."))


def create_point_cloud_options() -> list[Definition]:
    crs = QgsProcessingParameterCrs(names.SURVEY_CRS, tr("CRS of the point cloud"), optional=True)
    return mark_advanced(
        with_help(crs, tr("Overrides a missing or incorrect CRS in the files.")), create_vertical_unit()
    )


def get_unit_override(run_context: RunContext) -> float | None:
    """Return the metres per vertical unit that UNIT selects, or None to use the file's unit."""
    choices = (None, *METERS_PER_UNIT.values())
    return choices[run_context.get_enum_index(names.UNIT)]


def create_ignore_classes() -> Definition:
    return create_boolean(
        names.IGNORE_CLASSES,
        tr("Ignore the existing classification"),
        tr("Classifies ground and buildings from the geometry. Noise points are still excluded."),
    )


def create_storey_height() -> Definition:
    (parameter,) = mark_advanced(
        create_number(
            names.STOREY_HEIGHT,
            tr("Storey height (m)"),
            default=STOREY_HEIGHT_M,
            minimum=2,
            maximum=20,
            help_text=tr("From floor to floor. The fields storeys and floor_area are estimated with it."),
        )
    )
    return parameter


def create_extraction_options() -> list[Definition]:
    scheduler = QgsProcessingParameterString(names.SCHEDULER, tr("Dask scheduler address"), optional=True)
    return mark_advanced(
        with_help(
            create_polygon_source(names.AREA, tr("Area of interest"), optional=True),
            tr("Only buildings in these polygons are extracted. They are not clipped."),
        ),
        create_number(
            names.MIN_AREA,
            tr("Minimum building area (m²)"),
            default=MIN_BUILDING_AREA_M2,
            minimum=0,
            maximum=1e6,
            help_text=tr("Smaller buildings are discarded."),
        ),
        with_help(
            scheduler,
            tr("Processes the tiles on a cluster. Each worker needs Massing, and the input at the same path."),
        ),
        create_storey_height(),
    )
