"""Detects fill: pixels with no data that the file does not declare as such.

A sentinel, such as -9999, lies outside the range of real data, and is fill wherever it occurs. Any other value, such
as white, may also be a saturated roof. It is fill only if it covers much of the image's border, and only in the regions
that extend to that border.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from ..core.grid import Window
from ..core.morphology import dilate

# Returns the pixels and the valid mask of a window.
WindowReader = Callable[[Window], tuple[np.ndarray, np.ndarray]]

MAX_NEGATIVE_SENTINEL = -999
MIN_POSITIVE_SENTINEL = 32767
# A positive sentinel exceeds the 90th percentile of the other pixels by this factor; saturation does not.
MIN_SENTINEL_RATIO = 8
SENTINEL_REFERENCE_QUANTILE = 0.9
MAX_QUANTILE_SAMPLE_COUNT = 4096
# Cubic resampling overshoots a fill's value, so its plateau lies somewhat under the window's maximum.
SENTINEL_PLATEAU_FRACTION = 0.85
MAX_DATA_MAGNITUDE = 1e30
PROBE_LENGTH_CELLS = 16
PROBES_PER_SIDE = 8
MIN_FILL_PROBE_COUNT = 6
# JPEG compression disturbs a white fill by this many levels.
WHITE_TOLERANCE_LEVELS = 3
# A uniform region that is this long is not a roof.
MAX_ROOF_LENGTH_CELLS = 1200
# A region that meets the image's border over less than this, and not at a corner, is a truncated roof.
MIN_BORDER_CONTACT_CELLS = 128
# A region that meets a window's side inside the image over at least this length is followed beyond the window.
MIN_SEAM_CONTACT_CELLS = 4


def find_sentinels(pixels: np.ndarray, valid_mask: np.ndarray) -> np.ndarray | None:
    """The mask of the valid pixels that hold a sentinel or are not finite; None if there are none."""
    if pixels.dtype == np.uint8:
        return None
    # NaN fails both comparisons.
    if pixels.min() > MAX_NEGATIVE_SENTINEL and pixels.max() < MIN_POSITIVE_SENTINEL:
        return None
    is_data = valid_mask & (pixels < MAX_DATA_MAGNITUDE).all(axis=0) & (pixels > -MAX_DATA_MAGNITUDE).all(axis=0)
    is_data &= (pixels > MAX_NEGATIVE_SENTINEL).any(axis=0)
    band_minima = pixels.min(axis=0)
    peak = float(band_minima.max(initial=0, where=is_data))
    if peak >= MIN_POSITIVE_SENTINEL:
        is_plateau = band_minima >= SENTINEL_PLATEAU_FRACTION * peak
        other_values = band_minima[is_data & ~is_plateau]
        sample = other_values[:: other_values.size // MAX_QUANTILE_SAMPLE_COUNT + 1]
        if not sample.size or MIN_SENTINEL_RATIO * np.quantile(sample, SENTINEL_REFERENCE_QUANTILE) < peak:
            is_data &= ~is_plateau
    return valid_mask & ~is_data


def find_border_fill_colors(read_window: WindowReader, image_window: Window) -> list[np.ndarray]:
    """The colors that are exactly constant along much of the image's border."""
    counts: Counter[tuple] = Counter()
    for probe in _list_border_probes(image_window):
        pixels, valid_mask = read_window(probe)
        colors = pixels.reshape(len(pixels), -1)
        if valid_mask.all() and (colors == colors[:, :1]).all():
            counts[tuple(colors[:, 0].tolist())] += 1
    # Black needs no connection to the border: `ImageScene` treats all wide black regions as fill.
    return [np.array(color) for color, count in counts.items() if count >= MIN_FILL_PROBE_COUNT and any(color)]


def _list_border_probes(image_window: Window) -> list[Window]:
    """Short runs of border cells, in row order."""
    row_count, column_count = image_window.shape
    if min(row_count, column_count) < PROBE_LENGTH_CELLS:
        return []
    tops, lefts = (
        np.linspace(0, length - PROBE_LENGTH_CELLS, PROBES_PER_SIDE).astype(int).tolist()
        for length in image_window.shape
    )
    probes = [Window(row, left, row + 1, left + PROBE_LENGTH_CELLS) for row in (0, row_count - 1) for left in lefts]
    for column in (0, column_count - 1):
        probes += [Window(top, column, top + PROBE_LENGTH_CELLS, column + 1) for top in tops]
    return sorted(probes)


def _match_color(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8 and color.min() >= 255 - WHITE_TOLERANCE_LEVELS:
        return (pixels >= color.min() - WHITE_TOLERANCE_LEVELS).all(axis=0)
    return (pixels == color.astype(pixels.dtype)[:, None, None]).all(axis=0)


def find_border_fill(
    pixels: np.ndarray, window: Window, colors: Sequence[np.ndarray], read_window: WindowReader, image_window: Window
) -> np.ndarray:
    """The mask of the regions of `pixels` that have one of `colors` and extend to the border of `image_window`."""
    fill_mask = np.zeros(window.shape, bool)
    for color in colors:
        labels, region_count = ndimage.label(_match_color(pixels, color))
        is_fill = np.zeros(region_count + 1, bool)
        # In the order of the fields of `Window`: top, left, bottom, right.
        for side, edge in enumerate((labels[0], labels[:, 0], labels[-1], labels[:, -1])):
            for label in np.unique(edge[edge > 0]).tolist():
                offsets = np.flatnonzero(edge == label)
                if window[side] == image_window[side]:
                    is_fill[label] |= len(offsets) >= MIN_BORDER_CONTACT_CELLS or label in (edge[0], edge[-1])
                elif not is_fill[label] and len(offsets) >= MIN_SEAM_CONTACT_CELLS:
                    # The region is fill if it continues along a ray from the middle or either end of the contact.
                    ray_offsets = offsets[[len(offsets) // 2, 0, -1]].tolist()
                    rays = (_build_ray(window, side, offset) for offset in ray_offsets)
                    is_fill[label] = any(
                        _is_all_fill(ray.intersection(image_window), color, read_window) for ray in rays
                    )
        fill_mask |= is_fill[labels]
    return fill_mask


def _build_ray(window: Window, side: int, offset: int) -> Window:
    """A line of cells that leaves `window` at `offset` along a side: 0 top, 1 left, 2 bottom, 3 right."""
    row, column = window.top + offset, window.left + offset
    return (
        Window(window.top - MAX_ROOF_LENGTH_CELLS, column, window.top, column + 1),
        Window(row, window.left - MAX_ROOF_LENGTH_CELLS, row + 1, window.left),
        Window(window.bottom, column, window.bottom + MAX_ROOF_LENGTH_CELLS, column + 1),
        Window(row, window.right, row + 1, window.right + MAX_ROOF_LENGTH_CELLS),
    )[side]


def _is_all_fill(ray: Window, color: np.ndarray, read_window: WindowReader) -> bool:
    pixels, valid_mask = read_window(ray)
    return bool((_match_color(pixels, color) | ~valid_mask).all())


def add_resampling_margin(fill_mask: np.ndarray, margin_cells: int) -> np.ndarray:
    """Adds the cells into which resampling has mixed the fill's value."""
    return dilate(fill_mask, margin_cells) if fill_mask.any() else fill_mask
