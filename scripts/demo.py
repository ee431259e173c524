"""Extracts buildings from a synthetic town or from an input file, draws them, and writes a 3D page."""

import argparse
import sys
import tempfile
from pathlib import Path

from ..engine.formats.png import encode_png
from ..engine.runtime.errors import MassingError
from ..training.synthetic.sample import write_sample
from .drawing import concatenate_panels, count_buildings, draw_buildings
from .qgis_process import ROOT, QgisProcess

POINT_CLOUD_SUFFIXES = (".las", ".laz", ".vpc")
PAGE_MODEL = str(ROOT / "resources" / "examples" / "lidar_to_3d_page.model3")


def run_on_sample(qgis: QgisProcess, directory: Path) -> bytes:
    sample = write_sample(directory)
    panels = []
    print("The town is synthetic, so these metrics do not predict accuracy on real data (see docs/accuracy.md).")
    for input_kind, input_path, background_path in (
        ("imagery", sample.image, sample.image),
        ("lidar", sample.point_cloud, None),
    ):
        layer_path = directory / f"buildings-from-{input_kind}.gpkg"
        qgis.run_algorithm(f"extractfrom{input_kind}", INPUT=input_path, OUTPUT=layer_path)
        metrics = qgis.run_algorithm(
            "score", INPUT=layer_path, TRUTH=sample.ground_truth, REPORT=directory / f"report-{input_kind}.html"
        )
        print(
            f"{input_kind:8} F1 {metrics['F1']:.2f}, Jaccard {metrics['JACCARD']:.2f}, "
            f"height MAE {metrics['HEIGHT_MAE']:.1f} m"
        )
        panels.append(draw_buildings(layer_path, background_path, sample.image))
    qgis.run_algorithm(
        PAGE_MODEL, point_cloud=sample.point_cloud, image=sample.image, page=directory / "synthetic-town.html"
    )
    return encode_png(concatenate_panels(panels))


def run_on_file(qgis: QgisProcess, directory: Path, input_path: Path, pixel_size: float | None) -> bytes:
    layer_path = directory / f"{input_path.stem}-buildings.gpkg"
    page_path = directory / f"{input_path.stem}-3d.html"
    if input_path.suffix.lower() in POINT_CLOUD_SUFFIXES:
        qgis.run_algorithm("extractfromlidar", INPUT=input_path, OUTPUT=layer_path)
        if count_buildings(layer_path):
            qgis.run_algorithm(PAGE_MODEL, point_cloud=input_path, page=page_path)
        return encode_png(draw_buildings(layer_path))
    options = {"PIXEL_SIZE": pixel_size} if pixel_size else {}
    qgis.run_algorithm("extractfromimagery", INPUT=input_path, OUTPUT=layer_path, **options)
    # The page is in meters, so an image in pixel coordinates gets none.
    if count_buildings(layer_path) and not pixel_size:
        qgis.run_algorithm("export3d", INPUT=layer_path, IMAGE=input_path, OUTPUT=page_path)
    return encode_png(draw_buildings(layer_path, input_path, input_path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("input", type=Path, nargs="?", help="an image or a point cloud")
    parser.add_argument("--pixel-size", type=float, help="in metres")
    arguments = parser.parse_args()
    directory = arguments.output_directory.resolve()
    directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as profile_directory:
        qgis = QgisProcess(Path(profile_directory))
        try:
            if arguments.input:
                png = run_on_file(qgis, directory, arguments.input.expanduser().resolve(), arguments.pixel_size)
            else:
                png = run_on_sample(qgis, directory)
        except MassingError as error:
            sys.exit(str(error))
    (directory / "picture.png").write_bytes(png)
    print(f"The layers, picture.png and the .html pages are in {directory}.")


if __name__ == "__main__":
    main()
