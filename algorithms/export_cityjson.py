from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class ExportCityJson(MassingAlgorithm):
    NAME = "exportcityjson"
    GROUP = "formats"

    def displayName(self) -> str:
        return tr("Export to CityJSON")

    def tags(self) -> list[str]:
        return tr("cityjson,citygml,3d,lod1,lod2,solid,city model,save").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes each building as a closed solid with ground, wall and roof surfaces. A footprint is extruded to "
            "LoD1 from the ground_z field, or from zero without one. A 3D building keeps its shape, as LoD2.2 or as "
            "its lod field states. Adjacent buildings with the same block_id are the parts of one building.\n"
            "A layer whose CRS is not in true metres is reprojected to its UTM zone. A footprint with no height is "
            "written with attributes only."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Buildings")),
            parameters.create_height_field(),
            parameters.create_file_output(tr("CityJSON file"), tr("CityJSON files (*.json)")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.formats.cityjson import write_cityjson
        from .adapters.sources import read_buildings

        progress = run_context.progress
        output_path = run_context.get_output_path(names.OUTPUT)
        layer = read_buildings(
            run_context,
            names.INPUT,
            height_parameter=names.HEIGHT_FIELD,
            progress=progress.subrange(0, 0.3),
            all_attributes=True,
            keep_solids=True,
        )
        solid_count = write_cityjson(layer.buildings, layer.crs, output_path, progress.subrange(0.3, 1))
        run_context.log_summary(f"Solids for {solid_count:,} of {len(layer.buildings):,} buildings")
        return {names.OUTPUT: str(output_path)}
