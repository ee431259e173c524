"""Opens the elevation data of an algorithm that works on roofs: POINT_CLOUD, or DSM with an optional DTM."""

from ...engine.core.onnx_model import OnnxModel
from ...engine.dsm.height_source import DsmHeightSource
from ...engine.lidar.detector import LidarDetector
from ...engine.runtime.errors import ParameterError
from ...engine.runtime.progress import Progress
from ...engine.workflows.dsm_conversion import open_dsm_detector
from ...engine.workflows.roof_reconstruction import RoofSource
from ..framework import names
from ..framework.run_context import RunContext
from .elevation_rasters import open_elevation_raster
from .point_clouds import open_point_cloud
from .sources import BuildingLayer

DSM = "DSM"
DTM = "DTM"


def open_roof_source(run_context: RunContext, layer: BuildingLayer | None, progress: Progress) -> RoofSource:
    """A point cloud is read only around `layer`. Raise `ParameterError` unless there is exactly one source."""
    provided = run_context.list_provided(names.POINT_CLOUD, DSM, DTM)
    if provided not in ([names.POINT_CLOUD], [DSM], [DSM, DTM]):
        raise ParameterError(
            f"Exactly one source is required: POINT_CLOUD, or DSM with an optional DTM. "
            f"Provided: {', '.join(provided) or 'none'}."
        )
    if provided == [DSM]:
        surface = open_elevation_raster(run_context, DSM)
        return open_dsm_detector(surface, layer.get_bounds(surface.crs) if layer else None, progress)
    if run_context.has_value(DTM):
        return DsmHeightSource(open_elevation_raster(run_context, DSM), open_elevation_raster(run_context, DTM))
    point_cloud = open_point_cloud(run_context, names.POINT_CLOUD)
    bounds = layer.get_bounds(point_cloud.crs) if layer else None
    if bounds and any(file.compute_overlap_fraction(bounds) for file in point_cloud.files):
        point_cloud = point_cloud.crop(bounds)
    return LidarDetector.open(point_cloud, OnnxModel("lidar"), progress=progress)
