from contextlib import ExitStack
from pathlib import Path

from qgis.core import Qgis, QgsProcessingParameterFeatureSource

from ..engine.runtime.errors import ParameterError
from ..engine.runtime.schema import IMAGERY_FIELDS
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExtractFromImagery(MassingAlgorithm):
    NAME = "extractfromimagery"
    GROUP = "buildings"

    KNOWN_HEIGHTS = "KNOWN_HEIGHTS"
    KNOWN_HEIGHT_FIELD = "KNOWN_HEIGHT_FIELD"

    def displayName(self) -> str:
        return tr("Extract buildings from imagery")

    def tags(self) -> list[str]:
        return tr("footprints,heights,satellite,aerial,drone,orthophoto,detect,segmentation").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Extracts the footprint and height of each building from one satellite, aerial or drone image. The pixel "
            "size must be 2.5 m or less, and 0.5 m is optimal. An XYZ, WMS or WMTS layer requires an extent.\n"
            "Heights from a single image are estimates: height_low and height_high bound the prediction interval. A "
            "few reference heights, in the advanced parameters, calibrate the height scale of the whole scene."
        )

    def create_definitions(self) -> list[Definition]:
        source_types = [Qgis.ProcessingSourceType.VectorPoint, parameters.POLYGON_SOURCE_TYPE]
        reference_layer = QgsProcessingParameterFeatureSource(
            self.KNOWN_HEIGHTS, tr("Reference heights"), source_types, optional=True
        )
        return [
            parameters.create_raster_layer(names.INPUT, tr("Image")),
            parameters.create_extent(),
            parameters.create_pixel_size(),
            *parameters.mark_advanced(
                parameters.create_bands(names.INPUT),
                parameters.create_model_file(),
                parameters.with_help(
                    reference_layer, tr("Points or footprints. About five are sufficient, if some are tall.")
                ),
                parameters.create_height_field(
                    self.KNOWN_HEIGHT_FIELD, layer_parameter=self.KNOWN_HEIGHTS, title=tr("Reference height field (m)")
                ),
            ),
            *parameters.create_terrain_options(),
            *parameters.create_inference_options(),
            *parameters.create_extraction_options(),
            parameters.create_building_sink(),
            parameters.create_raster_output(tr("Probability and height raster")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.formats.geotiff import open_geotiff_writer
        from ..engine.imagery.height_calibration import calibrate_heights
        from .adapters.area_of_interest import read_area_of_interest
        from .adapters.extraction import ExtractionJob
        from .adapters.images import ImageInput
        from .adapters.sources import read_buildings

        progress = run_context.progress
        image = ImageInput(run_context, names.INPUT)
        if run_context.has_value(names.SCHEDULER):
            if run_context.has_value(names.RASTER):
                raise ParameterError("RASTER cannot be combined with SCHEDULER.")
            if not image.is_file:
                raise ParameterError(f"SCHEDULER requires a file-based INPUT, but layer '{image.name}' is not a file.")
        area = read_area_of_interest(run_context, image.crs)
        detector = image.create_detector(area.extent, min_building_area_m2=run_context.get_float(names.MIN_AREA))
        if run_context.has_value(self.KNOWN_HEIGHTS):
            reference = read_buildings(
                run_context,
                self.KNOWN_HEIGHTS,
                height_parameter=self.KNOWN_HEIGHT_FIELD,
                crs=detector.grid.crs,
                progress=progress.subrange(0, 0),
            )
            detector = calibrate_heights(detector, reference.buildings, progress.subrange(0, 0.05))
        with ExitStack() as stack:
            job = stack.enter_context(ExtractionJob(run_context, area))
            results: Results = {}
            if run_context.has_value(names.RASTER):
                raster_path = run_context.get_layer_destination(names.RASTER)
                write_raster = stack.enter_context(
                    open_geotiff_writer(
                        Path(raster_path), detector.grid, detector.target_window, ["probability", "height"]
                    )
                )
                detector = detector.with_raster_writer(write_raster)
                results[names.RASTER] = raster_path
            else:
                job.enable_checkpoint()
            return results | job.write_buildings(detector, IMAGERY_FIELDS, progress.subrange(0.05, 1))
