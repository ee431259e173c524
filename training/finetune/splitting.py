"""Splits samples into a training set and a spatially disjoint validation set."""

from collections.abc import Sequence

import numpy as np

from ...engine.core.grid import Window
from ...engine.core.grouping import compute_group_quantiles
from ...engine.runtime.errors import InputError
from ..data.samples import TrainingSample

MIN_BUILDING_COUNT = 20
# One sample in this many goes to the validation set.
VALIDATION_STRIDE = 5
# With fewer samples that contain buildings, every sample is cut in two instead.
MIN_UNCUT_SAMPLE_COUNT = 2 * VALIDATION_STRIDE
MAX_VALIDATION_CELLS = 6_000_000


def count_buildings(samples: Sequence[TrainingSample]) -> int:
    return sum(sample.building_count for sample in samples)


def split_samples(samples: Sequence[TrainingSample]) -> tuple[list[TrainingSample], list[TrainingSample]]:
    """Return the training and validation samples. Raises `InputError` if either would have too few buildings."""
    counts = [sample.building_count for sample in samples]
    if sum(counts) < MIN_BUILDING_COUNT:
        raise InputError(
            f"Only {sum(counts)} labelled buildings lie in the imagery, "
            f"and training needs at least {MIN_BUILDING_COUNT}; a few hundred are better."
        )
    training = [sample for sample, count in zip(samples, counts, strict=True) if not count and sample.label_mask.any()]
    positive_samples = [sample for sample, count in zip(samples, counts, strict=True) if count]
    validation: list[TrainingSample] = []
    for index, sample in enumerate(positive_samples):
        if sum(selected.label_mask.size for selected in validation) > MAX_VALIDATION_CELLS:
            training.append(sample)
        elif len(positive_samples) < MIN_UNCUT_SAMPLE_COUNT:
            training_crop, validation_crop = _cut_sample(sample)
            if training_crop.label_mask.any():
                training.append(training_crop)
            if validation_crop.label_mask.any():
                validation.append(validation_crop)
        elif index % VALIDATION_STRIDE == 0:
            validation.append(sample)
        else:
            training.append(sample)
    if not count_buildings(training) or not count_buildings(validation):
        raise InputError(
            f"The {sum(counts)} labelled buildings lie too close together to split off a validation set: "
            "label a wider area."
        )
    return training, validation


def _cut_sample(sample: TrainingSample) -> tuple[TrainingSample, TrainingSample]:
    """Cut across the longer axis, so that the second crop has one building in `VALIDATION_STRIDE`."""
    row_count, column_count = sample.label_mask.shape
    is_wide = column_count > row_count
    rows, columns = np.nonzero((sample.labels > 0) & sample.label_mask)
    positions = columns if is_wide else rows
    (building_centers,) = compute_group_quantiles(
        positions.astype(float), sample.labels[rows, columns].astype(int), len(sample.heights), [0.5]
    )
    boundary = int(np.nanquantile(building_centers, 1 - 1 / VALIDATION_STRIDE))
    if is_wide:
        training_window = Window(0, 0, row_count, boundary)
        validation_window = Window(0, boundary, row_count, column_count)
    else:
        training_window = Window(0, 0, boundary, column_count)
        validation_window = Window(boundary, 0, row_count, column_count)
    return sample.crop(training_window), sample.crop(validation_window)
