"""Assigns each cell of a building mask to a building instance."""

import numpy as np
from scipy import ndimage

from .sparse_mask import SparseMask


def label_components(mask: SparseMask) -> np.ndarray:
    """Return the label, from 1, of each cell's 4-connected component. Shape (len(mask),)."""
    labels, _ = ndimage.label(mask.to_dense(True))
    return labels.ravel()[mask.flat_indices]


def separate_instances(mask: SparseMask, min_core_cells: int) -> np.ndarray:
    """Return the instance label, from 1, of each cell. Shape (len(mask),); labels need not be consecutive.

    The method is seeded region growing: each component of `mask.is_core` with at least `min_core_cells` cells is a
    seed, and all seeds grow by one cell per iteration until they meet.
    """
    if mask.is_core.all():
        return label_components(mask)
    label_image, core_count = ndimage.label(mask.to_dense(mask.is_core))
    flat_labels = label_image.ravel()
    column_count = label_image.shape[1]
    neighbor_offsets = (-column_count, -1, 1, column_count)

    core_labels = flat_labels[mask.flat_indices]
    seed_labels = np.where(np.bincount(core_labels)[core_labels] >= min_core_cells, core_labels, 0)
    flat_labels[mask.flat_indices] = seed_labels
    unlabeled_indices = mask.flat_indices[seed_labels == 0]
    while len(unlabeled_indices):
        neighbor_labels = np.maximum.reduce([flat_labels[unlabeled_indices + offset] for offset in neighbor_offsets])
        if not neighbor_labels.any():
            break
        flat_labels[unlabeled_indices] = neighbor_labels
        unlabeled_indices = unlabeled_indices[neighbor_labels == 0]

    labels = flat_labels[mask.flat_indices]
    if len(unlabeled_indices):
        # A component with no seed is one instance.
        is_unlabeled = labels == 0
        labels[is_unlabeled] = core_count + label_components(mask[is_unlabeled])
    return labels
