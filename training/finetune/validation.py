"""Evaluates a model on validation samples, through the same pipeline as extraction."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...engine.core.building import Building
from ...engine.core.grid import Grid, Window
from ...engine.core.onnx_model import OnnxModel
from ...engine.core.rasterization import polygonize_labels
from ...engine.imagery.detector import ImageryDetector, ImageryOptions
from ...engine.pipeline.extraction import extract_buildings
from ...engine.pipeline.zonal_heights import measure_footprints
from ...engine.runtime.progress import NULL_PROGRESS, Progress
from ...engine.runtime.schema import MIN_BUILDING_AREA_M2
from ...engine.scoring.comparison import Comparison, compare_buildings
from ...engine.scoring.metrics import compute_metrics
from ..data.samples import TrainingSample

# Avoids a division by zero where the baseline has no error.
MIN_BASELINE_ERROR = 1e-3


@dataclass
class ValidationResult:
    """`height_mae` is the area-weighted mean absolute error over the ground-truth footprints, in metres."""

    f1: float
    jaccard: float
    height_mae: float | None
    # The predicted footprints of each sample, in cell coordinates.
    predicted: list[np.ndarray]

    @property
    def summary(self) -> str:
        if self.height_mae is None:
            return f"F1 {self.f1:.2f}"
        return f"F1 {self.f1:.2f} and height error {self.height_mae:.1f} m"

    def _get_errors(self) -> np.ndarray:
        return np.array([1 - self.f1, 1 - self.jaccard, self.height_mae or 0])

    def compute_gain(self, baseline: "ValidationResult") -> float:
        """The sum of the relative error reductions from `baseline`, or -1 if F1 or the height error is worse."""
        baseline_errors = baseline._get_errors()
        gains = (baseline_errors - self._get_errors()) / np.maximum(baseline_errors, MIN_BASELINE_ERROR)
        f1_gain, _, height_gain = gains
        return float(gains.sum()) if min(f1_gain, height_gain) >= 0 else -1.0


class _SampleRaster:
    """Adapts a sample to the `Raster` protocol."""

    name = "the validation sample"
    cache_key = None
    files: Sequence[Path] = ()
    may_be_elevation = False

    def __init__(self, sample: TrainingSample) -> None:
        row_count, column_count = sample.label_mask.shape
        self.grid = Grid((0, 1, 0, 0, 0, 1), row_count, column_count, None)
        self._sample = sample

    def may_have_data(self, grid: Grid, window: Window) -> bool:
        return True

    def read(self, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
        crop = self._sample.crop(window)
        return crop.image.copy(), crop.label_mask.copy()


def get_ground_truth(sample: TrainingSample) -> list[Building]:
    """The labelled buildings inside the label mask, in cell coordinates."""
    footprints, labels = polygonize_labels(sample.labels * sample.label_mask, Window(0, 0, *sample.label_mask.shape))
    heights = sample.heights[labels]
    return list(map(Building, footprints, np.where(np.isnan(heights), None, heights).tolist()))


def open_sample_detector(model: OnnxModel, sample: TrainingSample) -> ImageryDetector:
    options = ImageryOptions(pixel_size=model.cell_size, is_stretched=True)
    return ImageryDetector.open(_SampleRaster(sample), model, options)


def compare_sample(detector: ImageryDetector, sample: TrainingSample, progress: Progress = NULL_PROGRESS) -> Comparison:
    """Extract the sample's buildings with its `detector`, and match them with its labels."""
    buildings = list(extract_buildings(detector, progress))
    return compare_buildings(buildings, get_ground_truth(sample), min_area=MIN_BUILDING_AREA_M2 / sample.cell_size**2)


def validate_model(
    model: OnnxModel, samples: Sequence[TrainingSample], progress: Progress = NULL_PROGRESS
) -> ValidationResult:
    """Extract the buildings of every sample, and score them against its labels."""
    comparisons = []
    predicted = []
    height_errors: list[float] = []
    areas: list[float] = []
    for sample in samples:
        detector = open_sample_detector(model, sample)
        comparison = compare_sample(detector, sample, progress)
        comparisons.append(comparison)
        predicted.append(comparison.predicted.geometries)
        ground_truth = comparison.ground_truth
        if np.isfinite(ground_truth.heights).any():
            heights = measure_footprints(detector, ground_truth.geometries, progress)["height"]
            errors = np.abs(heights - ground_truth.heights)
            valid_mask = np.isfinite(errors)
            height_errors.extend(errors[valid_mask])
            areas.extend(ground_truth.areas[valid_mask])
    metrics = compute_metrics(comparisons)
    height_mae = float(np.average(height_errors, weights=areas)) if height_errors else None
    return ValidationResult(metrics["F1"] or 0.0, metrics["JACCARD"] or 0.0, height_mae, predicted)
