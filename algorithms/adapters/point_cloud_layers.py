"""Resolves a point cloud parameter to its file and to the settings of its layer."""

import os
from dataclasses import dataclass
from pathlib import Path

from qgis.core import QgsPointCloudLayer

from ...engine.runtime.errors import InputError, ParameterError
from ..framework.run_context import RunContext
from .conversions import get_assigned_crs


@dataclass(frozen=True)
class PointCloudInput:
    """A snapshot of a point cloud layer or file. `layer_crs` is set only if it overrides the file's CRS."""

    name: str
    path: Path
    layer_crs: str | None = None
    subset_string: str = ""


def resolve_point_cloud(run_context: RunContext, name: str) -> PointCloudInput:
    """Call on the main thread. Raise `InputError` if the value is not a local file or directory."""
    if path := run_context.get_existing_file(name):
        layer = _find_project_layer(run_context, name, path) if path.is_file() else None
        if layer is None:
            return PointCloudInput(path.name, path)
    else:
        layer = run_context.get_point_cloud_layer(name)
        if layer is None or not Path(layer.source()).exists():
            value = run_context.get_string(name) if layer is None else layer.name()
            raise InputError(f"{name} '{value}' is not a local point cloud file.")
        path = Path(layer.source())
    return PointCloudInput(layer.name(), path, layer_crs=get_assigned_crs(layer), subset_string=layer.subsetString())


def _find_project_layer(run_context: RunContext, name: str, path: Path) -> QgsPointCloudLayer | None:
    """Return the project's layer of the file `path`, however either path is spelled: it may have a CRS or a filter."""
    project = run_context.context.project()
    layers = [
        layer
        for layer in (project.mapLayers().values() if project else ())
        if isinstance(layer, QgsPointCloudLayer) and os.path.isfile(layer.source()) and path.samefile(layer.source())
    ]
    if len({(get_assigned_crs(layer), layer.subsetString()) for layer in layers}) > 1:
        raise ParameterError(
            f"{name} is the path of {path.name}, whose layers ({', '.join(layer.name() for layer in layers)}) differ "
            "in CRS or filter: select one of the layers."
        )
    return layers[0] if layers else None
