import base64
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.runtime.errors import InputError
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

if TYPE_CHECKING:
    from ..engine.imagery.pixel_transform import PixelTransform
    from ..engine.runtime.progress import Progress
    from .adapters.images import ImageInput


class ExportLabelMe(MassingAlgorithm):
    NAME = "exportlabelme"
    GROUP = "formats"

    def displayName(self) -> str:
        return tr("Export to LabelMe")

    def tags(self) -> list[str]:
        return tr("labelme,annotation,labels,json,contest,save").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes the buildings inside an image as LabelMe polygons, in pixel coordinates. group_id is the height "
            "in whole metres. The exact height and interior rings are stored in extra keys, which LabelMe preserves "
            "but does not draw."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Buildings")),
            parameters.create_raster_layer(names.IMAGE, tr("Image")),
            parameters.create_height_field(),
            *parameters.create_terrain_options(),
            parameters.create_file_output(tr("LabelMe file"), tr("JSON files (*.json)")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.building import replace_geometries
        from ..engine.formats.labelme import create_document, create_shapes
        from ..engine.runtime.file_io import serialize_json, write_text
        from .adapters.images import ImageInput
        from .adapters.sources import read_buildings

        progress = run_context.progress
        image = ImageInput(run_context, names.IMAGE)
        transform = image.create_pixel_transform()
        output_path = run_context.get_output_path(names.OUTPUT)
        layer = read_buildings(
            run_context,
            names.INPUT,
            height_parameter=names.HEIGHT_FIELD,
            crs=transform.crs,
            progress=progress.subrange(0, 0.6),
        )
        pixel_geometries = transform.to_pixels(layer.get_geometries(transform.crs))
        shapes = create_shapes(
            replace_geometries(layer.buildings, pixel_geometries), transform.row_count, transform.column_count
        )
        if layer.buildings and not shapes:
            raise InputError(f"No building of INPUT layer '{layer.name}' lies inside IMAGE '{transform.name}'.")
        image_path = _format_image_path(Path(transform.raster.path), output_path)
        document = create_document(shapes, image_path, transform.row_count, transform.column_count)
        document["imageData"] = _encode_preview(image, transform, progress.subrange(0.6, 1))
        progress.check_canceled()
        write_text(output_path, serialize_json(document))
        run_context.log_summary(f"{len(shapes):,} shapes")
        return {names.OUTPUT: str(output_path)}


def _encode_preview(image: "ImageInput", transform: "PixelTransform", progress: "Progress") -> str | None:
    """Return a base64 PNG, which LabelMe shows instead of the linked image, or None if it can open the image."""
    from ..engine.imagery.preview import MAX_PREVIEW_PIXELS, can_labelme_open, render_preview

    if can_labelme_open(transform.raster):
        return None
    pixel_count = transform.row_count * transform.column_count
    if pixel_count > MAX_PREVIEW_PIXELS:
        progress.warn(
            f"LabelMe cannot open {transform.name}, and its {pixel_count:,} pixels exceed the limit of "
            f"{MAX_PREVIEW_PIXELS:,} for an embedded copy: split IMAGE into tiles to edit the shapes in LabelMe."
        )
        return None
    progress.log(f"LabelMe cannot open {transform.name}, so an 8-bit RGB copy is embedded in the output.")
    preview = render_preview(image.open_file(ignore_georeference=True), transform.orientation, progress)
    return base64.b64encode(preview).decode("ascii")


def _format_image_path(image_path: Path, output_path: Path) -> str:
    """Return the path relative to the output's directory, as LabelMe expects, or an absolute one on another drive."""
    image_path = image_path.resolve()
    output_path = output_path.resolve()
    if image_path.anchor != output_path.anchor:
        return image_path.as_posix()
    return Path(os.path.relpath(image_path, output_path.parent)).as_posix()
