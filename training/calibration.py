"""Fits a model's thresholds and interval width on the validation scenes, and stores them in its metadata."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ..engine.core.building import get_geometries, get_heights
from ..engine.core.onnx_model import OnnxModel
from ..engine.pipeline.zonal_heights import measure_footprints
from ..engine.scoring.metrics import compute_metrics
from .data.datasets import DATASETS, list_validation_images
from .data.samples import TrainingSample, read_labelme_sample
from .finetune.validation import compare_sample, get_ground_truth, open_sample_detector
from .networks.onnx_io import write_metadata

# `boundary_uncertainty` is not fitted: overlap metrics favor jagged footprints.
CANDIDATE_VALUES = {
    "core_margin": (0.1, 0.2, 0.3, 0.42, 0.55),
    "building_threshold": (0.25, 0.35, 0.45, 0.55),
    "min_confidence": (0.55, 0.62, 0.68, 0.74),
}
INTERVAL_COVERAGE = 0.8
# Each validation set contributes this many quantiles, so that a large one does not outweigh the others.
QUANTILES_PER_SET = 100

ValidationSets = Mapping[str, Sequence[TrainingSample]]


class CachedModel(OnnxModel):
    """Runs the network once for each distinct input."""

    def __init__(self, path: Path) -> None:
        super().__init__("imagery", path)
        self._outputs: dict[int, list[np.ndarray]] = {}

    def allocate_threads(self, worker_count: int) -> None:
        """Keep the one session: nearly every call is answered from the cache."""

    def predict(self, channels: np.ndarray) -> list[np.ndarray]:
        key = zlib.crc32(channels.tobytes())
        if key not in self._outputs:
            self._outputs[key] = super().predict(channels)
        return self._outputs[key]


def read_validation_sets(data_directory: Path) -> ValidationSets:
    image_paths = {name: list_validation_images(data_directory, name) for name in DATASETS}
    return {name: [read_labelme_sample(path) for path in paths] for name, paths in image_paths.items() if paths}


def score_footprints(model: OnnxModel, validation_sets: ValidationSets) -> float:
    """The mean of F1 and the Jaccard index over the validation sets."""
    scores = []
    for samples in validation_sets.values():
        metrics = compute_metrics([compare_sample(open_sample_detector(model, sample), sample) for sample in samples])
        scores += [metrics["F1"] or 0.0, metrics["JACCARD"] or 0.0]
    return float(np.mean(scores))


def fit_thresholds(model: OnnxModel, validation_sets: ValidationSets) -> None:
    """One pass of coordinate descent over `CANDIDATE_VALUES`, which updates `model.calibration`."""
    scores = {}
    for name, values in CANDIDATE_VALUES.items():
        candidates = [replace(model.calibration, **{name: value}) for value in values]
        for value, candidate in zip(values, candidates, strict=True):
            if candidate not in scores:
                model.calibration = candidate
                scores[candidate] = score_footprints(model, validation_sets)
            print(f"{name} {value}: {scores[candidate]:.4f}", flush=True)
        model.calibration = max(candidates, key=lambda candidate: scores[candidate])


def _compute_required_scales(model: OnnxModel, sample: TrainingSample) -> np.ndarray:
    """For each building with a height, the factor by which its interval must widen to contain that height."""
    ground_truth = [building for building in get_ground_truth(sample) if building.height]
    if not ground_truth:
        return np.empty(0)
    columns = measure_footprints(open_sample_detector(model, sample), get_geometries(ground_truth))
    log_errors = np.log(get_heights(ground_truth) / columns["height"])
    bounds = np.where(log_errors > 0, columns["height_high"], columns["height_low"])
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = log_errors / np.log(bounds / columns["height"])
    return scales[np.isfinite(scales)]


def fit_interval_scale(model: OnnxModel, validation_sets: ValidationSets) -> None:
    """Update `model.calibration`, so that the interval contains `INTERVAL_COVERAGE` of the true heights."""
    model.calibration = replace(model.calibration, interval_scale=1.0)
    quantiles = []
    for samples in validation_sets.values():
        scales = np.concatenate([_compute_required_scales(model, sample) for sample in samples])
        if len(scales):
            quantiles.append(np.quantile(scales, np.linspace(0, 1, QUANTILES_PER_SET)))
    interval_scale = round(float(np.quantile(quantiles, INTERVAL_COVERAGE)), 2)
    model.calibration = replace(model.calibration, interval_scale=interval_scale)


def calibrate_model(data_directory: Path, model_path: Path, output_path: Path) -> None:
    model = CachedModel(model_path)
    validation_sets = read_validation_sets(data_directory)
    fit_thresholds(model, validation_sets)
    fit_interval_scale(model, validation_sets)
    print(model.calibration)
    write_metadata(model_path, asdict(model.calibration), output_path)
