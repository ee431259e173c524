import secrets
import time
from typing import TYPE_CHECKING

from qgis.core import QgsProcessingOutputNumber, QgsProcessingParameterFileDestination, QgsProcessingUtils

from ..engine.runtime.dependencies import (
    SUBPROCESS_SCOPE,
    TRAINING_PACKAGES,
    create_missing_package_error,
    find_missing_packages,
    list_package_directories,
)
from ..engine.runtime.errors import ParameterError
from .framework import names, parameters, suffixes
from .framework.base import Definition, MassingAlgorithm, Results, get_profile_directory, tr
from .framework.run_context import RunContext

if TYPE_CHECKING:
    from ..engine.core.onnx_model import OnnxModel
    from ..training.data.samples import TrainingSample


class Train(MassingAlgorithm):
    NAME = "train"
    GROUP = "setup"
    INPUT_DIRECTORY_SUFFIXES = suffixes.IMAGE_SUFFIXES + suffixes.LABEL_SUFFIXES
    KEEPS_RESULT_ON_CANCEL = True

    LABELS = "LABELS"
    MINUTES = "MINUTES"
    F1_BEFORE = "F1_BEFORE"
    F1_AFTER = "F1_AFTER"
    HEIGHT_MAE_BEFORE = "HEIGHT_MAE_BEFORE"
    HEIGHT_MAE_AFTER = "HEIGHT_MAE_AFTER"

    def displayName(self) -> str:
        return tr("Train on your own city")

    def tags(self) -> list[str]:
        return tr("fine-tune,learn,model,onnx,labels,cadastre,lidar").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Fine-tunes the imagery model on an image with footprints, an image with a point cloud, or a directory "
            "of LabelMe files. Select the result as the model when you extract buildings from imagery.\n"
            "Part of the area is held out for validation, and the result never scores worse on it than the initial "
            "model. Cancelling keeps the best model so far."
        )

    def create_definitions(self) -> list[Definition]:
        area = parameters.create_polygon_source(
            names.AREA, tr("Area in which the footprints are complete"), optional=True
        )
        return [
            parameters.create_raster_layer(names.IMAGE, tr("Image"), optional=True),
            parameters.create_polygon_source(self.LABELS, tr("Labels: footprints"), optional=True),
            parameters.create_height_field(layer_parameter=self.LABELS),
            parameters.create_point_cloud_layer(names.POINT_CLOUD, tr("Labels: point cloud (instead of footprints)")),
            parameters.create_directory(
                names.FOLDER, tr("Directory of images with LabelMe files (instead of an image)"), optional=True
            ),
            parameters.create_number(
                self.MINUTES,
                tr("Training time (minutes)"),
                default=10,
                minimum=0.1,
                maximum=10_000,
                help_text=tr("Ten minutes are sufficient for about 1 km²."),
            ),
            parameters.create_pixel_size(),
            *parameters.mark_advanced(
                parameters.with_help(area, tr("Default: the area within about 100 m of a footprint.")),
                parameters.with_help(
                    parameters.create_model_file(),
                    tr("The initial model, such as an earlier result. Default: the bundled model."),
                ),
                parameters.create_bands(names.IMAGE),
            ),
            *parameters.create_terrain_options(),
            *parameters.create_point_cloud_options(),
            parameters.with_help(
                QgsProcessingParameterFileDestination(
                    names.OUTPUT, tr("Trained model"), tr("ONNX files (*.onnx)"), optional=True
                ),
                tr("If not set or temporary, the model is saved under massing/models in the QGIS profile."),
            ),
            parameters.create_report_output(),
            QgsProcessingOutputNumber(self.F1_BEFORE, tr("F1 before training")),
            QgsProcessingOutputNumber(self.HEIGHT_MAE_BEFORE, tr("Height MAE (m) before training")),
            QgsProcessingOutputNumber(self.F1_AFTER, tr("F1 after training")),
            QgsProcessingOutputNumber(self.HEIGHT_MAE_AFTER, tr("Height MAE (m) after training")),
        ]

    def set_default_destinations(self, run_context: RunContext) -> None:
        """QGIS deletes its temporary files on exit, and a trained model must outlive it."""
        temporary_directory = QgsProcessingUtils.tempFolder(run_context.context)
        if not run_context.has_value(names.OUTPUT) or run_context.get_output_path(names.OUTPUT).is_relative_to(
            temporary_directory
        ):
            file_name = f"imagery-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.onnx"
            run_context.destinations[names.OUTPUT] = str(get_profile_directory() / "models" / file_name)

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.onnx_model import OnnxModel
        from ..training.finetune.runner import fine_tune

        provided = run_context.list_provided(names.IMAGE, self.LABELS, names.POINT_CLOUD, names.FOLDER)
        if provided not in ([names.IMAGE, self.LABELS], [names.IMAGE, names.POINT_CLOUD], [names.FOLDER]):
            raise ParameterError(
                "Exactly one source of training data is required: IMAGE with LABELS, IMAGE with POINT_CLOUD, "
                f"or FOLDER. Provided: {', '.join(provided) or 'none'}."
            )
        package_directories = list_package_directories(get_profile_directory(), SUBPROCESS_SCOPE)
        if missing_packages := find_missing_packages(TRAINING_PACKAGES, package_directories):
            raise create_missing_package_error(missing_packages[0])
        model = OnnxModel("imagery", run_context.get_optional_path(names.MODEL))
        output_path = run_context.get_output_path(names.OUTPUT)
        report_path = run_context.get_output_path(names.REPORT) if run_context.has_value(names.REPORT) else None
        samples = self._read_samples(run_context, model)
        before, after = fine_tune(
            samples,
            model,
            run_context.get_float(self.MINUTES),
            output_path,
            report_path,
            package_directories,
            run_context.progress.subrange(0.05, 1),
        )
        run_context.progress.log(f"The model is saved as {output_path}.")
        run_context.log_summary(f"On the validation set, {before.summary} before and {after.summary} after")
        results: Results = {
            names.OUTPUT: str(output_path),
            self.F1_BEFORE: before.f1,
            self.F1_AFTER: after.f1,
            self.HEIGHT_MAE_BEFORE: before.height_mae,
            self.HEIGHT_MAE_AFTER: after.height_mae,
        }
        if report_path:
            results[names.REPORT] = str(report_path)
        return results

    def _read_samples(self, run_context: RunContext, model: "OnnxModel") -> list["TrainingSample"]:
        from ..engine.core.onnx_model import OnnxModel
        from ..engine.lidar.detector import LidarDetector
        from ..training.finetune.user_data import (
            create_samples_from_image,
            extract_point_cloud_labels,
            read_samples_from_directory,
        )
        from .adapters.images import ImageInput
        from .adapters.point_clouds import open_point_cloud
        from .adapters.sources import read_buildings, read_region

        progress = run_context.progress.subrange(0, 0.05)
        if run_context.has_value(names.FOLDER):
            return read_samples_from_directory(
                run_context.get_path(names.FOLDER), run_context.get_optional_float(names.PIXEL_SIZE), progress
            )
        image = ImageInput(run_context, names.IMAGE)
        region = read_region(run_context, names.AREA, image.crs)
        if run_context.has_value(self.LABELS):
            labels = read_buildings(
                run_context,
                self.LABELS,
                height_parameter=names.HEIGHT_FIELD,
                crs=image.crs,
                progress=progress.subrange(0, 0.2),
            ).buildings
        else:
            point_cloud = open_point_cloud(run_context, names.POINT_CLOUD)
            detector = LidarDetector.open(point_cloud, OnnxModel("lidar"), progress=progress.subrange(0, 0.2))
            labels, covered_region = extract_point_cloud_labels(detector, image.crs, progress.subrange(0.2, 0.5))
            region = covered_region if region is None else covered_region.intersection(region)
        return create_samples_from_image(image.open_scene(labels, model), labels, region, progress.subrange(0.5, 1))
