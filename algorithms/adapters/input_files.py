"""Resolves an algorithm's input parameters to the files that they consist of."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from osgeo import gdal
from qgis.core import (
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingUtils,
    QgsProperty,
    QgsProviderRegistry,
)

from ...engine.core.gdal_io import suppress_gdal_warnings
from ...engine.formats.containers import list_layer_names, normalize_layer_name
from ...engine.runtime.errors import InputError
from ...engine.runtime.file_io import read_json
from ...engine.runtime.transaction import list_dataset_files
from ..framework.run_context import RunContext
from ..framework.suffixes import LABEL_SUFFIXES, POINT_CLOUD_SUFFIXES

PATH_PARAMETER_TYPES = ("source", "raster", "pointcloud", "file", "extent", "crs")


@dataclass(frozen=True)
class _InputDataset:
    parameter_name: str
    path: Path
    # Empty for the default layer.
    layer_name: str


class InputFiles:
    """Construct it on the main thread, which owns the project's layers. Files are listed only when first needed."""

    def __init__(self, run_context: RunContext, *, directory_suffixes: tuple[str, ...]) -> None:
        self._directory_suffixes = directory_suffixes
        self._datasets: list[_InputDataset] = []
        for definition in run_context.algorithm.parameterDefinitions():
            name = definition.name()
            if definition.type() in PATH_PARAMETER_TYPES and run_context.has_value(name):
                uri_parts = _decode_value(
                    run_context.parameters[name], run_context.context, is_vector=definition.type() == "source"
                )
                if path := uri_parts.get("path"):
                    self._datasets.append(_InputDataset(name, Path(path), uri_parts.get("layerName") or ""))

    def find_parameter(self, path: Path) -> str | None:
        """Return the name of the input that the existing file `path` is part of."""
        return self._parameter_by_file.get(_get_file_identity(path))

    def find_layer_parameter(self, container_path: Path, layer_name: str) -> str | None:
        """Return the name of the input that reads, or may read, one layer of an existing container."""
        datasets = [
            dataset for dataset in self._datasets if dataset.path.exists() and dataset.path.samefile(container_path)
        ]
        for dataset in datasets:
            input_names = [dataset.layer_name] if dataset.layer_name else list_layer_names(container_path)
            if normalize_layer_name(layer_name) in map(normalize_layer_name, input_names):
                return dataset.parameter_name
        # Which layer an indirect input such as a VRT reads is unknown, so each existing one is protected.
        is_existing = normalize_layer_name(layer_name) in map(normalize_layer_name, list_layer_names(container_path))
        return self.find_parameter(container_path) if is_existing and not datasets else None

    @cached_property
    def _parameter_by_file(self) -> dict[object, str]:
        return {
            _get_file_identity(path): dataset.parameter_name
            for dataset in self._datasets
            for path in self._list_files(dataset.path, set())
            if os.path.exists(path)
        }

    def _list_files(self, path: Path, visited: set[str]) -> Iterator[Path]:
        if os.path.realpath(path) in visited:
            return
        visited.add(os.path.realpath(path))
        yield from list_dataset_files(path)
        suffix = path.suffix.lower()
        if path.is_dir() or path.name == "ept.json":
            directory = path if path.is_dir() else path.parent
            yield from (file for file in directory.rglob("*") if file.suffix.lower() in self._directory_suffixes)
        if suffix == ".vpc":
            yield from _list_virtual_point_cloud_files(path)
        elif suffix not in (*POINT_CLOUD_SUFFIXES, *LABEL_SUFFIXES, ".onnx"):
            for member in _list_gdal_files(path):
                # GDAL lists the sources of a VRT, but not those of a nested one.
                if member.suffix.lower() == ".vrt":
                    yield from self._list_files(member, visited)
                else:
                    yield member


def _get_file_identity(path: Path) -> object:
    """Return a key that links, letter case and path spelling do not change. Some network drives report inode 0."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))


def _decode_value(value: Any, context: QgsProcessingContext, *, is_vector: bool) -> dict[str, Any]:
    """Return the URI parts of a parameter value. Loading a raster or point cloud would write files beside it."""
    if isinstance(value, QgsProcessingFeatureSourceDefinition):
        value = value.source
    elif isinstance(value, QgsProcessingOutputLayerDefinition):
        value = value.sink
    if isinstance(value, QgsProperty):
        value = value.value(context.expressionContext())[0]
    if isinstance(value, str):
        allow_loading = is_vector and not os.path.exists(value.partition("|")[0])
        hint = QgsProcessingUtils.LayerHint.Vector if is_vector else QgsProcessingUtils.LayerHint.UnknownType
        value = QgsProcessingUtils.mapLayerFromString(value, context, allow_loading, hint) or value
    if isinstance(value, QgsMapLayer):
        return _decode_uri(value.source(), value.providerType())
    provider = "ogr" if is_vector else "gdal"
    return _decode_uri(os.fspath(value), provider) if isinstance(value, str | os.PathLike) else {}


def _decode_uri(uri: str, provider: str = "gdal") -> dict[str, Any]:
    if subdataset := re.fullmatch(r'\w{2,}:"(.+)":.*', uri):
        return {"path": subdataset[1]}
    return QgsProviderRegistry.instance().decodeUri(provider, uri)


def _list_gdal_files(path: Path) -> list[Path]:
    try:
        with suppress_gdal_warnings():
            dataset = gdal.OpenEx(str(path))
            return [Path(_decode_uri(uri).get("path") or uri) for uri in dataset.GetFileList() or ()]
    except RuntimeError:
        return []


def _list_virtual_point_cloud_files(path: Path) -> Iterator[Path]:
    # The reader reports a malformed file.
    with suppress(InputError, AttributeError, KeyError, TypeError):
        for item in read_json(path)["features"]:
            yield from (path.parent / asset["href"] for asset in item["assets"].values())
