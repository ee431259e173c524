"""Resolves all layer inputs of a run on the main thread, which owns the project and its layers."""

from ...engine.runtime.errors import ParameterError
from ..framework.run_context import RunContext
from .input_files import InputFiles
from .point_cloud_layers import PointCloudInput, resolve_point_cloud
from .raster_layers import RasterInput, resolve_raster


class ResolvedInputs:
    """A snapshot of every raster and point cloud parameter that has a value, for use on a worker thread."""

    def __init__(self, run_context: RunContext, *, directory_suffixes: tuple[str, ...]) -> None:
        self.files = InputFiles(run_context, directory_suffixes=directory_suffixes)
        self._rasters: dict[str, RasterInput] = {}
        self._point_clouds: dict[str, PointCloudInput] = {}
        for definition in run_context.algorithm.parameterDefinitions():
            name = definition.name()
            if not run_context.has_value(name):
                continue
            if definition.type() == "raster":
                self._rasters[name] = resolve_raster(run_context, name)
            elif definition.type() == "pointcloud":
                self._point_clouds[name] = resolve_point_cloud(run_context, name)

    def get_raster(self, name: str) -> RasterInput:
        """Raise `ParameterError` if the parameter has no value."""
        if name not in self._rasters:
            raise ParameterError(f"{name} requires a raster layer.")
        return self._rasters[name]

    def get_point_cloud(self, name: str) -> PointCloudInput:
        """Raise `ParameterError` if the parameter has no value."""
        if name not in self._point_clouds:
            raise ParameterError(f"{name} requires a point cloud layer.")
        return self._point_clouds[name]
