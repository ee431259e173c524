"""Segments a surface at its height discontinuities, and classifies each segment by the steps along its boundary.

The approach follows Sithole and Vosselman (2005), "Filtering of airborne laser scanner data based on segmented point
clouds", applied here to a raster. All arrays are (rows, columns) coarse cells, with elevations in meters.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .interpolation import fill_with_nearest
from .resolution import COARSE_CELL_SIZE_M

# A drop between these heights at a segment's boundary is a wall.
MIN_WALL_HEIGHT_M = 2.0
MAX_WALL_HEIGHT_M = 45.0
MAX_ROOF_STEP_M = 1.5
MAX_ROOF_AREA_M2 = 300_000
# The fraction of a roof's boundary with other segments that must be walls.
MIN_INTERIOR_WALL_FRACTION = 0.7
# The fraction of its whole boundary, which includes the edge of the data, that must be walls. Terrain above a cliff or
# a cutting has walls too, but extends beyond the window, so a segment with over a third of the area needs more.
MIN_ENCLOSURE_FRACTION = 0.46
MIN_LARGE_SEGMENT_ENCLOSURE_FRACTION = 0.7
LARGE_SEGMENT_AREA_DIVISOR = 3
MAX_ROOF_ITERATIONS = 3
# The iteration stops when it adds fewer roof cells.
MIN_NEW_ROOF_CELLS = 50

MIN_DECK_HEIGHT_M = 0.7
MAX_DECK_STEP_M = 0.35
MIN_DECK_CELLS = 50
MAX_DECK_WIDTH_CELLS = 18
# The number of boundary edges at which a deck must join the ground without a step.
MIN_DECK_APPROACH_EDGES = 3


@dataclass
class Segmentation:
    """Connected regions without steps. `labels` is a raster, with 0 outside all segments.

    The other arrays have one element per directed edge between two adjacent cells with different labels.
    """

    labels: np.ndarray
    edge_labels: np.ndarray
    neighbor_labels: np.ndarray
    edge_drops: np.ndarray  # The cell's elevation minus its neighbor's. NaN at the raster's border.

    def count_edges(self, edge_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the number of boundary edges per label: all of them, or those in `edge_mask`."""
        return np.bincount(self.edge_labels, edge_mask, self.labels.max() + 1)


def label_segments(surface: np.ndarray, mask: np.ndarray, max_step_m: float) -> np.ndarray:
    """Label the 4-connected regions of `mask` in which adjacent cells differ by less than `max_step_m`."""
    # An interleaved raster has the cells at even indices, and the connections between them at odd ones.
    interleaved = np.zeros([2 * size - 1 for size in surface.shape], bool)
    interleaved[::2, ::2] = mask
    interleaved[1::2, ::2] = (np.abs(np.diff(surface, axis=0)) < max_step_m) & mask[1:] & mask[:-1]
    interleaved[::2, 1::2] = (np.abs(np.diff(surface, axis=1)) < max_step_m) & mask[:, 1:] & mask[:, :-1]
    return ndimage.label(interleaved)[0][::2, ::2]


def segment_surface(surface: np.ndarray, mask: np.ndarray, max_step_m: float) -> Segmentation:
    """Return the segments of `label_segments` with their boundary edges."""
    labels = label_segments(surface, mask, max_step_m)
    flat_labels = np.pad(labels, 1).ravel()
    flat_elevations = np.pad(surface, 1, constant_values=np.nan).ravel()
    padded_width = surface.shape[1] + 2
    edges = []
    for stride in (1, padded_width):
        indices = np.flatnonzero(flat_labels[stride:] != flat_labels[:-stride])
        edges += [(indices, indices + stride), (indices + stride, indices)]
    cells, neighbors = np.concatenate(edges, axis=1)
    return Segmentation(
        labels=labels,
        edge_labels=flat_labels[cells],
        neighbor_labels=flat_labels[neighbors],
        edge_drops=flat_elevations[cells] - flat_elevations[neighbors],
    )


def find_wide_roofs(surface: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the mask of segments with walls on nearly every side: roofs too wide for a morphological opening."""
    is_roof = np.zeros(surface.shape, bool)
    # A lower roof has walls on every side only after the higher roofs beside it are removed.
    for _ in range(MAX_ROOF_ITERATIONS):
        is_new_roof = _find_walled_segments(surface, valid_mask) & ~is_roof
        is_roof |= is_new_roof
        if is_new_roof.sum() < MIN_NEW_ROOF_CELLS or is_roof[valid_mask].all():
            break
        surface = fill_with_nearest(surface, ~is_roof & valid_mask)
    return is_roof


def _find_walled_segments(surface: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    segments = segment_surface(surface, valid_mask, MAX_ROOF_STEP_M)
    is_interior_edge = segments.neighbor_labels > 0
    is_wall = is_interior_edge & (segments.edge_drops > MIN_WALL_HEIGHT_M) & (segments.edge_drops < MAX_WALL_HEIGHT_M)
    wall_counts = segments.count_edges(is_wall)
    areas = np.bincount(segments.labels[valid_mask], minlength=len(wall_counts)) * COARSE_CELL_SIZE_M**2
    is_large = areas > areas.sum() / LARGE_SEGMENT_AREA_DIVISOR
    min_enclosure = np.where(is_large, MIN_LARGE_SEGMENT_ENCLOSURE_FRACTION, MIN_ENCLOSURE_FRACTION)
    is_walled = wall_counts > MIN_INTERIOR_WALL_FRACTION * segments.count_edges(is_interior_edge)
    is_walled &= wall_counts > min_enclosure * segments.count_edges()
    is_walled &= (areas > 0) & (areas < MAX_ROOF_AREA_M2)
    return is_walled[segments.labels]


def find_decks(min_z: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Return the mask of bridges and ramps: narrow raised segments that join the ground without a step.

    Sithole and Vosselman (2006), "Bridge detection in airborne laser scanner data", define bridges likewise.
    """
    has_points = np.isfinite(min_z)
    is_raised = has_points & (min_z - ground > MIN_DECK_HEIGHT_M)
    segments = segment_surface(np.where(has_points, min_z, np.float32(np.nan)), is_raised, MAX_DECK_STEP_M)
    is_approach = (segments.neighbor_labels == 0) & (np.abs(segments.edge_drops) < MAX_DECK_STEP_M)
    cell_counts = np.bincount(segments.labels.ravel())
    # The width of an elongated region is about twice its area divided by its perimeter.
    is_narrow = 2 * cell_counts < MAX_DECK_WIDTH_CELLS * segments.count_edges()
    has_approach = segments.count_edges(is_approach) >= MIN_DECK_APPROACH_EDGES
    is_deck = has_approach & (cell_counts >= MIN_DECK_CELLS) & is_narrow
    is_deck[0] = False
    return is_deck[segments.labels]
