"""Orthogonalizes polygons in any CRS, within a tolerance in meters.

Adjacent polygons are grouped into blocks. Each block is transformed to a local metric frame whose unit, the cell, is
the tolerance, fitted there by `bounded_fitting`, and transformed back.
"""

import numpy as np
import shapely

from ..core.crs import compute_ground_jacobians
from ..core.grouping import group_indices, label_connected_components
from ..core.polygons import find_intersecting_pairs, repair_polygons
from ..runtime.progress import NULL_PROGRESS, Progress
from .bounded_fitting import ADJACENCY_TOLERANCE_CELLS, are_overlapping, fit_block, fit_polygons
from .displacement import transfer_z

POLYGONS_PER_BATCH = 1000


def regularize_polygons(
    geometries: np.ndarray, crs: str | None, tolerance: float, progress: Progress = NULL_PROGRESS
) -> np.ndarray:
    """Return one geometry for each of `geometries`, shape (n,), in the same CRS. One with no area is unchanged.

    `tolerance` is the maximum displacement of a vertex: in meters, or in coordinate units if `crs` is None.
    """
    repaired = repair_polygons(shapely.force_2d(geometries))
    polygons, geometry_indices = shapely.get_parts(repaired, return_index=True)
    has_area = ~shapely.is_empty(polygons)
    polygons, geometry_indices = polygons[has_area], geometry_indices[has_area]
    result = geometries.copy()
    if not len(polygons):
        return result

    origins = shapely.bounds(polygons)[:, :2]
    jacobians = compute_ground_jacobians(crs, origins) if crs else np.tile(np.eye(2), (len(polygons), 1, 1))
    # Shape (polygon, 2, 2): from CRS units to cells.
    matrices = jacobians / tolerance
    blocks = _group_adjacent_polygons(polygons, ADJACENCY_TOLERANCE_CELLS / np.abs(matrices).max())
    # All members of a block use the frame of the first, so that shared vertices stay identical.
    frame_indices = np.empty(len(polygons), int)
    frame_indices[np.concatenate(blocks)] = np.repeat([block[0] for block in blocks], [len(block) for block in blocks])
    matrices, origins = matrices[frame_indices], origins[frame_indices]

    fitted = _fit_blocks(_transform_to_cells(polygons, matrices, origins), blocks, progress)
    fitted = repair_polygons(_transform_from_cells(fitted, matrices, origins))
    _remove_new_overlaps(fitted, polygons, frame_indices)
    for indices in group_indices(geometry_indices):
        geometry = fitted[indices[0]] if len(indices) == 1 else shapely.union_all(fitted[indices])
        result[geometry_indices[indices[0]]] = geometry
    return transfer_z(result, geometries)


def _group_adjacent_polygons(polygons: np.ndarray, max_distance: float) -> list[np.ndarray]:
    """Return the polygon indices of each block. An isolated polygon is a block of one."""
    pairs = shapely.STRtree(polygons).query(polygons, "dwithin", max_distance)
    first, second = pairs[:, pairs[0] < pairs[1]]
    is_adjacent = ~are_overlapping(polygons[first], polygons[second])
    return group_indices(label_connected_components(first[is_adjacent], second[is_adjacent], len(polygons)))


def _fit_blocks(polygons: np.ndarray, blocks: list[np.ndarray], progress: Progress) -> np.ndarray:
    fitted = polygons.copy()
    isolated_indices = np.array([block[0] for block in blocks if len(block) == 1], int)
    isolated_fraction = len(isolated_indices) / len(polygons)
    for start in progress.subrange(0, isolated_fraction).track(range(0, len(isolated_indices), POLYGONS_PER_BATCH)):
        batch = isolated_indices[start : start + POLYGONS_PER_BATCH]
        fitted[batch] = fit_polygons(polygons[batch])
    for block in progress.subrange(isolated_fraction, 1).track([block for block in blocks if len(block) > 1]):
        fitted[block] = fit_block(polygons[block])
    return fitted


def _remove_new_overlaps(fitted: np.ndarray, originals: np.ndarray, block_labels: np.ndarray) -> None:
    """Clip, in place, the larger of two `fitted` polygons of different blocks whose `originals` were disjoint."""
    for first, second in zip(*find_intersecting_pairs(fitted), strict=True):
        if block_labels[first] != block_labels[second] and not originals[first].intersects(originals[second]):
            larger, smaller = (first, second) if fitted[first].area > fitted[second].area else (second, first)
            fitted[larger] = fitted[larger].difference(fitted[smaller])


def _transform_to_cells(polygons: np.ndarray, matrices: np.ndarray, origins: np.ndarray) -> np.ndarray:
    vertex_counts = shapely.get_num_coordinates(polygons)
    vertex_matrices = matrices.repeat(vertex_counts, axis=0)
    vertex_origins = origins.repeat(vertex_counts, axis=0)
    return shapely.transform(polygons, lambda points: _apply_matrices(vertex_matrices, points - vertex_origins))


def _transform_from_cells(polygons: np.ndarray, matrices: np.ndarray, origins: np.ndarray) -> np.ndarray:
    vertex_counts = shapely.get_num_coordinates(polygons)
    vertex_matrices = np.linalg.inv(matrices).repeat(vertex_counts, axis=0)
    vertex_origins = origins.repeat(vertex_counts, axis=0)
    return shapely.transform(polygons, lambda points: _apply_matrices(vertex_matrices, points) + vertex_origins)


def _apply_matrices(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Multiply each of `points`, shape (n, 2), by its own matrix, shape (n, 2, 2)."""
    return matrices[:, :, 0] * points[:, :1] + matrices[:, :, 1] * points[:, 1:]
