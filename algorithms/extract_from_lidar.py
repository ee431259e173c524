from pathlib import Path

from ..engine.runtime.errors import ParameterError
from ..engine.runtime.schema import LIDAR_FIELDS
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExtractFromLidar(MassingAlgorithm):
    NAME = "extractfromlidar"
    GROUP = "buildings"

    SPLIT_AT_STEPS = "SPLIT_AT_STEPS"

    def displayName(self) -> str:
        return tr("Extract buildings from LiDAR")

    def tags(self) -> list[str]:
        return tr("footprints,heights,point cloud,las,laz,copc,laser,roofs,lod1").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Extracts the roof outline and height of each building from a point cloud, or from a directory of tiles "
            "that is read as one point cloud. Existing ground and building classes are used where they agree with "
            "the geometry; elsewhere the points are classified. The log lists the classes used. One point per square "
            "metre is sufficient.\n"
            "Heights are in metres, regardless of the input's unit. Adjacent roofs form one building unless "
            "splitting at roof steps is enabled."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_point_cloud_layer(names.INPUT, tr("Point cloud")),
            parameters.create_directory(names.FOLDER, tr("Tile directory (instead of a point cloud)"), optional=True),
            parameters.create_extent(),
            parameters.create_boolean(
                self.SPLIT_AT_STEPS,
                tr("Split at roof steps of one storey or more"),
                tr("A tower on a podium gets two heights (LoD1.3)."),
            ),
            *parameters.mark_advanced(parameters.create_ignore_classes()),
            *parameters.create_point_cloud_options(),
            *parameters.create_extraction_options(),
            parameters.create_building_sink(),
            parameters.create_raster_output(tr("Building height raster")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.building import Building
        from ..engine.core.onnx_model import OnnxModel
        from ..engine.formats.geotiff import write_height_raster
        from ..engine.lidar.detector import LidarDetector, LidarOptions
        from .adapters.area_of_interest import read_area_of_interest
        from .adapters.extraction import ExtractionJob
        from .adapters.point_clouds import open_point_cloud, open_point_cloud_directory

        provided = run_context.list_provided(names.INPUT, names.FOLDER)
        if len(provided) != 1:
            raise ParameterError(
                f"Exactly one of INPUT and FOLDER is required. Provided: {', '.join(provided) or 'none'}."
            )
        if run_context.has_value(names.FOLDER):
            point_cloud = open_point_cloud_directory(run_context, names.FOLDER)
        else:
            point_cloud = open_point_cloud(run_context, names.INPUT)
        progress = run_context.progress
        area = read_area_of_interest(run_context, point_cloud.crs)
        model = OnnxModel("lidar")
        if area.extent:
            point_cloud = point_cloud.crop(area.extent)
        options = LidarOptions(
            split_at_steps=run_context.get_bool(self.SPLIT_AT_STEPS),
            min_building_area_m2=run_context.get_float(names.MIN_AREA),
        )
        with ExtractionJob(run_context, area) as job:
            detector = LidarDetector.open(
                point_cloud, model, options, progress=progress.subrange(0, 0.45), distributed_map=job.distributed_map
            )
            job.enable_checkpoint()
            if not run_context.has_value(names.RASTER):
                return job.write_buildings(
                    detector, LIDAR_FIELDS, progress.subrange(0.45, 1), output_crs=point_cloud.compound_crs
                )
            buildings: list[Building] = []
            results = job.write_buildings(
                detector,
                LIDAR_FIELDS,
                progress.subrange(0.45, 0.9),
                on_building=buildings.append,
                output_crs=point_cloud.compound_crs,
            )
            raster_path = run_context.get_layer_destination(names.RASTER)
            write_height_raster(
                buildings,
                detector.grid,
                detector.target_window,
                detector.list_tiles(),
                Path(raster_path),
                progress.subrange(0.9, 1),
            )
            return results | {names.RASTER: raster_path}
