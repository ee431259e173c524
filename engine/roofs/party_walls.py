"""Finds the party walls of a block, by recursive cuts along the straight chords with the most evidence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from ..core.polygons import get_polygon_parts
from ..runtime.progress import NULL_PROGRESS, Progress
from .lines import find_axis_normals
from .subdivision import remove_narrow_parts
from .terraces import find_terrace
from .wall_evidence import CELL_SIZE_M, RoofGrid, RoofSurface, compute_wall_evidence, measure_misalignment

MIN_BODY_AREA_M2 = 16
# At least this fraction of a house is wider than `MIN_HOUSE_WIDTH_M`.
MIN_WIDE_FRACTION = 0.7
MIN_HOUSE_WIDTH_M = 2.7
# The weighted mean evidence along a party wall.
MIN_WALL_SCORE = 0.4
MIN_STRONG_WALL_SCORE = 0.6
# Chords with this fraction of the best score, and its direction, are cut in the same pass.
MIN_PARALLEL_SCORE_FRACTION = 0.8
# The weight of a cell on or beside an annex, relative to one between two main bodies.
ANNEX_WEIGHT = 0.25
# The least evidence within an annex, which lets a chord separate two rows that their extensions join.
MIN_ANNEX_EVIDENCE = 0.5
# The step from a house down to an annex is usually its own rear wall.
MAX_ANNEX_STEP_EVIDENCE = 0.3
# Subtracted from the evidence where a chord crosses a sloping roof diagonally.
MISALIGNMENT_PENALTY = 0.5
# This length with no evidence is added to each chord, which penalizes short ones.
PRIOR_LENGTH_M = 1.0
# The roofs on both sides of a chord are sampled at this distance.
SIDE_OFFSET_CELLS = 4
PEAK_WINDOW_CELLS = 5
# A region is cut by subtracting a chord of this half-width, so that a chord also opens a ring around a courtyard.
CUT_HALF_WIDTH_M = 0.001
# A chord extends this far beyond its region, so that it crosses the outline or an earlier chord.
CHORD_OVERSHOOT_M = 0.02
# A block with this many walls is a row of houses.
MIN_ROW_WALL_COUNT = 2


class _Candidate(NamedTuple):
    score: float
    # Shape (2, 2), in the block's frame.
    endpoints: np.ndarray


class _RegionCutter:
    """Cuts a region along chords, and rejects a chord that leaves a part too small or too narrow for a house."""

    def __init__(self, region: shapely.Polygon, surface: RoofSurface) -> None:
        edges = np.diff(shapely.get_coordinates(region.exterior), axis=0)
        normals = find_axis_normals(np.concatenate([edges, surface.list_slope_vectors(region)]))
        self.grids = [surface.resample(region, normal) for normal in normals]
        self._candidates = list(map(_list_candidates, self.grids))
        self._surface = surface
        self.parts = [region]
        self.walls: list[shapely.LineString] = []
        self._body_coordinates = self.grids[0].to_coordinates(np.argwhere(self.grids[0].is_body))

    def cut_strong_chords(self) -> None:
        self._cut_best_chords(range(len(self.grids)), MIN_STRONG_WALL_SCORE)

    def cut_weak_chords(self, *, is_in_row: bool) -> None:
        """In a terrace, cut only across the ridge, and into equal houses if there is no chord."""
        party_walls = self._surface.list_attached_edges(self.parts[0])
        terraces = {
            index: terrace
            for index, grid in enumerate(self.grids)
            if (terrace := find_terrace(grid, party_walls, is_in_row=is_in_row))
        }
        if terraces:
            index = max(terraces, key=lambda index: terraces[index].score)
            self._cut_best_chords([index], MIN_WALL_SCORE)
            for endpoints in [] if self.walls else terraces[index].walls:
                self._cut_chord(endpoints)
        if not self.walls:
            self._cut_best_chords(range(len(self.grids)), MIN_WALL_SCORE)

    def _cut_best_chords(self, grid_indices: Iterable[int], min_score: float) -> None:
        """Cut the best valid chord, and the parallel ones that score nearly as high."""
        candidates = [(candidate, index) for index in grid_indices for candidate in self._candidates[index]]
        best_index = None
        for candidate, index in sorted(candidates, key=lambda item: -item[0].score):
            if candidate.score < min_score:
                break
            if best_index in (None, index) and self._cut_chord(candidate.endpoints) and best_index is None:
                best_index = index
                min_score = max(min_score, MIN_PARALLEL_SCORE_FRACTION * candidate.score)

    def _cut_chord(self, endpoints: np.ndarray) -> bool:
        """Cut the part that contains the midpoint of `endpoints`, and return whether the chord was accepted."""
        indices = np.flatnonzero(shapely.contains_xy(self.parts, *endpoints.mean(axis=0)))
        if not len(indices):
            return False
        region = self.parts[indices[0]]
        wall = _clip_chord(region, endpoints)
        parts = get_polygon_parts(region.difference(wall.buffer(CUT_HALF_WIDTH_M, cap_style="flat")))
        if len(parts) == 1 and len(parts[0].interiors) >= len(region.interiors):
            return False
        if not all(map(self._can_be_house, parts)):
            return False
        self.parts[indices[0] : indices[0] + 1] = parts
        self.walls.append(wall)
        return True

    def _can_be_house(self, part: shapely.Polygon) -> bool:
        if (
            part.area < MIN_BODY_AREA_M2
            or remove_narrow_parts(part, MIN_HOUSE_WIDTH_M).area < MIN_WIDE_FRACTION * part.area
        ):
            return False
        return shapely.contains_xy(part, *self._body_coordinates.T).sum() * CELL_SIZE_M**2 >= MIN_BODY_AREA_M2


def find_party_walls(
    block: shapely.Polygon, surface: RoofSurface, progress: Progress = NULL_PROGRESS
) -> list[shapely.LineString]:
    """Return straight lines, each of which crosses the outline of `block` or another line at both ends."""
    walls: list[shapely.LineString] = []
    regions = [block]
    # The regions with no strong chord are deferred, since their treatment depends on the number of walls.
    deferred: list[_RegionCutter] = []
    while regions or deferred:
        progress.check_canceled()
        if regions:
            cutter = _RegionCutter(regions.pop(), surface)
            cutter.cut_strong_chords()
            if not cutter.walls:
                deferred.append(cutter)
        else:
            cutter = deferred.pop()
            cutter.cut_weak_chords(is_in_row=len(walls) >= MIN_ROW_WALL_COUNT)
        if cutter.walls:
            walls += cutter.walls
            regions += [part for part in cutter.parts if part.area >= 2 * MIN_BODY_AREA_M2]
    return walls


def _clip_chord(region: shapely.Polygon, endpoints: np.ndarray) -> shapely.LineString:
    """Return the chord of `region` through the midpoint of `endpoints`, in their direction."""
    midpoint = endpoints.mean(axis=0)
    direction = (endpoints[1] - endpoints[0]) / np.linalg.norm(endpoints[1] - endpoints[0])
    line = shapely.LineString(midpoint + np.outer([-region.length, region.length], direction))
    chords = shapely.get_parts(line.intersection(region))
    chord = chords[shapely.distance(chords, shapely.Point(midpoint)).argmin()]
    positions = (shapely.get_coordinates(chord) - midpoint) @ direction
    limits = [positions.min() - CHORD_OVERSHOOT_M, positions.max() + CHORD_OVERSHOOT_M]
    return shapely.LineString(midpoint + np.outer(limits, direction))


def _list_candidates(grid: RoofGrid) -> list[_Candidate]:
    """Return the runs of inside cells, along the rows of `grid`, whose score is a local maximum above the minimum."""
    evidence = compute_wall_evidence(grid)
    before, after = (np.roll(grid.is_annex, shift, axis=0) for shift in (SIDE_OFFSET_CELLS, -SIDE_OFFSET_CELLS))
    weights = np.where(before | after, ANNEX_WEIGHT, 1.0)
    evidence[before ^ after] = np.minimum(evidence[before ^ after], MAX_ANNEX_STEP_EVIDENCE)
    evidence[before & after] = np.maximum(evidence[before & after], MIN_ANNEX_EVIDENCE)
    evidence -= MISALIGNMENT_PENALTY * measure_misalignment(grid)
    # The margin of the grid separates the runs of consecutive rows.
    bounds = np.flatnonzero(np.diff(grid.is_inside.ravel())) + 1
    if not len(bounds):
        return []
    starts, ends = bounds.reshape(-1, 2).T
    sums, totals = (np.add.reduceat(values.ravel(), bounds)[::2] for values in (weights * evidence, weights))
    scores = sums / (totals + PRIOR_LENGTH_M / CELL_SIZE_M)
    raster = np.zeros(evidence.shape)
    raster[grid.is_inside] = np.repeat(scores, ends - starts)
    maxima = ndimage.maximum_filter1d(raster, PEAK_WINDOW_CELLS, axis=0).ravel()[(starts + ends) // 2]
    selected = np.flatnonzero((scores >= MIN_WALL_SCORE) & (scores >= maxima) & (ends - starts > 1))
    indices = np.stack(np.divmod(np.column_stack([starts, ends - 1])[selected], raster.shape[1]), axis=-1)
    return list(map(_Candidate, scores[selected].tolist(), grid.to_coordinates(indices)))
