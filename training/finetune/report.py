"""Renders a fine-tuning run as a self-contained HTML page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...engine.core.building import get_geometries
from ...engine.formats.png import BLUE, YELLOW, draw_outlines, encode_png
from ...engine.reports.html import render_image, render_line_plot, render_page, render_paragraph, render_table
from ..data.samples import TrainingSample
from .validation import ValidationResult, get_ground_truth

IMAGE_COUNT = 3
MAX_PANEL_SIZE_PX = 640
PANEL_GAP_PX = 8


class TrainingStep(NamedTuple):
    minutes: float
    loss: float | None
    validation: ValidationResult


def _draw_comparison(sample: TrainingSample, predicted_before: np.ndarray, predicted_after: np.ndarray) -> bytes:
    ground_truth = get_geometries(get_ground_truth(sample))

    def draw_panel(predicted: np.ndarray) -> np.ndarray:
        panel = draw_outlines(sample.image, [(ground_truth, BLUE), (predicted, YELLOW)])
        return panel[:, :MAX_PANEL_SIZE_PX, :MAX_PANEL_SIZE_PX]

    left = draw_panel(predicted_before)
    gap = np.full_like(left[..., :PANEL_GAP_PX], 255)
    return encode_png(np.concatenate([left, gap, draw_panel(predicted_after)], axis=2))


def render_training_report(
    model_name: str, steps: Sequence[TrainingStep], best: ValidationResult, samples: Sequence[TrainingSample]
) -> str:
    """`steps[0]` is the initial model, and `samples` is the validation set."""
    baseline = steps[0].validation
    rows: list[list[object]] = [
        ["F1", baseline.f1, best.f1],
        ["Jaccard index", baseline.jaccard, best.jaccard],
        ["Height MAE, weighted by area (m)", baseline.height_mae, best.height_mae],
    ]
    f1_scores = [(step.minutes, step.validation.f1) for step in steps]
    height_errors = [(step.minutes, step.validation.height_mae) for step in steps if step.validation.height_mae]
    losses = [(step.minutes, step.loss) for step in steps if step.loss]
    building_counts = [sample.building_count for sample in samples]
    densest_indices = sorted(range(len(samples)), key=lambda index: -building_counts[index])[:IMAGE_COUNT]
    images = [
        render_image(
            "Before (left) and after (right): labels in blue, predictions in yellow",
            _draw_comparison(samples[index], baseline.predicted[index], best.predicted[index]),
        )
        for index in densest_indices
    ]
    return render_page(
        f"Training of {model_name}",
        [
            render_paragraph(
                f"Measured on a validation set of {sum(building_counts):,} buildings that were excluded from training. "
                "The same set selected the best model, so these metrics are slightly optimistic."
            ),
            render_table("Before and after", ["Metric", "Before", "After"], rows),
            render_line_plot("Validation F1", "Minutes", "F1", f1_scores),
            render_line_plot("Validation height MAE", "Minutes", "Metres", height_errors),
            render_line_plot("Training loss", "Minutes", "Loss", losses),
            *images,
        ],
    )
