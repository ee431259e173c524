"""Corrects labels with a model's predictions: their offset, and missing or stale heights. Imports no torch."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ...engine.core.grouping import compute_group_geometric_means
from ...engine.core.onnx_model import OnnxModel
from ...engine.imagery.detector import HeightSamples
from .samples import TrainingSample

# The 80% interval of a normal distribution is this many standard deviations wide.
INTERVAL_WIDTH_STD = 2.563
# A label's height is stale if the predicted height exceeds it by both this factor and this difference.
MIN_STALE_HEIGHT_RATIO = 3
MIN_STALE_HEIGHT_DIFFERENCE_M = 20
# A smaller relative gain in correlation is noise, and shifting correct labels would teach the network a false offset.
MIN_CORRELATION_GAIN = 0.04

# The footprint and height arrays of `OnnxModel.predict`.
Outputs = list[np.ndarray]


def predict_sample(sample: TrainingSample, model: OnnxModel) -> Outputs:
    return model.predict(sample.image / np.float32(255))


def _compute_spectrum(values: np.ndarray, mask: np.ndarray, fft_shape: list[int]) -> np.ndarray:
    return fft.rfft2((values - values[mask].mean()) * mask, fft_shape)


def estimate_label_shift(predictions: Iterable[tuple[TrainingSample, Outputs]], max_shift: int) -> tuple[int, int]:
    """The (row, column) shift of the labels, up to `max_shift` cells, that best correlates with the predictions."""
    size = 2 * max_shift + 1
    correlation = np.zeros((size, size))
    for sample, (footprint, _) in predictions:
        mask = sample.label_mask
        if not mask.any():
            continue
        row_count, column_count = mask.shape
        fft_shape = [fft.next_fast_len(max(length, max_shift + 1) + max_shift, real=True) for length in mask.shape]
        predicted_spectrum = _compute_spectrum(footprint[0, :row_count, :column_count], mask, fft_shape)
        label_spectrum = _compute_spectrum((sample.labels > 0).astype(np.float32), mask, fft_shape)
        sample_correlation = fft.irfft2(predicted_spectrum * label_spectrum.conj(), fft_shape)
        correlation += np.roll(sample_correlation, max_shift, (0, 1))[:size, :size]
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    peak = correlation.max()
    is_significant = peak - correlation[max_shift, max_shift] > MIN_CORRELATION_GAIN * abs(peak)
    return (int(row) - max_shift, int(column) - max_shift) if is_significant else (0, 0)


def shift_labels(sample: TrainingSample, shift: tuple[int, int]) -> TrainingSample:
    """Translate the labels by (rows, columns)."""
    if not any(shift):
        return sample
    labels = ndimage.shift(sample.labels, shift, order=0)
    label_mask = ndimage.shift(sample.label_mask, shift, order=0)
    return replace(sample, labels=labels, label_mask=label_mask & sample.image.any(axis=0))


def fill_missing_heights(sample: TrainingSample, outputs: Outputs) -> TrainingSample:
    """Give buildings without a height the predicted one, which prevents catastrophic forgetting of heights."""
    footprint, height_quantiles = outputs
    rows, columns = np.nonzero(sample.labels)
    labels = sample.labels[rows, columns].astype(int)
    median, low, high = (
        compute_group_geometric_means(values, labels, len(sample.heights))
        for values in HeightSamples.from_outputs(footprint, height_quantiles, rows, columns)
    )
    is_measured = np.isfinite(sample.heights)
    log_height_std = np.where(is_measured, 0, np.nan_to_num(np.log(high / low)) / INTERVAL_WIDTH_STD)
    heights = np.where(is_measured, sample.heights, median)
    return replace(sample, heights=heights.astype(np.float32), log_height_std=log_height_std.astype(np.float32))


def replace_stale_heights(predictions: Iterable[tuple[TrainingSample, Outputs]]) -> tuple[list[TrainingSample], int]:
    """As `fill_missing_heights`, but also replace stale heights. Return the samples and the count of stale heights.

    A register often keeps a house's height for the tower that replaced it, and a few such outliers dominate a small
    training set.
    """
    pairs = [
        (fill_missing_heights(sample, outputs), fill_missing_heights(_remove_heights(sample), outputs))
        for sample, outputs in predictions
    ]
    ratios = np.concatenate(
        [(labeled.heights / predicted.heights)[labeled.log_height_std == 0] for labeled, predicted in pairs]
    )
    ratios = ratios[np.isfinite(ratios)]
    # A scale error over the whole city is for training to correct, and makes no label stale.
    scale = np.median(ratios) if len(ratios) else 1
    samples = []
    stale_count = 0
    for labeled, predicted in pairs:
        expected = predicted.heights * scale
        threshold = np.maximum(
            MIN_STALE_HEIGHT_RATIO * labeled.heights, labeled.heights + MIN_STALE_HEIGHT_DIFFERENCE_M
        )
        is_stale = (labeled.log_height_std == 0) & (expected > threshold)
        heights = np.where(is_stale, expected, labeled.heights).astype(np.float32)
        log_height_std = np.where(is_stale, predicted.log_height_std, labeled.log_height_std).astype(np.float32)
        samples.append(replace(labeled, heights=heights, log_height_std=log_height_std))
        stale_count += int(is_stale.sum())
    return samples, stale_count


def _remove_heights(sample: TrainingSample) -> TrainingSample:
    return replace(sample, heights=np.full_like(sample.heights, np.nan))
