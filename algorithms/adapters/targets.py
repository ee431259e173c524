"""Resolves an algorithm's output parameters, and checks them before any work."""

import re
from dataclasses import dataclass
from pathlib import Path

from osgeo import gdal
from qgis.core import (
    QgsDataSourceUri,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingParameterFileDestination,
    QgsVectorFileWriter,
)

from ...engine.formats.containers import CONTAINER_SUFFIXES, check_layer_writable, is_container, list_layer_names
from ...engine.runtime.errors import OutputError
from ...engine.runtime.transaction import OutputTransaction, translate_write_errors
from ..framework.run_context import RunContext

GEOTIFF_SUFFIXES = (".tif", ".tiff")
# Formats that users may ask a file output for, and that GDAL does not list.
OTHER_FORMAT_EXTENSIONS = {"glb", "gltf", "obj", "ply", "stl", "dae", "fbx", "ifc", "las", "laz", "vpc", "qgs", "qgz"}


@dataclass(frozen=True)
class SinkTarget:
    """Where a feature sink writes. `path` is None for a memory layer or a database server."""

    path: Path | None = None
    # Set where the user named the layer. By default it is named after the file.
    explicit_layer_name: str = ""
    is_append: bool = False

    @property
    def layer_name(self) -> str:
        return self.explicit_layer_name or (self.path.stem if self.path else "")

    @property
    def is_in_container(self) -> bool:
        return self.path is not None and self.path.suffix.lower() in CONTAINER_SUFFIXES and is_container(self.path)


def resolve_sink_target(run_context: RunContext, name: str) -> SinkTarget:
    destination: str = run_context.get_layer_destination(name)
    value = run_context.parameters.get(name)
    layer_name = ""
    is_append = False
    if value is not None and isinstance(value, QgsProcessingOutputLayerDefinition):
        layer_name = value.createOptions.get("layerName", "")
        is_append = value.useRemapping()
    if destination.startswith("ogr:"):
        uri = QgsDataSourceUri(destination.removeprefix("ogr:"))
        path = Path(uri.database() or destination.removeprefix("ogr:"))
        layer_name = uri.table()
    elif not destination or re.match(r"\w{2,}:", destination):
        return SinkTarget()
    else:
        file_name, _, options = destination.partition("|")
        path = Path(file_name)
        if match := re.search(r"layername=([^|]+)", options):
            layer_name = match[1]
    if is_append:
        return SinkTarget(path, layer_name, is_append=True)
    if path.suffix.lower()[1:] not in (*QgsVectorFileWriter.supportedFormatExtensions(), "kmz"):
        path = Path(f"{path}.{run_context.context.preferredVectorFormat()}")
    elif path.suffix.lower() in (".shp", ".tab"):
        # These drivers write lowercase suffixes.
        path = path.with_suffix(path.suffix.lower())
    return SinkTarget(path, layer_name)


def declare_targets(run_context: RunContext) -> None:
    """Add each requested output to the run's transaction, or raise if writing it would fail or destroy data."""
    for definition in run_context.algorithm.destinationParameterDefinitions():
        name = definition.name()
        if not run_context.has_value(name) and name not in run_context.destinations:
            continue
        if definition.type() == "sink":
            _declare_sink(run_context, name)
            continue
        is_raster = definition.type() == "rasterDestination"
        path = Path(run_context.get_layer_destination(name)) if is_raster else run_context.get_output_path(name)
        run_context.transaction.check_not_input(name, path)
        if not is_raster:
            _check_file_suffix(definition, path)
        elif path.suffix.lower() not in GEOTIFF_SUFFIXES:
            raise OutputError(f"{name}={path.name} must be a GeoTIFF, ending in .tif.")
        _declare_replaced_file(run_context.transaction, name, path)


def _declare_sink(run_context: RunContext, name: str) -> None:
    target = resolve_sink_target(run_context, name)
    if not target.path:
        return
    # A file geodatabase has no journal, so it is replaced as a whole by an updated copy.
    in_place = target.is_append or (target.is_in_container and target.path.is_file())
    if not (in_place and target.is_in_container):
        run_context.transaction.check_not_input(name, Path(run_context.get_layer_destination(name)))
        run_context.transaction.check_not_input(name, target.path)
    elif not target.explicit_layer_name:
        if input_name := run_context.inputs.files.find_parameter(target.path):
            raise OutputError(
                f"{target.path.name} is an input too ({input_name}): choose another path for {name}, "
                f"or name a new layer in it, as in {target.path.name}|layername=result."
            )
    elif input_name := run_context.inputs.files.find_layer_parameter(target.path, target.layer_name):
        raise OutputError(
            f"Layer '{target.layer_name}' of {target.path.name} is an input too ({input_name}), and would be lost: "
            f"choose another layer name for {name}."
        )
    if target.is_append or target.is_in_container:
        run_context.transaction.declare_target(name, target.path, in_place=in_place)
        if not target.is_append:
            check_layer_writable(target.path, target.layer_name)
        return
    _declare_replaced_file(run_context.transaction, name, target.path)
    if target.path.exists() and len(layer_names := list_layer_names(target.path)) > 1:
        raise OutputError(
            f"{target.path.name} has several layers ({', '.join(layer_names)}), which would be lost: "
            f"choose another path for {name}."
        )


def _declare_replaced_file(transaction: OutputTransaction, name: str, path: Path) -> None:
    transaction.declare_target(name, path)
    with translate_write_errors(path):
        if is_container(path):
            raise OutputError(f"{path.name} is a database, whose tables would be lost: choose another path for {name}.")


def _check_file_suffix(definition: QgsProcessingParameterFileDestination, path: Path) -> None:
    """Reject the suffix of another format. An unknown suffix, as in `town.v2`, implies no format."""
    extension = path.suffix.lower()[1:]
    expected_extensions = re.findall(r"\*\.(\w+)", definition.fileFilter())
    if extension in (*expected_extensions, "txt"):
        return
    drivers = map(gdal.GetDriver, range(gdal.GetDriverCount()))
    gdal_extensions = " ".join(driver.GetMetadataItem(gdal.DMD_EXTENSIONS) or "" for driver in drivers).split()
    if extension in OTHER_FORMAT_EXTENSIONS or extension in gdal_extensions:
        raise OutputError(
            f"{definition.name()}={path.name} has the suffix of another format: "
            f"this output is written as {' or '.join(f'.{expected}' for expected in expected_extensions)}."
        )
