"""Measures the imagery extractor's accuracy on directories of images with LabelMe ground truth."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from osgeo import gdal

from ..engine.core.building import Building, get_geometries, replace_geometries
from ..engine.core.grid import Window
from ..engine.core.grouping import compute_group_quantiles
from ..engine.core.onnx_model import OnnxModel
from ..engine.core.rasterization import polygonize_labels, rasterize_polygons
from ..engine.formats.labelme import read_shapes
from ..engine.imagery.detector import ImageryDetector, ImageryOptions
from ..engine.imagery.height_calibration import estimate_height_scale
from ..engine.imagery.image_directory import list_images
from ..engine.imagery.raster import RasterFile
from ..engine.pipeline.extraction import extract_buildings
from ..engine.runtime.file_io import read_json
from ..engine.scoring.comparison import Comparison, compare_buildings
from ..engine.scoring.look_angles import LOOK_ANGLE_BINS, parse_look_angle_bin
from ..engine.scoring.metrics import CONTEST_OVERLAP_FRACTION, compute_metrics

DEFAULT_PIXEL_SIZE_M = 0.5
# A scene with this sidecar has a height raster in metres, and no ground-truth footprints.
NDSM_SUFFIX = ".ndsm.png"
NDSM_HEIGHT_QUANTILE = 0.7
CALIBRATION_BUILDING_COUNT = 5
CALIBRATION_TRIAL_COUNT = 50
MIN_CALIBRATION_SCENE_PAIR_COUNT = 11
STRICT_IOU = 0.75
MIN_TALL_HEIGHT_M = 25


@dataclass
class SceneResult:
    image_path: Path
    predicted: list[Building]
    comparison: Comparison


class HeightPair(NamedTuple):
    predicted: float
    interval_low: float
    interval_high: float
    ground_truth: float
    intersection_area: float
    scene_index: int


def evaluate_scene(image_path: Path, model: OnnxModel, *, test_time_augmentation: bool = False) -> SceneResult:
    """Extract and compare in pixel coordinates. Transparent pixels have no reliable label, and are excluded."""
    label_path = image_path.with_suffix(".json")
    raster = RasterFile(str(image_path))
    document = read_json(label_path) if label_path.exists() else {"pixel_size": DEFAULT_PIXEL_SIZE_M}
    options = ImageryOptions(pixel_size=document["pixel_size"], test_time_augmentation=test_time_augmentation)
    predicted = list(extract_buildings(ImageryDetector.open(raster, model, options)))
    predicted = replace_geometries(predicted, raster.grid.to_cells(get_geometries(predicted)))
    window = raster.grid.window
    _, valid_mask = raster.read(raster.grid, window)
    region = None
    if not valid_mask.all():
        valid_polygons, _ = polygonize_labels(valid_mask, window)
        region = shapely.union_all(valid_polygons)
    ndsm_path = image_path.with_suffix(NDSM_SUFFIX)
    if ndsm_path.exists():
        ground_truth = _sample_ndsm_heights(predicted, ndsm_path, window)
    else:
        ground_truth = read_shapes(document, image_path.name)
    return SceneResult(image_path, predicted, compare_buildings(predicted, ground_truth, region=region))


def _sample_ndsm_heights(predicted: Sequence[Building], ndsm_path: Path, window: Window) -> list[Building]:
    """Return the predicted footprints, each with the `NDSM_HEIGHT_QUANTILE` of its nDSM cells as its height."""
    ndsm = gdal.Open(str(ndsm_path)).ReadAsArray().astype(float)
    footprints = get_geometries(predicted)
    labels = rasterize_polygons(footprints, window)
    (heights,) = compute_group_quantiles(ndsm.ravel(), labels.ravel(), len(predicted) + 1, [NDSM_HEIGHT_QUANTILE])
    # Label 0 is the background.
    return list(map(Building, footprints, heights[1:].tolist()))


def iterate_height_pairs(results: Sequence[SceneResult]) -> Iterator[HeightPair]:
    """Yield each pair that meets the height contest's overlap rule and has a ground-truth height."""
    for scene_index, result in enumerate(results):
        predicted = result.comparison.predicted
        ground_truth = result.comparison.ground_truth
        pairs = result.comparison.pairs
        for predicted_index, ground_truth_index, intersection_area in zip(
            pairs.predicted_indices, pairs.ground_truth_indices, pairs.intersection_areas, strict=True
        ):
            smaller_area = min(predicted.areas[predicted_index], ground_truth.areas[ground_truth_index])
            ground_truth_height = ground_truth.heights[ground_truth_index]
            if intersection_area >= smaller_area * CONTEST_OVERLAP_FRACTION and np.isfinite(ground_truth_height):
                attributes = result.predicted[predicted.source_indices[predicted_index]].attributes
                yield HeightPair(
                    predicted=predicted.heights[predicted_index],
                    interval_low=attributes["height_low"],
                    interval_high=attributes["height_high"],
                    ground_truth=ground_truth_height,
                    intersection_area=intersection_area,
                    scene_index=scene_index,
                )


def _compute_calibrated_mae(
    predicted: np.ndarray, ground_truth: np.ndarray, areas: np.ndarray, scene_indices: np.ndarray
) -> float:
    """Return the mean MAE over trials in which a few reference heights per scene rescale the other predictions.

    The references are sampled by area, since a user would pick prominent buildings. They keep their uncalibrated error.
    """
    rng = np.random.default_rng(0)
    trial_errors = []
    for _ in range(CALIBRATION_TRIAL_COUNT):
        calibrated = predicted.copy()
        for scene_index in np.unique(scene_indices):
            indices = np.flatnonzero((scene_indices == scene_index) & (ground_truth > 0))
            if len(indices) >= MIN_CALIBRATION_SCENE_PAIR_COUNT:
                probabilities = areas[indices] / areas[indices].sum()
                references = rng.choice(indices, CALIBRATION_BUILDING_COUNT, replace=False, p=probabilities)
                calibrated[indices] *= estimate_height_scale(ground_truth[references], predicted[references])
                calibrated[references] = predicted[references]
        trial_errors.append(np.average(np.abs(calibrated - ground_truth), weights=areas))
    return float(np.mean(trial_errors))


def compute_height_metrics(results: Sequence[SceneResult]) -> dict[str, float]:
    pairs = list(iterate_height_pairs(results))
    if not pairs:
        return {}
    predicted, interval_low, interval_high, ground_truth, areas, scene_indices = np.array(pairs).T
    # The weighted median is the constant prediction with the lowest MAE.
    order = np.argsort(ground_truth)
    weighted_median = ground_truth[order][np.searchsorted(np.cumsum(areas[order]), areas.sum() / 2)]
    mae = np.average(np.abs(predicted - ground_truth), weights=areas)
    constant_mae = np.average(np.abs(weighted_median - ground_truth), weights=areas)
    is_covered = (interval_low <= ground_truth) & (ground_truth <= interval_high)
    metrics = {
        "height MAE": mae,
        "MAE / constant baseline MAE": mae / constant_mae,
        "bias": np.average(predicted - ground_truth, weights=areas),
        "interval coverage": np.mean(is_covered),
        "calibrated MAE": _compute_calibrated_mae(predicted, ground_truth, areas, scene_indices),
    }
    is_tall = ground_truth > MIN_TALL_HEIGHT_M
    if is_tall.any():
        metrics["tall relative bias"] = (
            predicted[is_tall] @ areas[is_tall] / (ground_truth[is_tall] @ areas[is_tall]) - 1
        )
        metrics["tall interval coverage"] = np.mean(is_covered[is_tall])
    return metrics


def compute_footprint_metrics(results: Sequence[SceneResult]) -> dict[str, float]:
    if results[0].image_path.with_suffix(NDSM_SUFFIX).exists():
        return {}
    comparisons = [result.comparison for result in results]
    metrics = compute_metrics(comparisons)
    intersection_area = sum(comparison.intersection_area for comparison in comparisons)
    union_area = sum(comparison.union_area for comparison in comparisons)
    strict_match_count = sum(int((comparison.iou > STRICT_IOU).sum()) for comparison in comparisons)
    strict_fraction = strict_match_count / max(metrics["TRUE_POSITIVES"] or 0, 1)
    return {
        "precision": metrics["AREA_PRECISION"] or 0.0,
        "recall": metrics["AREA_RECALL"] or 0.0,
        "IoU": intersection_area / max(union_area, 1),
        "F1": metrics["F1"] or 0.0,
        f"F1 at IoU {STRICT_IOU}": (metrics["F1"] or 0.0) * strict_fraction,
    }


def print_metrics(title: str, results: Sequence[SceneResult]) -> None:
    metrics = compute_footprint_metrics(results) | compute_height_metrics(results)
    print(f"{title:18}", *(f"{name} {value:.3f}" for name, value in metrics.items()), sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--thorough", action="store_true", help="use test-time augmentation")
    arguments = parser.parse_args()
    model = OnnxModel("imagery", arguments.model)
    for directory in arguments.directories:
        image_paths = [path for path in list_images(directory) if ".ndsm" not in path.name]
        results = [evaluate_scene(path, model, test_time_augmentation=arguments.thorough) for path in image_paths]
        print_metrics(directory.name, results)
        results_by_bin = {
            angle_bin: [result for result in results if parse_look_angle_bin(result.image_path.name) == angle_bin]
            for angle_bin in LOOK_ANGLE_BINS
        }
        if all(results_by_bin.values()):
            for angle_bin, bin_results in results_by_bin.items():
                print_metrics(angle_bin, bin_results)


if __name__ == "__main__":
    main()
