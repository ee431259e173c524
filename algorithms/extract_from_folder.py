from qgis.core import QgsProcessingOutputNumber

from .framework import names, parameters, suffixes
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExtractFromFolder(MassingAlgorithm):
    NAME = "extractfromfolder"
    GROUP = "buildings"
    INPUT_DIRECTORY_SUFFIXES = suffixes.IMAGE_SUFFIXES

    FAILED_IMAGES = "FAILED_IMAGES"

    def displayName(self) -> str:
        return tr("Extract buildings from a folder of images")

    def tags(self) -> list[str]:
        return tr("labelme,contest,submission,batch,png,zip").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes a flat ZIP with one LabelMe file per image in a directory. Each file meets the height contest's "
            "validity rules. An unreadable image is logged and skipped."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_directory(names.INPUT, tr("Image directory")),
            parameters.create_pixel_size(),
            *parameters.mark_advanced(parameters.create_model_file()),
            *parameters.create_inference_options(),
            parameters.create_file_output(tr("ZIP of LabelMe files"), tr("ZIP files (*.zip)")),
            QgsProcessingOutputNumber(self.FAILED_IMAGES, tr("Number of unreadable images")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.workflows.contest_submission import write_submission
        from .adapters.images import load_imagery_model

        output_path = run_context.get_output_path(names.OUTPUT)
        building_count, read_errors = write_submission(
            run_context.get_path(names.INPUT),
            output_path,
            load_imagery_model(run_context),
            run_context.get_optional_float(names.PIXEL_SIZE),
            run_context.get_bool(names.THOROUGH),
            run_context.progress,
        )
        for error_message in read_errors:
            run_context.feedback.reportError(error_message)
        summary = f"{building_count:,} buildings"
        if read_errors:
            summary += f"; the ZIP is incomplete, with {len(read_errors):,} of the images skipped"
        run_context.log_summary(summary)
        return {names.OUTPUT: str(output_path), self.FAILED_IMAGES: len(read_errors)}
