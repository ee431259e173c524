from qgis.core import QgsProcessingParameterField, QgsProcessingParameterNumber

from ..engine.runtime.errors import InputError
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExportPinnacle(MassingAlgorithm):
    NAME = "exportpinnacle"
    GROUP = "formats"

    ROW_ID = "ROW_ID"
    ROW_ID_FIELD = "ROW_ID_FIELD"

    def displayName(self) -> str:
        return tr("Export to Pinnacle CSV")

    def tags(self) -> list[str]:
        return tr("gis cup,pinnacle,csv,wkt,submission,save").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes a GIS Cup submission: one row per test tile, with its row_id and all its buildings as one "
            "multipolygon in EPSG:3857. For several tiles, merge their layers and select the field that contains the "
            "tile number."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Buildings")),
            QgsProcessingParameterNumber(self.ROW_ID, tr("Tile number"), defaultValue=20, minValue=0),
            QgsProcessingParameterField(
                self.ROW_ID_FIELD,
                tr("Tile number field (overrides the tile number)"),
                parentLayerParameterName=names.INPUT,
                optional=True,
            ),
            parameters.create_file_output(tr("Pinnacle file"), tr("CSV files (*.csv)")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.crs import WEB_MERCATOR
        from ..engine.formats.pinnacle import write_pinnacle
        from .adapters.sources import read_buildings

        row_id_field = run_context.get_string(self.ROW_ID_FIELD)
        output_path = run_context.get_output_path(names.OUTPUT)
        layer = read_buildings(
            run_context,
            names.INPUT,
            crs=WEB_MERCATOR,
            progress=run_context.progress,
            attribute_fields={"row_id": row_id_field} if row_id_field else None,
        )
        if not layer.crs:
            raise InputError(f"INPUT layer '{layer.name}' has no CRS, so it cannot be reprojected to EPSG:3857.")
        write_pinnacle(layer.buildings, run_context.get_int(self.ROW_ID), output_path)
        run_context.log_summary(f"{len(layer.buildings):,} buildings")
        return {names.OUTPUT: str(output_path)}
