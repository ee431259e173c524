"""Measures the LiDAR extractor's accuracy against GeoJSON ground truth, with classes ignored, at several densities."""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np

from ..engine.core.building import Building, get_geometries, replace_geometries
from ..engine.core.crs import reproject_geometries
from ..engine.core.morphology import apply_closing, apply_opening
from ..engine.core.onnx_model import OnnxModel
from ..engine.formats.geojson import read_geojson
from ..engine.lidar.channels import MIN_Z_HEIGHT_CHANNEL, POINT_DISTANCE_CHANNEL, find_smooth_cells
from ..engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from ..engine.lidar.detector import LidarDetector
from ..engine.pipeline.extraction import extract_buildings
from ..engine.scoring.evaluation import score_layers

# In points per square metre. None is the tile's own density.
DENSITIES = (None, 3, 1)
OCCUPANCY_CELL_SIZE_M = 4
METRIC_NAMES = ("JACCARD", "F1", "GISCUP_SCORE", "HEIGHT_MAE", "HEIGHT_BIAS")
# The thresholds of the rule-based baseline, in the normalized units of the network's input channels.
MIN_NORMALIZED_HEIGHT = 0.25
MAX_NORMALIZED_POINT_DISTANCE = 1


class RuleBasedModel(OnnxModel):
    """The baseline for the network: smooth cells more than 2 m above the ground that no pulse penetrates."""

    def predict(self, channels: np.ndarray) -> list[np.ndarray]:
        has_nearby_points = channels[POINT_DISTANCE_CHANNEL] < MAX_NORMALIZED_POINT_DISTANCE
        is_elevated = (channels[MIN_Z_HEIGHT_CHANNEL] > MIN_NORMALIZED_HEIGHT) & has_nearby_points
        is_planar = apply_opening(apply_closing(is_elevated & find_smooth_cells(channels), 1), 2)
        building_mask = apply_closing(is_planar, 2) & apply_closing(is_elevated, 1)
        return [building_mask[np.newaxis].astype(np.float32)]


def write_thinned_copy(path: Path, density: float, directory: Path) -> Path:
    """Subsample `path` at random to `density` points per square metre of occupied area, and return the copy's path."""
    las = laspy.read(path)
    meters_per_unit = PointCloudDataset.open(path).meters_per_z_unit
    columns = np.array(las.x) * meters_per_unit // OCCUPANCY_CELL_SIZE_M
    rows = np.array(las.y) * meters_per_unit // OCCUPANCY_CELL_SIZE_M
    # One complex number per cell makes `np.unique` count distinct (column, row) pairs.
    occupied_area_m2 = OCCUPANCY_CELL_SIZE_M**2 * len(np.unique(columns + 1j * rows))
    keep_mask = np.random.default_rng(0).random(len(las)) < density * occupied_area_m2 / len(las)
    thinned_path = directory / "thinned.las"
    las[keep_mask].write(thinned_path)
    return thinned_path


def predict_buildings(path: Path, model: OnnxModel) -> tuple[list[Building], str]:
    point_cloud = PointCloudDataset.open(path, PointCloudOptions(ignore_classes=True))
    return list(extract_buildings(LidarDetector.open(point_cloud, model))), point_cloud.crs or ""


def read_ground_truth(path: Path, crs: str) -> list[Building]:
    buildings, source_crs = read_geojson(path)
    return replace_geometries(buildings, reproject_geometries(get_geometries(buildings), source_crs, crs))


def report_accuracy(tile_paths: list[Path], density: float | None, model: OnnxModel, temporary_directory: Path) -> None:
    print(f"Thinned to {density} points per m2" if density else "Full density")
    jaccard_indices = []
    for tile_path in tile_paths:
        input_path = write_thinned_copy(tile_path, density, temporary_directory) if density else tile_path
        predicted, crs = predict_buildings(input_path, model)
        line = f"  {tile_path.stem:22} {len(predicted):3} predicted"
        ground_truth_path = tile_path.with_suffix(".geojson")
        if ground_truth_path.exists():
            ground_truth = read_ground_truth(ground_truth_path, crs)
            metrics = score_layers(predicted, ground_truth, crs).metrics
            jaccard_indices.append(metrics["JACCARD"] or 0)
            line += f", {len(ground_truth):3} in ground truth  "
            line += "  ".join(f"{name} {metrics[name] or 0:.3f}" for name in METRIC_NAMES)
        print(line)
    print(f"  mean IoU {np.mean(jaccard_indices or [np.nan]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, nargs="+", help="a tile with no NAME.geojson is taken to have no buildings")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--rules", action="store_true", help="use the rule-based baseline instead of the network")
    arguments = parser.parse_args()
    model_class = RuleBasedModel if arguments.rules else OnnxModel
    model = model_class("lidar", arguments.model)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for density in DENSITIES:
            report_accuracy(arguments.tiles, density, model, Path(temporary_directory))


if __name__ == "__main__":
    main()
