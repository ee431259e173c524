"""Times each algorithm through qgis_process, and its baseline in the same run. The default inputs are synthetic."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np

from ..engine.core.onnx_model import OnnxModel
from ..engine.imagery.image_directory import list_images
from ..engine.lidar.dataset import PointCloudDataset
from ..engine.lidar.detector import LidarDetector
from ..engine.pipeline.extraction import extract_buildings
from ..scripts.qgis_process import ROOT, QgisProcess
from ..training.networks.imagery_export import export_imagery_model
from ..training.synthetic.sample import SampleFiles, write_sample
from .baseline_networks import create_efficientnet_unet
from .inputs import PIXEL_SIZE_M, TILE_SIZE_PX, write_building_grid, write_large_point_cloud, write_mosaic
from .timing import ResourceUsage, measure_command, time_function

PLUGIN_LOAD_SCRIPT = """
import time, qgis.core
application = qgis.core.QgsApplication([], False)
application.processingRegistry()
start_time = time.perf_counter()
import massing
plugin = massing.classFactory(None)
plugin.initProcessing()
print(time.perf_counter() - start_time)
"""
LABEL_WIDTH = 46
DEFAULT_PARTS = ("small", "imagery", "lidar", "vector")
MOSAIC_TILES_PER_SIDE = 14
POINT_COUNT = 5_000_000
BUILDING_COUNT = 100_000
SCALE_MOSAIC_TILES_PER_SIDE = 59
SCALE_POINT_COUNT = 100_000_000


def print_row(label: str, value: object) -> None:
    print(f"{label:{LABEL_WIDTH}}{value}", flush=True)


class BenchmarkRunner:
    """Runs algorithms in a temporary QGIS profile, and subtracts QGIS's startup time."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.qgis = QgisProcess(directory / "profile")
        self.startup = measure_command(["qgis_process", "help", "massing:score"], self.qgis.environment, repeat_count=3)
        print_row("QGIS startup, subtracted below", self.startup)

    def measure_algorithm(
        self, algorithm: str, title: str, *, suffix: str = "gpkg", repeat_count: int = 1, **parameters: object
    ) -> ResourceUsage:
        output_name = "REPORT" if suffix == "html" else "OUTPUT"
        parameters[output_name] = self.directory / f"output.{suffix}"
        arguments = [f"{name}={value}" for name, value in parameters.items()]
        command = ["qgis_process", "run", f"massing:{algorithm}", "--", *arguments]
        usage = measure_command(command, self.qgis.environment, repeat_count).subtract_time(self.startup)
        print_row(f"{algorithm}, {title}", usage)
        return usage


def create_pdal_command(point_cloud_path: Path, directory: Path) -> list[object]:
    """Write the baseline PDAL pipeline, which ends at a raster of roof heights, and return the command that runs it."""
    meter = 1 / PointCloudDataset.open(point_cloud_path).meters_per_z_unit
    stages = [
        str(point_cloud_path),
        {"type": "filters.smrf", "window": 33 * meter, "slope": 0.15, "threshold": 0.5 * meter, "cell": meter},
        {"type": "filters.hag_nn"},
        {
            "type": "filters.expression",
            "expression": f"HeightAboveGround > {2 * meter} && ReturnNumber >= NumberOfReturns",
        },
        {"type": "filters.approximatecoplanar", "knn": 10},
        {"type": "filters.expression", "expression": "Coplanar == 1"},
        {
            "filename": str(directory / "roofs.tif"),
            "dimension": "HeightAboveGround",
            "output_type": "mean",
            "resolution": meter / 2,
            "radius": meter / 2,
        },
    ]
    pipeline_path = directory / "pipeline.json"
    pipeline_path.write_text(json.dumps(stages))
    return ["pdal", "pipeline", pipeline_path]


def time_baseline_network(directory: Path) -> float:
    """Return the baseline network's inference time for one tile, in seconds."""
    model_path = directory / "baseline.onnx"
    export_imagery_model(create_efficientnet_unet(), model_path)
    model = OnnxModel("imagery", model_path)
    tile = np.zeros((3, TILE_SIZE_PX, TILE_SIZE_PX), np.float32)
    return time_function(lambda: model.predict(tile), repeat_count=10)


def print_tile_time(seconds: float, baseline_seconds: float) -> None:
    print(
        f"  {1000 * seconds:.0f} ms per tile; baseline inference {1000 * baseline_seconds:.0f} ms; "
        f"time / baseline time {seconds / baseline_seconds:.2f}"
    )


def benchmark_mosaic(
    runner: BenchmarkRunner, image_paths: list[Path], tiles_per_side: int, baseline_seconds: float
) -> None:
    mosaic_path = write_mosaic(image_paths, tiles_per_side, runner.directory / "mosaic.tif")
    title = f"{TILE_SIZE_PX * tiles_per_side:,} px square"
    usage = runner.measure_algorithm("extractfromimagery", title, INPUT=mosaic_path)
    print_tile_time(usage.seconds / tiles_per_side**2, baseline_seconds)


def benchmark_tile_directory(runner: BenchmarkRunner, directory: Path, baseline_seconds: float) -> None:
    tile_count = len(list_images(directory))
    usage = runner.measure_algorithm(
        "extractfromfolder", f"{tile_count} tiles", suffix="zip", INPUT=directory, PIXEL_SIZE=PIXEL_SIZE_M
    )
    print_tile_time(usage.seconds / tile_count, baseline_seconds)


def benchmark_lidar(runner: BenchmarkRunner, path: Path) -> None:
    def extract_in_process() -> None:
        list(extract_buildings(LidarDetector.open(PointCloudDataset.open(path), OnnxModel("lidar"))))

    end_to_end_seconds = runner.measure_algorithm("extractfromlidar", path.name, repeat_count=4, INPUT=path).seconds
    in_process_seconds = time_function(extract_in_process, repeat_count=3)
    read_seconds = time_function(lambda: laspy.read(path), repeat_count=5)
    pdal_usage = measure_command(create_pdal_command(path, runner.directory))
    print_row("  in process, with no imports or output", f"{in_process_seconds:6.2f} s")
    print_row("  PDAL pipeline", pdal_usage)
    print_row("  laspy.read", f"{read_seconds:6.2f} s")
    for title, seconds in (("end to end", end_to_end_seconds), ("in process", in_process_seconds)):
        speedup = pdal_usage.seconds / seconds
        print(f"  {title}: time / read time {seconds / read_seconds:.1f}; speedup over PDAL {speedup:.1f}")
    giscup_command = [sys.executable, ROOT / "giscup.py", path, runner.directory / "output.json"]
    print_row("giscup.py", measure_command(giscup_command))


def benchmark_small_inputs(runner: BenchmarkRunner, sample: SampleFiles) -> None:
    load_command = [sys.executable, "-c", PLUGIN_LOAD_SCRIPT]
    load_seconds = min(float(subprocess.run(load_command, capture_output=True).stdout) for _ in range(3))
    print_row("plugin load", f"{1000 * load_seconds:6.0f} ms")
    measure_algorithm = partial(runner.measure_algorithm, repeat_count=2)
    measure_algorithm("extractfromimagery", "one tile", INPUT=sample.image)
    measure_algorithm("extractfromlidar", "sample scene", INPUT=sample.point_cloud)
    measure_algorithm("addheights", "sample scene", INPUT=sample.ground_truth, POINT_CLOUD=sample.point_cloud)
    measure_algorithm("score", "sample scene", suffix="html", INPUT=sample.ground_truth, TRUTH=sample.ground_truth)


def benchmark_vector_algorithms(runner: BenchmarkRunner, image_path: Path, building_count: int) -> None:
    predicted_path = runner.directory / "predicted.gpkg"
    ground_truth_path = runner.directory / "ground_truth.gpkg"
    for seed, path in enumerate((predicted_path, ground_truth_path)):
        geojson_path = write_building_grid(building_count, seed, runner.directory / "buildings.geojson")
        subprocess.run(["ogr2ogr", path, geojson_path], check=True)
    title = f"{building_count:,} buildings"
    runner.measure_algorithm("score", title, suffix="html", INPUT=predicted_path, TRUTH=ground_truth_path)
    runner.measure_algorithm("regularize", title, INPUT=predicted_path)
    runner.measure_algorithm("exportlabelme", title, suffix="json", INPUT=predicted_path, IMAGE=image_path)
    for algorithm, suffix in (("exportgeojson", "geojson"), ("exportcityjson", "json"), ("exportpinnacle", "csv")):
        runner.measure_algorithm(algorithm, title, suffix=suffix, INPUT=predicted_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cloud", type=Path, help="a LAS or LAZ file")
    parser.add_argument("--images", type=Path, help="a directory of tiles of 512 pixels, at about 0.5 m per pixel")
    parser.add_argument("--parts", nargs="+", choices=(*DEFAULT_PARTS, "scale"), default=DEFAULT_PARTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        runner = BenchmarkRunner(directory)
        sample = write_sample(directory)
        image_paths = list_images(arguments.images) if arguments.images else [sample.image]
        point_cloud_path = arguments.cloud or write_large_point_cloud(
            sample.point_cloud, POINT_COUNT, directory / "synthetic.laz"
        )
        if "small" in arguments.parts:
            benchmark_small_inputs(runner, sample)
        if "imagery" in arguments.parts:
            baseline_seconds = time_baseline_network(directory)
            benchmark_mosaic(runner, image_paths, MOSAIC_TILES_PER_SIDE, baseline_seconds)
            if arguments.images:
                benchmark_tile_directory(runner, arguments.images, baseline_seconds)
        if "lidar" in arguments.parts:
            benchmark_lidar(runner, point_cloud_path)
        if "vector" in arguments.parts:
            benchmark_vector_algorithms(runner, sample.image, BUILDING_COUNT)
        if "scale" in arguments.parts:
            benchmark_mosaic(runner, image_paths, SCALE_MOSAIC_TILES_PER_SIDE, time_baseline_network(directory))
            large_path = write_large_point_cloud(point_cloud_path, SCALE_POINT_COUNT, directory / "large.laz")
            runner.measure_algorithm("extractfromlidar", f"{SCALE_POINT_COUNT:,} points", INPUT=large_path)


if __name__ == "__main__":
    main()
