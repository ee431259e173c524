"""Merges the mask components that cross tile boundaries, so that the result does not depend on the tiling.

A seam is a boundary between two tiles. A fragment is a connected component of one tile's mask that touches a seam.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from ..core.grid import Window
from ..core.grouping import group_indices, label_connected_components
from .instance_separation import label_components
from .sparse_mask import SparseMask


def split_at_seams(mask: SparseMask, tile: Window, target_window: Window) -> tuple[SparseMask, SparseMask]:
    """Return the components of `mask` that touch no seam of `tile`, and those that touch one."""
    # A side on the border of `target_window` is not a seam. Moved outward by one cell, it touches no cell.
    sides = zip(tile, target_window, target_window.buffer(1), strict=True)
    seam_window = Window(*(outer_side if side == target_side else side for side, target_side, outer_side in sides))
    is_on_seam = mask.is_on_border(seam_window)
    if not is_on_seam.any():
        return mask, mask[is_on_seam]
    labels = label_components(mask)
    is_in_fragment = np.isin(labels, np.unique(labels[is_on_seam]))
    return mask[~is_in_fragment], mask[is_in_fragment]


def split_fragments(mask: SparseMask) -> list[SparseMask]:
    """Return one mask for each connected component of `mask`."""
    return [mask[indices] for indices in group_indices(label_components(mask))] if len(mask) else []


def merge_fragments(fragments: list[SparseMask], open_row: int) -> tuple[Iterator[SparseMask], list[SparseMask]]:
    """Return the complete components, and the fragments of the incomplete ones.

    A component is incomplete if it has a cell in `open_row`, the last row above the tiles that are still to come.
    """
    if not fragments:
        return iter(()), []
    # Fragments can touch only on their bounding boxes, so the interior cells need no adjacency test.
    border = SparseMask.concatenate([_select_border_cells(fragment, index) for index, fragment in enumerate(fragments)])
    fragment_indices = border.values["fragment_index"]
    first_cells, second_cells = _find_adjacent_cells(border)
    labels = label_connected_components(fragment_indices[first_cells], fragment_indices[second_cells], len(fragments))
    is_incomplete = np.isin(labels, labels[fragment_indices[border.rows == open_row]])
    complete_components = (
        SparseMask.concatenate([fragments[index] for index in indices])
        for indices in group_indices(labels)
        if not is_incomplete[indices[0]]
    )
    return complete_components, list(compress(fragments, is_incomplete))


def _select_border_cells(fragment: SparseMask, fragment_index: int) -> SparseMask:
    """Return the cells on the bounding box of `fragment`, with `fragment_index` as their only value."""
    border = fragment[fragment.is_on_border(fragment.window.buffer(-1))]
    return replace(border, values={"fragment_index": np.full(len(border), fragment_index)})


def _find_adjacent_cells(mask: SparseMask) -> np.ndarray:
    """Return the index pairs of 4-adjacent cells, shape (2, pair count). `mask` must be in row-major order."""
    pairs = []
    # The offsets of the right and the lower neighbor.
    for offset in (1, mask.window.shape[1]):
        neighbor_flat_indices = mask.flat_indices + offset
        neighbor_indices = np.searchsorted(mask.flat_indices, neighbor_flat_indices).clip(max=len(mask) - 1)
        cell_indices = np.flatnonzero(mask.flat_indices[neighbor_indices] == neighbor_flat_indices)
        pairs.append(np.stack([cell_indices, neighbor_indices[cell_indices]]))
    return np.concatenate(pairs, axis=1)
