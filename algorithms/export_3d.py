from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class Export3d(MassingAlgorithm):
    NAME = "export3d"
    GROUP = "formats"

    DTM = "DTM"

    def displayName(self) -> str:
        return tr("Export to 3D (web page, glTF, OBJ)")

    def tags(self) -> list[str]:
        return tr("3d,html,browser,viewer,gltf,glb,obj,mesh,blender,city model,save").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes the buildings as one 3D file, in the format of its suffix. An .html file opens in a browser with "
            "no network, and shows a building's attributes on a click. A .glb or .obj file has one closed mesh per "
            "building, in metres from a local origin that the file states.\n"
            "Footprints are extruded by their height, from the ground_z field or the terrain model. Solids, such as "
            "those of Reconstruct roofs, keep their shape. The image is draped on the terrain."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Buildings")),
            parameters.create_height_field(),
            parameters.create_raster_layer(names.IMAGE, tr("Image to drape on the terrain"), optional=True),
            parameters.create_raster_layer(self.DTM, tr("Terrain model (DTM)"), optional=True),
            *parameters.mark_advanced(parameters.create_bands(names.IMAGE)),
            parameters.create_vertical_unit(),
            parameters.create_file_output(
                tr("3D file"), tr("HTML files (*.html);;Binary glTF files (*.glb);;Wavefront OBJ files (*.obj)")
            ),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.workflows.export_3d import SceneOptions, check_output_format, export_scene
        from ..engine.workflows.scene_terrain import ImageSource
        from .adapters.elevation_rasters import open_elevation_raster
        from .adapters.images import ImageInput
        from .adapters.sources import read_buildings

        progress = run_context.progress
        output_path = run_context.get_output_path(names.OUTPUT)
        check_output_format(output_path, has_image=run_context.has_value(names.IMAGE))
        image = ImageInput(run_context, names.IMAGE) if run_context.has_value(names.IMAGE) else None
        dtm = open_elevation_raster(run_context, self.DTM) if run_context.has_value(self.DTM) else None
        layer = read_buildings(
            run_context,
            names.INPUT,
            height_parameter=names.HEIGHT_FIELD,
            progress=progress.subrange(0, 0.3),
            all_attributes=True,
            keep_solids=True,
        )
        unit = parameters.get_unit_override(run_context)
        if not layer.crs and not unit:
            progress.warn(f"{layer.name} has no CRS, so its coordinates are taken as metres. Set UNIT to override.")
        options = SceneOptions(
            title=output_path.stem if output_path.stem != names.OUTPUT else layer.name,
            dtm=dtm,
            image=ImageSource(image.crs, image.open_raster) if image else None,
            unit=unit,
        )
        scene = export_scene(layer.buildings, layer.crs, output_path, options, progress.subrange(0.3, 1))
        progress.log(f"The local origin is {scene.origin} in {scene.crs or 'metres'}.")
        run_context.log_summary(f"{len(scene.names):,} buildings with {len(scene.meshes.triangles):,} triangles")
        return {names.OUTPUT: str(output_path)}
