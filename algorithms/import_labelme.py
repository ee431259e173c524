from qgis.core import QgsProcessingParameterFile

from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ImportLabelMe(MassingAlgorithm):
    NAME = "importlabelme"
    GROUP = "formats"

    def displayName(self) -> str:
        return tr("Import from LabelMe")

    def tags(self) -> list[str]:
        return tr("labelme,annotation,labels,json,contest,open").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Reads polygons, rectangles, circles and masks, with group_id as the height. With a georeferenced image, "
            "they are transformed to its CRS. Otherwise they overlay the image as QGIS draws it: x is the column and "
            "y is the negated row."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            QgsProcessingParameterFile(
                names.INPUT, tr("LabelMe file"), fileFilter=tr("JSON files (*.json);;All files (*.*)")
            ),
            parameters.create_raster_layer(names.IMAGE, tr("Image"), optional=True),
            *parameters.create_terrain_options(),
            parameters.create_building_sink(),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.workflows.labelme_import import import_labelme
        from .adapters.features import write_buildings
        from .adapters.images import ImageInput

        transform = None
        if run_context.has_value(names.IMAGE):
            transform = ImageInput(run_context, names.IMAGE).create_pixel_transform()
        buildings = import_labelme(run_context.get_path(names.INPUT), transform, warn=run_context.progress.warn)
        results = write_buildings(
            run_context,
            run_context.progress.track(buildings),
            field_names=("height", "area", "label"),
            crs=transform.crs if transform else None,
        )
        run_context.log_summary(f"{len(buildings):,} buildings")
        return results
