"""Writes a feature sink as part of the run's output transaction."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsDataSourceUri,
    QgsFeature,
    QgsFeatureSink,
    QgsFields,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingUtils,
)
from qgis.PyQt import sip

from ...engine.core.gdal_io import suppress_gdal_warnings
from ...engine.formats.containers import CONTAINER_SUFFIXES, list_layer_names, merge_geodatabase, replace_layer
from ...engine.runtime.errors import OutputError
from ...engine.runtime.transaction import StagedOutput, list_dataset_files
from ..framework.run_context import RunContext
from .styles import move_layer_to_load
from .targets import resolve_sink_target
from .transforms import transform_features

BATCH_SIZE = 1000
GEOJSON_SUFFIXES = (".geojson", ".json")
# GDAL can write these formats, but not read them.
WRITE_ONLY_SUFFIXES = (".sql",)
# These formats omit features that have no geometry.
GEOMETRY_ONLY_SUFFIXES = (".fgb", ".dxf", ".dgn")


class _FeatureCounts(NamedTuple):
    total: int
    with_geometry: int


class VectorOutput:
    """The feature sink parameter `name`. Nothing replaces existing data until the transaction commits."""

    def __init__(
        self,
        run_context: RunContext,
        name: str,
        fields: QgsFields,
        wkb_type: Qgis.WkbType,
        crs: QgsCoordinateReferenceSystem,
    ) -> None:
        self.run_context = run_context
        self.name = name
        self.fields = fields
        self.wkb_type = wkb_type
        self.crs = crs
        value: Any = run_context.parameters.get(name)
        self.options = value.createOptions if isinstance(value, QgsProcessingOutputLayerDefinition) else {}
        self.destination: str = run_context.get_layer_destination(name)
        self.target = resolve_sink_target(run_context, name)

    def write(self, features: Iterable[QgsFeature], *, is_incomplete: Callable[[], bool] = lambda: False) -> str:
        """Stage the features, and return the layer source that they will have after the commit.

        If `is_incomplete` is true once `features` is exhausted, they go to a file that does not exist yet.
        """
        if self.target.path and not self.target.is_append:
            source = self._stage_file(features, self.target.path, is_incomplete)
        else:
            features = list(features)
            if is_incomplete():
                path = Path(QgsProcessingUtils.generateTempFilename("incomplete.gpkg"))
                return self._stage_file(features, path, is_incomplete)
            if not self.destination.startswith("memory:"):
                self.run_context.transaction.defer_write(partial(self._write_to_provider, features))
                return self.destination
            return self._write_to_provider(features)
        move_layer_to_load(self.run_context, self.destination, source)
        return source

    def _write_to_provider(self, features: Iterable[QgsFeature]) -> str:
        """Write a memory layer or a database table, or append to a layer."""
        sink, source = self.run_context.create_sink(self.name, self.fields, self.wkb_type, self.crs)
        _add_features(sink, features, self.name)
        move_layer_to_load(self.run_context, self.destination, source)
        self.run_context.deferred_results[self.name] = source
        return source

    def _stage_file(self, features: Iterable[QgsFeature], path: Path, is_incomplete: Callable[[], bool]) -> str:
        with self.run_context.transaction.stage(path) as output:
            counts = self._write_file(features, output.temporary_path)
            _verify_file(output, counts)
            if is_incomplete():
                output.target = _find_unused_path(path)
                return str(output.target)
            if path.suffix.lower() not in CONTAINER_SUFFIXES:
                return str(path)
            # The driver may have sanitized the layer name.
            (layer_name,) = list_layer_names(output.temporary_path)
            has_other_layers = False
            if self.target.is_in_container:
                has_other_layers = list_layer_names(path) != [layer_name]
                if path.is_dir():
                    merge_geodatabase(output.temporary_path, path, layer_name)
                    _verify_file(output, counts, layer_name)
                else:
                    output.merge = partial(replace_layer, output.temporary_path, path, layer_name)
        return f"{path}|layername={layer_name}" if has_other_layers or self.target.explicit_layer_name else str(path)

    def _write_file(self, features: Iterable[QgsFeature], path: Path) -> _FeatureCounts:
        crs = self.crs
        context = self.run_context.context
        options = dict(self.options)
        is_geojson = path.suffix.lower() in GEOJSON_SUFFIXES
        if is_geojson and crs.isValid() and not crs.authid().startswith(("EPSG:", "OGC:")):
            # GeoJSON can name no other CRS, and the coordinates would be read back as degrees.
            crs = QgsCoordinateReferenceSystem("EPSG:4326")
            features = transform_features(features, self.crs, crs, context.transformContext())
        # QGIS appends .geojson to .json.
        written_path = path.with_suffix(".geojson") if is_geojson else path
        destination = str(written_path)
        if self.target.explicit_layer_name and path.suffix.lower() in CONTAINER_SUFFIXES:
            uri = QgsDataSourceUri()
            uri.setDatabase(str(path))
            uri.setDataSource("", self.target.explicit_layer_name, "geom")
            destination = f"ogr:{uri.uri()}"
        try:
            sink, _ = QgsProcessingUtils.createFeatureSink(
                destination, context, self.fields, self.wkb_type, crs, options
            )
        except QgsProcessingException as error:
            raise OutputError(f"{path.name} cannot be written: {str(error).rpartition(': ')[2]}") from error
        try:
            counts = _add_features(sink, features, path.name)
        finally:
            # Closes the file, though a traceback may still hold the sink.
            sip.delete(sink)
        written_path.rename(path)
        return counts


def _add_features(sink: QgsFeatureSink, features: Iterable[QgsFeature], output_name: str) -> _FeatureCounts:
    remaining = iter(features)
    total_count = 0
    geometry_count = 0
    is_written = True
    while is_written and (batch := list(islice(remaining, BATCH_SIZE))):
        is_written = sink.addFeatures(batch, QgsFeatureSink.Flag.FastInsert)
        total_count += len(batch)
        geometry_count += sum(feature.hasGeometry() for feature in batch)
    if not (is_written and sink.flushBuffer()):
        raise OutputError(f"{output_name} cannot be written: {sink.lastError() or 'the disk may be full'}.")
    return _FeatureCounts(total_count, geometry_count)


def _verify_file(output: StagedOutput, counts: _FeatureCounts, layer_name: str | None = None) -> None:
    """Read every feature back, because QGIS reports no error that occurs while it closes a file."""
    output.check_not_truncated()
    path = output.temporary_path
    expected_count = counts.with_geometry if path.suffix.lower() in GEOMETRY_ONLY_SUFFIXES else counts.total
    if not expected_count or path.suffix.lower() in WRITE_ONLY_SUFFIXES:
        return
    if (actual_count := _count_readable_features(path, layer_name)) < expected_count:
        raise OutputError(
            f"{path.name} cannot be written: only {actual_count:,} of {expected_count:,} features can be read back. "
            "The disk may be full."
        )


def _count_readable_features(path: Path, layer_name: str | None) -> int:
    try:
        with suppress_gdal_warnings():
            dataset = gdal.OpenEx(str(path), gdal.OF_VECTOR)
            layers = map(dataset.GetLayer, range(dataset.GetLayerCount()))
            return sum(1 for layer in layers if layer_name in (None, layer.GetName()) for _ in layer)
    except RuntimeError:
        return 0


def _find_unused_path(path: Path) -> Path:
    """Return the first of `name`, `name.incomplete`, `name.incomplete-2`, ... of which no file exists."""
    candidate = path
    attempt_count = 0
    while any(map(Path.exists, list_dataset_files(candidate))):
        attempt_count += 1
        number_suffix = f"-{attempt_count}" if attempt_count > 1 else ""
        candidate = path.with_stem(f"{path.stem}.incomplete{number_suffix}")
    return candidate
