from qgis.core import QgsProcessingParameterCrs

from ..engine.runtime.errors import InputError
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExportGeoJson(MassingAlgorithm):
    NAME = "exportgeojson"
    GROUP = "formats"

    CRS = "CRS"

    def displayName(self) -> str:
        return tr("Export to GeoJSON")

    def tags(self) -> list[str]:
        return tr("geojson,rfc 7946,gis cup,save,web").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes buildings with all their fields. In EPSG:4326 the file follows RFC 7946. In any other CRS it has "
            "a crs member, which the GIS Cup requires for EPSG:3857."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Buildings")),
            QgsProcessingParameterCrs(self.CRS, tr("CRS"), defaultValue="EPSG:4326"),
            parameters.create_file_output(tr("GeoJSON file"), tr("GeoJSON files (*.geojson *.json)")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.formats.geojson import write_geojson
        from .adapters.conversions import to_wkt
        from .adapters.sources import read_buildings

        progress = run_context.progress
        crs = to_wkt(run_context.get_crs(self.CRS))
        output_path = run_context.get_output_path(names.OUTPUT)
        layer = read_buildings(
            run_context, names.INPUT, crs=crs, progress=progress.subrange(0, 0.4), all_attributes=True
        )
        if not (crs and layer.crs):
            raise InputError(f"INPUT layer '{layer.name}' has no CRS: assign one, or export the layer to LabelMe.")
        building_count = write_geojson(progress.subrange(0.4, 1).track(layer.buildings), crs, crs, output_path)
        run_context.log_summary(f"{building_count:,} buildings")
        return {names.OUTPUT: str(output_path)}
