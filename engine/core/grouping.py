"""Connected components and per-group statistics."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def label_connected_components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Return the component label of each of `count` nodes. Edge i joins nodes `first[i]` and `second[i]`."""
    graph = sparse.coo_matrix((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def group_indices(groups: np.ndarray) -> list[np.ndarray]:
    """Return an array of indices for each distinct label in `groups`, in ascending order of label."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(order) else []


def compute_group_geometric_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the geometric mean of the positive `values` per group, shape (count,). NaN values are ignored.

    `groups` holds a label below `count` for each value. The result is NaN for a group with no values.
    """
    valid_mask = np.isfinite(values)
    log_sums = np.bincount(groups[valid_mask], np.log(values[valid_mask]), count)
    sizes = np.bincount(groups[valid_mask], minlength=count)
    return np.exp(log_sums / np.where(sizes > 0, sizes, np.nan))


def compute_group_quantiles(values: np.ndarray, groups: np.ndarray, count: int, levels: Sequence[float]) -> np.ndarray:
    """Return nearest-rank quantiles per group, shape (levels, count). NaN values are ignored.

    `groups` holds a label below `count` for each value. The result is NaN for a group with no values.
    """
    valid_mask = np.isfinite(values)
    values = values[valid_mask]
    groups = groups[valid_mask]
    if not len(values):
        return np.full((len(levels), count), np.nan)
    # Sorting one key, with each group offset into a range of its own, is much faster than `np.lexsort`.
    min_value = float(values.min())
    span = float(values.max()) - min_value + 1
    sorted_keys = np.sort(groups * span + (values.astype(float) - min_value))
    sizes = np.bincount(groups, minlength=count)
    group_starts = np.cumsum(sizes) - sizes
    ranks = group_starts + np.rint(np.outer(levels, sizes - 1)).astype(int)
    quantiles = sorted_keys[ranks.clip(0, len(sorted_keys) - 1)] - np.arange(count) * span + min_value
    return np.where(sizes > 0, quantiles, np.nan)
