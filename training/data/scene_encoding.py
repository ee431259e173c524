"""Encodes a labelled image as one uint8 array of shape (rows, columns, channels), from which crops are sampled."""

from enum import IntEnum

import numpy as np

from ...engine.core.morphology import dilate, erode
from .samples import TrainingSample

BYTE_MAX = 255
WEIGHT_STEPS_PER_UNIT = 64
# Heights of 1 to 580 m, in steps of 2.5%. Code 0 is an unknown height.
HEIGHT_STEPS_PER_LOG_UNIT = 40

# Labels are off by a few cells, so a thin line between two buildings would be learned as a faint blur.
NARROW_GAP_RADIUS_CELLS = 2
WIDE_GAP_RADIUS_CELLS = 4
MIN_LARGE_BUILDING_AREA_CELLS = 700
GAP_WEIGHT = 2.0
# Each building counts once in F1, so the cells of a smaller one get more weight.
MAX_SMALL_BUILDING_AREA_CELLS = 500
MAX_SMALL_BUILDING_WEIGHT = 2.2
WEIGHT_MARGIN_CELLS = 2


class Channel(IntEnum):
    RED = 0
    GREEN = 1
    BLUE = 2
    BUILDING = 3
    EDGE = 4
    EDGE_IS_LABELED = 5
    WEIGHT = 6
    LOG_HEIGHT = 7
    # Zero for a measured height; else the uncertainty of the model that estimated it.
    LOG_HEIGHT_STD = 8


def _find_gaps(labels: np.ndarray, radius: int) -> np.ndarray:
    """Cells that have two different buildings within `radius` cells."""
    return dilate(labels, radius) > erode(np.where(labels > 0, labels, labels.max()), radius)


def compute_edges_and_weights(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edge mask and the loss weight of each cell of an instance label array."""
    areas = np.maximum(np.bincount(labels.ravel()), 1)
    large_labels = np.where((areas > MIN_LARGE_BUILDING_AREA_CELLS)[labels], labels, 0)
    is_gap = _find_gaps(labels, NARROW_GAP_RADIUS_CELLS) | _find_gaps(large_labels, WIDE_GAP_RADIUS_CELLS)
    building_weights = np.sqrt(MAX_SMALL_BUILDING_AREA_CELLS / areas).clip(1, MAX_SMALL_BUILDING_WEIGHT)
    building_weights[0] = 1
    weights = dilate(building_weights.astype(np.float32)[labels], WEIGHT_MARGIN_CELLS)
    weights[is_gap] = np.maximum(weights[is_gap], GAP_WEIGHT)
    return (dilate(labels, 1) != erode(labels, 1)) | is_gap, weights


def encode_heights(heights_m: np.ndarray) -> np.ndarray:
    codes = np.rint(np.log(heights_m.clip(1)) * HEIGHT_STEPS_PER_LOG_UNIT).clip(1, BYTE_MAX)
    return np.where(heights_m > 0, codes, 0).astype(np.uint8)


def encode_scene(sample: TrainingSample, *, has_party_walls: bool = True) -> np.ndarray:
    """Return a uint8 array of shape (rows, columns, len(Channel))."""
    is_building = sample.labels > 0
    is_edge, weights = compute_edges_and_weights(sample.labels)
    log_height_stds = np.broadcast_to(sample.log_height_std, sample.heights.shape).clip(0, 1)
    scene = np.empty((*is_building.shape, len(Channel)), np.uint8)
    scene[..., : Channel.BUILDING] = sample.image.transpose(1, 2, 0)
    scene[..., Channel.BUILDING] = is_building * np.uint8(BYTE_MAX)
    scene[..., Channel.EDGE] = is_edge * np.uint8(BYTE_MAX)
    scene[..., Channel.EDGE_IS_LABELED] = (has_party_walls | is_edge | ~is_building) * np.uint8(BYTE_MAX)
    scene[..., Channel.WEIGHT] = np.where(sample.label_mask, weights * WEIGHT_STEPS_PER_UNIT, 0)
    scene[..., Channel.LOG_HEIGHT] = encode_heights(sample.heights)[sample.labels]
    scene[..., Channel.LOG_HEIGHT_STD] = np.rint(log_height_stds * BYTE_MAX).astype(np.uint8)[sample.labels]
    return scene
