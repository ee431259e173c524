"""The command lines of giscup.py and scorer.py. They do not import QGIS."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .runtime.dependencies import translate_import_error
from .runtime.errors import InputError, MassingError
from .runtime.units import METERS_PER_UNIT


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Exit with status 1 and a message in place of a traceback. Imports go in the block, since they can fail too."""
    try:
        yield
    except ImportError as error:
        sys.exit(str(translate_import_error(error, error.name or "")))
    except MassingError as error:
        sys.exit(str(error))


def run_giscup() -> None:
    parser = argparse.ArgumentParser(
        description="Extracts the buildings from a LAZ file, and writes them as GeoJSON in EPSG:3857."
    )
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--crs", help="such as EPSG:2246, for a file that states none")
    parser.add_argument(
        "--unit", choices=METERS_PER_UNIT, help="of the heights, for a file in degrees that states none"
    )
    arguments = parser.parse_args()
    with _exit_on_error():
        from .core.crs import WEB_MERCATOR
        from .core.onnx_model import OnnxModel
        from .formats.geojson import write_geojson
        from .lidar.dataset import PointCloudDataset, PointCloudOptions
        from .lidar.detector import LidarDetector
        from .pipeline.extraction import extract_buildings
        from .runtime.file_io import check_distinct_paths

        check_distinct_paths(arguments.output, arguments.input)
        point_cloud = PointCloudDataset.open(
            arguments.input, PointCloudOptions(crs=arguments.crs, unit=METERS_PER_UNIT.get(arguments.unit))
        )
        if not point_cloud.crs:
            raise InputError(f"{point_cloud.name} has no CRS, so give one with --crs.")
        detector = LidarDetector.open(point_cloud, OnnxModel("lidar"))
        write_geojson(extract_buildings(detector), point_cloud.crs, WEB_MERCATOR, arguments.output)


def run_scorer() -> None:
    parser = argparse.ArgumentParser(description="Prints the height contest's score.")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a directory or ZIP of predicted LabelMe files"
    )
    parser.add_argument(
        "-g", "--ground-truth", type=Path, required=True, help="a directory or ZIP of ground truth LabelMe files"
    )
    arguments = parser.parse_args()
    with _exit_on_error():
        from .scoring.directories import score_directories

        evaluation = score_directories(arguments.output, arguments.ground_truth, contest_rules=True)
        for file_error in evaluation.file_errors:
            print(file_error, file=sys.stderr)
        if evaluation.metrics["CONTEST_SCORE"] is None:
            precision, recall = (evaluation.metrics[name] for name in ("AREA_PRECISION", "AREA_RECALL"))
            raise InputError(
                f"There is no score without heights; area precision is {precision:.2f} and area recall {recall:.2f}."
            )
        print(evaluation.metrics["CONTEST_SCORE"])
