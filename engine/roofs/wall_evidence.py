"""Rasterizes a block's roof planes, and scores each cell as the location of a party wall."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import cKDTree
from shapely.geometry.polygon import orient

from .planes import UNASSIGNED, evaluate_planes, segment_planes

CELL_SIZE_M = 0.3
# A cell takes the plane of the nearest roof point within this distance, or within two point spacings.
MAX_FILL_DISTANCE_M = 1.0
# The planes on both sides of a cell are compared at each of these distances.
COMPARISON_OFFSETS_CELLS = (1, 2, 3)
# The evidence of a step rises from 0 to 1 between these heights.
STEP_RANGE_M = (0.05, 0.25)
# The increase of the gradient across a valley, and the least gradient on each side of a ridge.
MIN_VALLEY_GRADIENT_CHANGE = 0.3
MIN_RIDGE_GRADIENT = 0.15
MIN_PITCH_GRADIENT = 0.25
# The edge of a single slope is as often that of a dormer or an extension as it is a party wall.
EAVE_EVIDENCE = 0.55
# An annex is lower than `MAX_ANNEX_HEIGHT_M`, and than this fraction of the highest roof within the radius.
MAX_ANNEX_HEIGHT_M = 4.5
MAX_FLAT_ANNEX_HEIGHT_M = 6.5
MAX_ANNEX_HEIGHT_FRACTION = 0.66
ANNEX_RADIUS_M = 7.5
# A point between these heights above its roof plane is on a chimney or a parapet.
PROTRUSION_RANGE_M = (0.25, 2.5)
# A smaller plane is the top of a chimney or the like.
MIN_PLANE_AREA_M2 = 2.0
# A region has a neighbor where the roof this far outside it has this fraction of the height this far inside.
NEIGHBOR_DISTANCE_M = 1.5
MIN_NEIGHBOR_HEIGHT_FRACTION = 0.75


class RoofGrid(NamedTuple):
    """A region's roof in a rotated frame. The arrays are (across, along): each row is a candidate wall line."""

    # Shape (2, 2): the unit vectors across and along the walls.
    axes: np.ndarray
    # The coordinates of the first cell's center on `axes`.
    origin: np.ndarray
    is_inside: np.ndarray
    # The main body of a house: inside, with a roof plane, and not on an annex.
    is_body: np.ndarray
    is_annex: np.ndarray
    is_protrusion: np.ndarray
    # Meters above the ground. NaN, like the gradients, in a cell with no roof plane.
    heights: np.ndarray
    across_gradients: np.ndarray
    along_gradients: np.ndarray

    def to_coordinates(self, indices: np.ndarray) -> np.ndarray:
        """Transform fractional (row, column) indices, shape (..., 2), to the block's frame."""
        return (self.origin + indices * CELL_SIZE_M) @ self.axes


@dataclass(frozen=True, kw_only=True)
class RoofSurface:
    """A block's roof planes as rasters of shape (x, y)."""

    origin: np.ndarray
    # Shape (planes + 1, 3). The last plane is NaN, and the label `UNASSIGNED` indexes it.
    planes: np.ndarray
    # Shapes (planes, 2) and (planes,).
    plane_centers: np.ndarray
    plane_areas: np.ndarray
    labels: np.ndarray
    is_annex: np.ndarray
    is_protrusion: np.ndarray

    @classmethod
    def from_points(cls, block: shapely.Polygon, points: np.ndarray) -> "RoofSurface | None":
        """Return None if `points` (points, 3), in meters with z above the ground, contain no roof plane."""
        density = len(points) / block.area
        segmentation = segment_planes(points, density)
        if not len(segmentation.planes):
            return None
        origin, centers = _create_cell_centers(shapely.get_coordinates(block))
        is_inside = shapely.contains_xy(block, centers[..., 0], centers[..., 1])
        is_member = segmentation.labels != UNASSIGNED
        counts = np.bincount(segmentation.labels[is_member])
        sums = [np.bincount(segmentation.labels[is_member], column) for column in points[is_member, :2].T]
        is_assigned = is_member & (counts[segmentation.labels] >= min(MIN_PLANE_AREA_M2 * density, counts.max()))
        max_distance = max(MAX_FILL_DISTANCE_M, 2 / np.sqrt(density))
        _, nearest = cKDTree(points[is_assigned, :2]).query(centers, distance_upper_bound=max_distance)
        labels = np.where(is_inside, np.append(segmentation.labels[is_assigned], UNASSIGNED)[nearest], UNASSIGNED)
        planes = np.vstack([segmentation.planes, np.full(3, np.nan)])
        heights = evaluate_planes(planes[labels], centers)

        cells = tuple(np.rint((points[:, :2] - origin) / CELL_SIZE_M).astype(int).T)
        clearances = points[:, 2] - heights[cells]
        is_raised = ~is_assigned & (clearances > PROTRUSION_RANGE_M[0]) & (clearances < PROTRUSION_RANGE_M[1])
        is_protrusion = np.zeros(labels.shape, bool)
        is_protrusion[tuple(index[is_raised] for index in cells)] = True
        is_annex = _find_annexes(labels, heights, planes)[labels]
        return cls(
            origin=origin,
            planes=planes,
            plane_centers=np.transpose(sums / counts),
            plane_areas=counts / density,
            labels=labels,
            is_annex=is_annex,
            is_protrusion=is_protrusion,
        )

    def list_slope_vectors(self, region: shapely.Polygon) -> np.ndarray:
        """Return the slope direction of each pitched plane centered in `region`, scaled to the plane's side length."""
        gradients = self.planes[:-1, :2]
        magnitudes = np.linalg.norm(gradients, axis=1)
        is_selected = shapely.contains_xy(region, *self.plane_centers.T) & (magnitudes > MIN_PITCH_GRADIENT)
        return (
            gradients[is_selected]
            * (np.sqrt(self.plane_areas) / magnitudes.clip(MIN_PITCH_GRADIENT))[is_selected, None]
        )

    def list_attached_edges(self, region: shapely.Polygon) -> np.ndarray:
        """Return the vectors, shape (edges, 2), of short edges of `region` that have another high roof behind them."""
        vertices = shapely.get_coordinates(orient(region).exterior.segmentize(NEIGHBOR_DISTANCE_M))
        edges = np.diff(vertices, axis=0)
        normals = edges[:, ::-1] * [1, -1] / np.linalg.norm(edges, axis=1, keepdims=True).clip(1e-9)
        inner, outer = (vertices[:-1] + edges / 2 + sign * NEIGHBOR_DISTANCE_M * normals for sign in (-1, 1))
        inner_heights, outer_heights = (
            evaluate_planes(self.planes[self.labels.take(self._find_cells(samples))], samples)
            for samples in (inner, outer)
        )
        return edges[outer_heights > MIN_NEIGHBOR_HEIGHT_FRACTION * inner_heights]

    def _find_cells(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the flat index of the nearest cell to each of `coordinates` (..., 2)."""
        indices = np.rint((coordinates - self.origin) / CELL_SIZE_M).astype(int)
        return np.ravel_multi_index((indices[..., 0], indices[..., 1]), self.labels.shape, mode="clip")

    def resample(self, region: shapely.Polygon, normal: np.ndarray) -> RoofGrid:
        """Return the grid over `region` whose rows are perpendicular to the unit vector `normal`."""
        axes = np.array([normal, [-normal[1], normal[0]]])
        origin, centers = _create_cell_centers(shapely.get_coordinates(region) @ axes.T)
        coordinates = centers @ axes
        is_inside = shapely.contains_xy(region, coordinates[..., 0], coordinates[..., 1])
        cells = self._find_cells(coordinates)
        labels = np.where(is_inside, self.labels.take(cells), UNASSIGNED)
        gradients = self.planes[:, :2] @ axes.T
        is_annex = self.is_annex.take(cells) & is_inside
        return RoofGrid(
            axes=axes,
            origin=origin,
            is_inside=is_inside,
            is_body=(labels != UNASSIGNED) & ~is_annex,
            is_annex=is_annex,
            is_protrusion=self.is_protrusion.take(cells) & is_inside,
            heights=evaluate_planes(self.planes[labels], coordinates),
            across_gradients=gradients[labels, 0],
            along_gradients=gradients[labels, 1],
        )


def compute_wall_evidence(grid: RoofGrid) -> np.ndarray:
    """Return a value per cell: 1 at a step or a valley along its row, -1 at a ridge, and 0 within a plane."""
    evidence = np.zeros(grid.heights.shape)
    for offset in COMPARISON_OFFSETS_CELLS:
        before, after = slice(None, -2 * offset), slice(2 * offset, None)
        distance = offset * CELL_SIZE_M
        gradients_before, gradients_after = grid.across_gradients[before], grid.across_gradients[after]
        gradient_changes = gradients_after - gradients_before
        gaps = grid.heights[after] - grid.heights[before] - distance * (gradients_before + gradients_after)
        # The least vertical distance between the two planes, between the two samples: 0 if they intersect there.
        steps = np.abs(gaps) - (distance + CELL_SIZE_M) * np.abs(gradient_changes)
        values = np.nan_to_num(np.interp(steps, STEP_RANGE_M, (0, 1)))
        values[gradient_changes > MIN_VALLEY_GRADIENT_CHANGE] = 1
        is_valley = (gradients_before < -MIN_RIDGE_GRADIENT) & (gradients_after > MIN_RIDGE_GRADIENT)
        is_eave = (np.abs(gradients_before) > MIN_PITCH_GRADIENT) | (np.abs(gradients_after) > MIN_PITCH_GRADIENT)
        is_gable = (
            np.fmax(np.abs(grid.along_gradients[before]), np.abs(grid.along_gradients[after])) > MIN_PITCH_GRADIENT
        )
        values[is_eave & ~is_valley & ~is_gable] *= EAVE_EVIDENCE
        is_ridge = (gradients_before > MIN_RIDGE_GRADIENT) & (gradients_after < -MIN_RIDGE_GRADIENT)
        values[is_ridge & (steps <= 0)] = -1
        evidence[offset:-offset] += values
    return evidence / len(COMPARISON_OFFSETS_CELLS)


def measure_misalignment(grid: RoofGrid) -> np.ndarray:
    """Return a value per cell: 0 where the roof is flat or slopes along a grid axis, up to 1 along a diagonal."""
    squared_gradients = grid.across_gradients**2 + grid.along_gradients**2
    products = np.nan_to_num(2 * np.abs(grid.across_gradients * grid.along_gradients))
    return products / np.fmax(squared_gradients, MIN_PITCH_GRADIENT**2)


def _create_cell_centers(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first center, and all centers (rows, columns, 2), of a grid with a margin around `coordinates`."""
    origin = coordinates.min(axis=0) - CELL_SIZE_M / 2
    row_count, column_count = (np.ptp(coordinates, axis=0) / CELL_SIZE_M).astype(int) + 3
    return origin, origin + CELL_SIZE_M * np.moveaxis(np.mgrid[:row_count, :column_count], 0, -1)


def _find_annexes(labels: np.ndarray, heights: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Return, per plane, whether it is the roof of an extension, a garage or a porch."""
    has_plane = labels != UNASSIGNED
    heights = np.where(has_plane, heights, 0)
    nearby_heights = ndimage.maximum_filter(heights, 2 * round(ANNEX_RADIUS_M / CELL_SIZE_M) + 1)
    top_heights = np.zeros(len(planes))
    np.maximum.at(top_heights, labels[has_plane], heights[has_plane])
    neighbor_heights = np.zeros(len(planes))
    np.maximum.at(neighbor_heights, labels[has_plane], nearby_heights[has_plane])
    is_flat = np.hypot(planes[:, 0], planes[:, 1]) < MIN_PITCH_GRADIENT
    max_heights = np.where(is_flat, MAX_FLAT_ANNEX_HEIGHT_M, MAX_ANNEX_HEIGHT_M)
    return (top_heights < max_heights) & (top_heights < MAX_ANNEX_HEIGHT_FRACTION * neighbor_heights)
