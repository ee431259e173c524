"""Splits a block into houses: cuts it at the party walls, and joins wings and extensions to their houses again."""

import numpy as np
import shapely

from ..runtime.progress import NULL_PROGRESS, Progress
from .party_walls import MIN_BODY_AREA_M2, MIN_HOUSE_WIDTH_M, find_party_walls
from .subdivision import create_faces, measure_shared_lengths, merge_faces
from .thinning import thin_points
from .wall_evidence import RoofSurface

# A house's height is this percentile of its points, which is near its ridge.
TOP_PERCENTILE = 90
# An extension is this much lower than its house, and adjoins the house's shorter side.
MIN_EXTENSION_DROP_M = 1.5
MAX_EXTENSION_AREA_M2 = 45
MAX_MERGED_AREA_M2 = 150
# Two faces of a similar height are one house if their union is this small, and this deep for their common wall.
MAX_LEVEL_AREA_M2 = 90
MIN_MERGED_ASPECT_RATIO = 2.0
# A block up to this area is a detached house, unless it has a pair of attached houses.
MAX_DETACHED_AREA_M2 = 400
# Two attached houses both have this height, similar areas, and a wall that is long for the larger one's area.
MIN_ATTACHED_HEIGHT_M = 6.0
MIN_ATTACHED_AREA_RATIO = 0.45
MIN_ATTACHED_ASPECT_RATIO = 1.0
# A block with a larger fraction of lower faces is one house with wings.
MAX_LOW_WING_FRACTION = 0.25


def split_block(
    block: shapely.Polygon, points: np.ndarray, progress: Progress = NULL_PROGRESS
) -> list[shapely.Polygon]:
    """Return polygons that cover `block`, one per house.

    `points` (points, 3) are the roof points in it. Coordinates are in meters from a nearby origin on the ground.
    """
    if block.area < 2 * MIN_BODY_AREA_M2 or not len(points):
        return [block]
    if block.area <= MAX_DETACHED_AREA_M2 and points[:, 2].max() < MIN_ATTACHED_HEIGHT_M:
        return [block]
    points = thin_points(points, block.area)
    surface = RoofSurface.from_points(block, points)
    if surface is None or not (walls := find_party_walls(block, surface, progress)):
        return [block]
    faces = create_faces(block, walls)
    areas = shapely.area(faces)
    heights = np.array([_measure_height(face, points) for face in faces])
    neighbors = measure_shared_lengths(faces)
    if block.area <= MAX_DETACHED_AREA_M2 and not _has_attached_houses(areas, heights, neighbors):
        return [block]
    return merge_faces(faces, _label_houses(areas, heights, neighbors))


def _measure_height(face: shapely.Polygon, points: np.ndarray) -> float:
    z = points[shapely.contains_xy(face, points[:, 0], points[:, 1]), 2]
    return float(np.percentile(z, TOP_PERCENTILE)) if len(z) else 0.0


def _has_attached_houses(areas: np.ndarray, heights: np.ndarray, neighbors: list[dict[int, float]]) -> bool:
    if areas[heights < MIN_ATTACHED_HEIGHT_M].sum() > MAX_LOW_WING_FRACTION * areas.sum():
        return False
    return any(
        min(heights[index], heights[other]) >= MIN_ATTACHED_HEIGHT_M
        and MIN_ATTACHED_AREA_RATIO * areas[other] <= areas[index] <= areas[other]
        and length**2 >= MIN_ATTACHED_ASPECT_RATIO * areas[other]
        for index, lengths in enumerate(neighbors)
        for other, length in lengths.items()
    )


def _label_houses(areas: np.ndarray, heights: np.ndarray, neighbors: list[dict[int, float]]) -> np.ndarray:
    """Return a label per face. The rear part of a house, or a sliver, takes the label of its neighbor."""
    labels = np.arange(len(areas))
    house_areas = areas.copy()
    for index in np.argsort(heights, kind="stable").tolist():
        lengths = {
            other: length
            for other, length in neighbors[index].items()
            if labels[other] != labels[index]
            and (
                areas[index] < MIN_BODY_AREA_M2
                or (
                    _is_rear_part(areas[[index, other]], heights[other] - heights[index], length)
                    and house_areas[labels[[index, other]]].sum() <= MAX_MERGED_AREA_M2
                )
            )
        }
        if lengths:
            target = labels[max(lengths, key=lengths.__getitem__)]
            house_areas[target] += house_areas[labels[index]]
            labels[labels == labels[index]] = target
    return labels


def _is_rear_part(areas: np.ndarray, drop: float, wall_length: float) -> bool:
    """`areas` are those of a face and of its neighbor, which is `drop` meters higher."""
    if drop < 0 or wall_length < MIN_HOUSE_WIDTH_M:
        return False
    if drop >= MIN_EXTENSION_DROP_M and areas[0] <= MAX_EXTENSION_AREA_M2:
        return wall_length**2 < areas[1]
    return areas.sum() >= MIN_MERGED_ASPECT_RATIO * wall_length**2 and areas.sum() <= MAX_LEVEL_AREA_M2
