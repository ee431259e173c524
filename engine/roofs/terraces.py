"""Finds the party walls under a terrace's continuous roof, from repeated chimneys, dormers and rear extensions."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .wall_evidence import CELL_SIZE_M, MIN_PITCH_GRADIENT, RoofGrid, compute_wall_evidence, measure_misalignment

HOUSE_WIDTH_RANGE_M = (3.5, 8.0)
BODY_DEPTH_RANGE_M = (4.0, 15.0)
ROOF_HEIGHT_RANGE_M = (5.5, 16.0)
# The least ratio of a house's depth to its width.
MIN_ASPECT_RATIO = 1.0
# A region shorter than this, with neighbors along more than this fraction of its length, is one deep house.
MAX_HOUSE_DEPTH_M = 18
MAX_ATTACHED_FRACTION = 0.5
# A log-normal prior on the width of a house: its median, interpolated by the body's depth, and its deviation.
TYPICAL_WIDTH_M_BY_DEPTH_M = {6: 4.2, 10: 5.4}
LOG_WIDTH_STD = 0.22
# A terrace continues across this many rows whose depth is out of range.
MAX_GAP_CELLS = 8
# A pitched terrace slopes towards its front and back, on this fraction of its body.
MIN_PITCHED_FRACTION = 0.3
MAX_MISALIGNMENT = 0.3
MIN_DORMER_HEIGHT_M = 0.3
# The length of each feature along a row that counts as full evidence.
FULL_EVIDENCE_LENGTH_M = 1.5
PROFILE_SMOOTHING_M = 0.45
# The profile is sampled at this many positions per house. The count is odd, so that one is on the wall.
PHASE_COUNT = 9
# Added to the standard deviation of the profile, so that a nearly constant one gives no significant score.
PROFILE_NOISE = 0.08
# The least score, as a log likelihood ratio, for a flat terrace, a pitched one, and a pitched one in a row of houses.
MIN_SCORE = 3.0
MIN_PITCHED_SCORE = 1.0
MIN_SCORE_IN_ROW = -3.0
# A deeper roof is as likely that of a school or a hall, so it needs evidence even in a row.
MAX_TYPICAL_DEPTH_M = 12
# A shorter or less elongated roof that stands alone may be a detached house, so it needs `MIN_SCORE`.
MIN_STANDALONE_LENGTH_M = 15
MIN_STANDALONE_ELONGATION = 2.2
# A roof with dormers or extensions along this fraction of its length counts as a row of houses.
MIN_ALTERED_FRACTION = 0.5


class Terrace(NamedTuple):
    score: float
    # Shape (walls, 2, 2): a segment of each wall, in the block's frame.
    walls: np.ndarray


def find_terrace(grid: RoofGrid, party_walls: np.ndarray, *, is_in_row: bool) -> Terrace | None:
    """Return the best division of the region into houses of equal width, or None if the roof does not support one.

    `party_walls` (walls, 2) are the vectors of the region's edges that adjoin other regions.
    `is_in_row` says that the region's block has other houses, so that less evidence is required.
    """
    rows = _find_terrace_rows(grid)
    if rows is None:
        return None
    first_row, last_row = rows.start, rows.stop - 1
    is_body = grid.is_body[rows]
    depth = np.median(is_body.sum(axis=1)) * CELL_SIZE_M
    length = len(is_body) * CELL_SIZE_M
    if length < 2 * HOUSE_WIDTH_RANGE_M[0]:
        return None
    if not ROOF_HEIGHT_RANGE_M[0] <= np.percentile(grid.heights[rows][is_body], 90) <= ROOF_HEIGHT_RANGE_M[1]:
        return None
    attached_fraction = np.abs(party_walls @ grid.axes[0]).sum() / length
    if attached_fraction > MAX_ATTACHED_FRACTION and length < MAX_HOUSE_DEPTH_M:
        return None
    if measure_misalignment(grid)[rows][is_body].mean() > MAX_MISALIGNMENT:
        return None
    is_pitched = _find_pitched_cells(grid)[rows][is_body].mean() >= MIN_PITCHED_FRACTION
    profile = _compute_profile(grid)

    is_altered = (_find_dormers(grid)[rows] | grid.is_annex[rows]).sum(axis=1) * CELL_SIZE_M >= FULL_EVIDENCE_LENGTH_M
    best_score = MIN_SCORE
    if is_pitched and is_in_row and depth <= MAX_TYPICAL_DEPTH_M:
        best_score = MIN_SCORE_IN_ROW
    elif is_pitched and length >= MIN_STANDALONE_LENGTH_M and length >= MIN_STANDALONE_ELONGATION * depth:
        is_residential = depth <= MAX_TYPICAL_DEPTH_M and is_altered.mean() >= MIN_ALTERED_FRACTION
        best_score = MIN_SCORE_IN_ROW if is_residential else MIN_PITCHED_SCORE
    best_rows = None
    typical_width = np.interp(depth, list(TYPICAL_WIDTH_M_BY_DEPTH_M), list(TYPICAL_WIDTH_M_BY_DEPTH_M.values()))
    min_width, max_width = HOUSE_WIDTH_RANGE_M
    max_width = min(max_width, depth / MIN_ASPECT_RATIO)
    for house_count in range(max(int(np.ceil(length / max_width)), 2), int(length / min_width) + 1):
        wall_rows = np.linspace(first_row - 0.5, last_row + 0.5, house_count + 1)[1:-1]
        z_score = _compute_z_score(profile, wall_rows, length / house_count / CELL_SIZE_M)
        prior_deviation = np.log(length / house_count / typical_width) / LOG_WIDTH_STD
        score = (z_score * abs(z_score) - prior_deviation**2) / 2
        if score > best_score:
            best_score, best_rows = score, wall_rows
    if best_rows is None:
        return None
    segments = []
    for row in [*best_rows, first_row, last_row]:
        if len(columns := np.flatnonzero(grid.is_body[round(row)])):
            column = columns[len(columns) // 2]
            segments.append([[row, column - 1], [row, column + 1]])
    return Terrace(best_score, grid.to_coordinates(np.reshape(segments, (-1, 2, 2))))


def _find_pitched_cells(grid: RoofGrid) -> np.ndarray:
    """Return the cells of the body that slope along the rows."""
    min_gradients = np.maximum(2 * np.abs(grid.across_gradients), MIN_PITCH_GRADIENT)
    return grid.is_body & (np.abs(grid.along_gradients) > min_gradients)


def _find_terrace_rows(grid: RoofGrid) -> slice | None:
    """Return the longest run of rows whose body has the depth of a house. It ends where a terrace turns a corner."""
    depths = grid.is_body.sum(axis=1) * CELL_SIZE_M
    is_house = (depths >= BODY_DEPTH_RANGE_M[0]) & (depths <= BODY_DEPTH_RANGE_M[1])
    labels, run_count = ndimage.label(is_house | ndimage.binary_closing(is_house, iterations=MAX_GAP_CELLS // 2))
    runs = [rows for (rows,) in ndimage.find_objects(labels, run_count)]
    return max(runs, key=lambda rows: rows.stop - rows.start, default=None)


def _compute_z_score(profile: np.ndarray, wall_rows: np.ndarray, period: float) -> float:
    """Return how far the mean of `profile` at `wall_rows` exceeds its overall mean, in standard errors."""
    offsets = (np.arange(PHASE_COUNT) - PHASE_COUNT // 2) * period / PHASE_COUNT
    samples = np.interp(wall_rows[:, None] + offsets, np.arange(len(profile)), profile)
    # A pattern that repeats at every wall is not noise.
    noise = np.sqrt(samples.var(axis=0, ddof=1).mean()) if len(wall_rows) > 1 else samples.std()
    return float(
        (samples[:, PHASE_COUNT // 2].mean() - samples.mean()) * np.sqrt(len(samples)) / (noise + PROFILE_NOISE)
    )


def _find_dormers(grid: RoofGrid) -> np.ndarray:
    """Return the cells of the body that are above the terrace's median cross-section."""
    body_heights = np.ma.masked_array(grid.heights, ~grid.is_body)
    return (body_heights - np.ma.median(body_heights, axis=0) > MIN_DORMER_HEIGHT_M).filled(False)


def _compute_profile(grid: RoofGrid) -> np.ndarray:
    """Return the evidence of a wall per row: chimneys and the sides of extensions raise it, and dormers lower it."""
    is_dormer = _find_dormers(grid)
    is_near_dormer = ndimage.binary_dilation(is_dormer, iterations=2)
    steps = np.where(is_near_dormer, 0, compute_wall_evidence(grid).clip(0))
    is_outline = np.roll(grid.is_inside, 1, axis=0) != np.roll(grid.is_inside, -1, axis=0)
    profile = np.zeros(len(steps))
    for weight, feature in ((1, steps + is_outline), (3, grid.is_protrusion & ~is_near_dormer), (-1, is_dormer)):
        lengths = abs(weight) * feature.sum(axis=1) * CELL_SIZE_M
        profile += np.sign(weight) * np.minimum(lengths / FULL_EVIDENCE_LENGTH_M, 1)
    # A chimney stands beside the wall, not on it.
    return ndimage.gaussian_filter1d(ndimage.maximum_filter1d(profile, 3), PROFILE_SMOOTHING_M / CELL_SIZE_M)
