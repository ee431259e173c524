"""Counts false positives in crops that contain no labeled building. Each crop is processed as a separate image."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import shapely
from osgeo import gdal

from ..engine.core.building import get_geometries
from ..engine.core.grid import Window
from ..engine.core.onnx_model import OnnxModel
from ..engine.formats.labelme import read_shapes
from ..engine.imagery.detector import ImageryDetector, ImageryOptions
from ..engine.imagery.image_directory import list_images
from ..engine.imagery.raster import RasterFile
from ..engine.pipeline.extraction import extract_buildings
from ..engine.runtime.file_io import read_json

CROP_SIZE_PX = 192
# A tower's roof may be displaced this far from its footprint.
BUILDING_MARGIN_PX = 48


def find_empty_windows(image_path: Path) -> Iterator[Window]:
    raster = RasterFile(str(image_path))
    label_path = image_path.with_suffix(".json")
    tree = shapely.STRtree(get_geometries(read_shapes(read_json(label_path), label_path.name)))
    for window in raster.grid.window.split_into_tiles(CROP_SIZE_PX):
        if window.size != CROP_SIZE_PX**2 or len(tree.query(window.buffer(BUILDING_MARGIN_PX).polygon)):
            continue
        _, valid_mask = raster.read(raster.grid, window)
        if valid_mask.all():
            yield window


def report_false_positives(directory: Path, model: OnnxModel, crop_path: Path) -> None:
    land_area_m2 = 0.0
    building_areas_m2 = []
    for image_path in list_images(directory):
        pixel_size = read_json(image_path.with_suffix(".json"))["pixel_size"]
        for window in find_empty_windows(image_path):
            gdal.Translate(
                str(crop_path), str(image_path), srcWin=(window.left, window.top, CROP_SIZE_PX, CROP_SIZE_PX)
            )
            detector = ImageryDetector.open(RasterFile(str(crop_path)), model, ImageryOptions(pixel_size=pixel_size))
            building_areas_m2 += [building.attributes["area"] for building in extract_buildings(detector)]
            land_area_m2 += (CROP_SIZE_PX * pixel_size) ** 2
    print(
        f"{directory.name:18} {len(building_areas_m2)} false positives in {land_area_m2 / 1e6:.2f} km2, "
        f"{sum(building_areas_m2) / max(land_area_m2, 1):.2%} of the area"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    arguments = parser.parse_args()
    model = OnnxModel("imagery")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for directory in arguments.directories:
            report_false_positives(directory, model, Path(temporary_directory, "crop.tif"))


if __name__ == "__main__":
    main()
