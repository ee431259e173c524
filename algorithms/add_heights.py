from typing import TYPE_CHECKING

from ..engine.runtime.errors import ParameterError
from ..engine.runtime.schema import IMAGERY_FIELDS, LIDAR_FIELDS, STOREY_FIELDS
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

if TYPE_CHECKING:
    import numpy as np

    from ..engine.pipeline.zonal_heights import HeightSource
    from .adapters.sources import BuildingLayer


class AddHeights(MassingAlgorithm):
    NAME = "addheights"
    GROUP = "buildings"

    DSM = "DSM"
    DTM = "DTM"

    def displayName(self) -> str:
        return tr("Add heights to footprints")

    def tags(self) -> list[str]:
        return tr("cadastre,openstreetmap,dsm,dtm,lidar,extrude,3d,elevation,storeys,floor area,volume").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Copies existing footprints with their attributes, and adds heights in metres. Set exactly one source: a "
            "point cloud, a surface model with a terrain model, or an image. Heights from an image are estimates.\n"
            "The field coverage is the fraction of each footprint that has data. The height is NULL where coverage "
            "is below 0.5, or where a point cloud or DSM has no roof or no ground samples. The new value is always "
            "named height; a height field of the input is kept as height_previous.\n"
            "The fields storeys and floor_area are estimates from the storey height. The volume is that under the "
            "roof, or area times height for an image."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Footprints")),
            parameters.create_point_cloud_layer(names.POINT_CLOUD, tr("Point cloud")),
            parameters.create_raster_layer(self.DSM, tr("Surface model (DSM)"), optional=True),
            parameters.create_raster_layer(self.DTM, tr("Terrain model (DTM), required with a DSM"), optional=True),
            parameters.create_raster_layer(names.IMAGE, tr("Image"), optional=True),
            *parameters.mark_advanced(parameters.create_ignore_classes()),
            *parameters.create_point_cloud_options(),
            *parameters.mark_advanced(
                parameters.create_pixel_size(), parameters.create_bands(names.IMAGE), parameters.create_model_file()
            ),
            *parameters.create_terrain_options(),
            *parameters.create_inference_options(),
            parameters.create_storey_height(),
            parameters.create_building_sink(tr("Footprints with heights")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.dsm.height_source import DsmHeightSource
        from ..engine.pipeline.zonal_heights import measure_footprints
        from .adapters.features import copy_with_columns
        from .adapters.sources import read_buildings

        provided = run_context.list_provided(names.POINT_CLOUD, self.DSM, self.DTM, names.IMAGE)
        if provided not in ([names.POINT_CLOUD], [self.DSM, self.DTM], [names.IMAGE]):
            raise ParameterError(
                "Exactly one source of heights is required: POINT_CLOUD, DSM with DTM, or IMAGE. "
                f"Provided: {', '.join(provided) or 'none'}."
            )
        progress = run_context.progress
        footprints = read_buildings(run_context, names.INPUT, progress=progress.subrange(0, 0.1), keep_features=True)
        source: HeightSource
        if run_context.has_value(names.IMAGE):
            source = self._open_image_source(run_context, footprints)
        elif run_context.has_value(self.DSM):
            source = self._open_dsm_source(run_context)
        else:
            source = self._open_point_cloud_source(run_context, footprints)
        measurements = measure_footprints(
            source,
            footprints.get_geometries(source.grid.crs),
            progress.subrange(0.45, 0.9),
            storey_height_m=run_context.get_float(names.STOREY_HEIGHT),
        )
        if isinstance(source, DsmHeightSource):
            source.check_surface_above_terrain()
        source_fields = IMAGERY_FIELDS if run_context.has_value(names.IMAGE) else LIDAR_FIELDS
        columns = {name: measurements[name] for name in ("height", *source_fields, "coverage", *STOREY_FIELDS)}
        results = copy_with_columns(run_context, footprints, columns, progress.subrange(0.9, 1))
        _log_heights(run_context, columns["height"], columns["coverage"])
        return results

    def _open_image_source(self, run_context: RunContext, footprints: "BuildingLayer") -> "HeightSource":
        from .adapters.images import ImageInput

        image = ImageInput(run_context, names.IMAGE)
        extent = None if image.is_file else footprints.get_bounds(image.crs)
        return image.create_detector(extent)

    def _open_dsm_source(self, run_context: RunContext) -> "HeightSource":
        from ..engine.dsm.height_source import DsmHeightSource
        from .adapters.elevation_rasters import open_elevation_raster

        surface = open_elevation_raster(run_context, self.DSM)
        terrain = open_elevation_raster(run_context, self.DTM)
        return DsmHeightSource(surface, terrain)

    def _open_point_cloud_source(self, run_context: RunContext, footprints: "BuildingLayer") -> "HeightSource":
        from ..engine.core.onnx_model import OnnxModel
        from ..engine.lidar.detector import LidarDetector
        from .adapters.point_clouds import open_point_cloud

        point_cloud = open_point_cloud(run_context, names.POINT_CLOUD)
        bounds = footprints.get_bounds(point_cloud.crs)
        if bounds and any(file.compute_overlap_fraction(bounds) for file in point_cloud.files):
            point_cloud = point_cloud.crop(bounds)
        return LidarDetector.open(point_cloud, OnnxModel("lidar"), progress=run_context.progress.subrange(0.1, 0.45))


def _log_heights(run_context: RunContext, heights: "np.ndarray", coverage: "np.ndarray") -> None:
    import numpy as np

    from ..engine.pipeline.zonal_heights import MIN_COVERAGE

    valid_heights = heights[np.isfinite(heights)]
    null_count = len(heights) - len(valid_heights)
    if null_count:
        uncovered_count = np.sum(~(coverage >= MIN_COVERAGE))
        run_context.progress.warn(
            f"height is NULL for {null_count:,} of {len(heights):,} footprints: {uncovered_count:,} have a "
            f"coverage below {MIN_COVERAGE}, and {null_count - uncovered_count:,} lack roof or ground samples."
        )
    summary = f"Heights for {len(valid_heights):,} of {len(heights):,} footprints"
    if len(valid_heights):
        summary += f", median {np.median(valid_heights):.1f} m"
    run_context.log_summary(summary)
