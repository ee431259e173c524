"""Opens a point cloud input for the engine, with the SURVEY_CRS, UNIT and IGNORE_CLASSES parameters."""

from ...engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from ..framework import names
from ..framework.parameters import get_unit_override
from ..framework.run_context import RunContext
from .conversions import to_wkt
from .point_cloud_layers import PointCloudInput
from .point_filters import parse_point_filter


def open_point_cloud(run_context: RunContext, name: str) -> PointCloudDataset:
    """Open the point cloud parameter `name`, with its layer's assigned CRS and filter."""
    return _open_dataset(run_context, run_context.inputs.get_point_cloud(name))


def open_point_cloud_directory(run_context: RunContext, name: str) -> PointCloudDataset:
    """Open the tiles in the directory parameter `name` as one point cloud."""
    directory = run_context.get_path(name)
    return _open_dataset(run_context, PointCloudInput(directory.name, directory))


def _open_dataset(run_context: RunContext, source: PointCloudInput) -> PointCloudDataset:
    point_filter = None
    if source.subset_string:
        point_filter = parse_point_filter(source.subset_string, source.name)
        run_context.progress.log(f"Applying the filter of layer {source.name}: {source.subset_string}")
    options = PointCloudOptions(
        crs=to_wkt(run_context.get_crs(names.SURVEY_CRS)) or source.layer_crs,
        unit=get_unit_override(run_context),
        # Not every algorithm defines this parameter.
        ignore_classes=run_context.has_value(names.IGNORE_CLASSES) and run_context.get_bool(names.IGNORE_CLASSES),
        point_filter=point_filter,
    )
    return PointCloudDataset.open(source.path, options)
