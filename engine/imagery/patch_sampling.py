"""Samples patches across a large image, to estimate its statistics without reading all of it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..core.grid import Window
from ..runtime.progress import Progress

SAMPLE_SIDE_CELLS = 128
# Windows per side. Tried in order, until a lattice yields MIN_PATCH_COUNT patches.
LATTICE_SIZES = (6, 16, 48)
MIN_PATCH_COUNT = 1000
SEARCH_SIDE_CELLS = 1024
# An exhaustive search stops at this many patches, drawn from several search windows.
SEARCH_PATCH_COUNT = 16_000

# Returns the patches of a window, as `extract_patches` does.
PatchReader = Callable[[Window], np.ndarray]
# Returns False if a window is certainly empty.
DataPredicate = Callable[[Window], bool]


def sample_patches(
    area: Window, read_patches: PatchReader, may_have_data: DataPredicate, progress: Progress
) -> np.ndarray:
    """Return patches from all over `area`, shape (band, patch, pixel), or an empty array if it has no data."""
    for lattice_size in LATTICE_SIZES:
        windows = [window for window in _build_lattice(area, lattice_size) if may_have_data(window)]
        samples = [read_patches(window) for window in progress.track(windows)]
        if sum(sample.shape[1] for sample in samples) >= MIN_PATCH_COUNT:
            return np.concatenate(samples, axis=1)
    if math.sqrt(area.size) > LATTICE_SIZES[-1] * SAMPLE_SIDE_CELLS:
        # The densest lattice has gaps, which may contain data.
        samples = _search_patches(list(_list_data_windows(area, may_have_data, progress)), read_patches, progress)
    return np.concatenate(samples, axis=1) if samples else np.empty(0)


def _build_lattice(area: Window, lattice_size: int) -> list[Window]:
    """Return about `lattice_size` x `lattice_size` small windows, spread evenly over `area`."""
    spacing = max(math.sqrt(area.size) / lattice_size, SAMPLE_SIDE_CELLS)

    def list_offsets(start: int, length: int) -> list[int]:
        count = max(round(length / spacing), 1)
        return [start + int((index + 0.5) * length / count) - SAMPLE_SIDE_CELLS // 2 for index in range(count)]

    row_count, column_count = area.shape
    return [
        Window(top, left, top + SAMPLE_SIDE_CELLS, left + SAMPLE_SIDE_CELLS).intersection(area)
        for top in list_offsets(area.top, row_count)
        for left in list_offsets(area.left, column_count)
    ]


def _search_patches(windows: list[Window], read_patches: PatchReader, progress: Progress) -> list[np.ndarray]:
    samples = []
    patch_count = 0
    # A random order spreads the sample over the whole area.
    for index in progress.track(np.random.default_rng(0).permutation(len(windows)).tolist()):
        patches = read_patches(windows[index])
        samples.append(patches)
        patch_count += patches.shape[1]
        if patch_count >= SEARCH_PATCH_COUNT:
            break
    return samples


def _list_data_windows(area: Window, may_have_data: DataPredicate, progress: Progress) -> Iterator[Window]:
    """Yield the leaves of a quadtree over `area` that may have data."""
    progress.check_canceled()
    if not may_have_data(area):
        return
    if max(area.shape) <= SEARCH_SIDE_CELLS:
        yield area
        return
    depth = math.ceil(math.log2(max(area.shape) / SEARCH_SIDE_CELLS))
    for quadrant in area.split_into_tiles(SEARCH_SIDE_CELLS * 2 ** (depth - 1)):
        yield from _list_data_windows(quadrant, may_have_data, progress)
