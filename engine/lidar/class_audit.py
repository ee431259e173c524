"""Validates a point cloud's classes against its geometry, once for the whole data set.

The counts come from a fixed sample of windows, so the result is the same for any file layout, and on a cluster.
"""

import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy import ndimage

from ..core.morphology import apply_opening, erode
from ..elevation.ground_filter import GROUND_CLASS_RADIUS_CELLS, MIN_OBJECT_HEIGHT_M, filter_ground, find_raised_ground
from ..runtime.progress import Progress
from .binning import CellStatistics, downsample_maximum, merge_flags
from .points import BRIDGE, BUILDING, GROUND, HAS_LATER_RETURN, OTHER_OBJECT, VEGETATION

CLASS_NAMES = {
    GROUND: "ground (2)",
    BUILDING: "building (6)",
    VEGETATION: "vegetation (3-5)",
    BRIDGE: "bridge (17)",
    OTHER_OBJECT: "other objects (water, wires and so on)",
}
# The ground class is rejected if a larger fraction of it lies on objects.
MAX_RAISED_GROUND_FRACTION = 0.05
# These classes are rejected if a larger fraction lies at ground level. Older files use 17 for flight line overlap.
MAX_GROUND_LEVEL_BUILDING_FRACTION = 0.25
MAX_GROUND_LEVEL_BRIDGE_FRACTION = 0.15
# The building class is incomplete if a larger fraction of the roof-like cells is unclassified.
MAX_UNCLASSIFIED_ROOF_FRACTION = 0.1
GROUND_LEVEL_TOLERANCE_M = 0.5
# The ground has been removed if a larger fraction of the points lies in small islands in mostly empty windows.
MAX_ISLAND_FRACTION = 0.5
MAX_ISLAND_CELLS = 1250
MAX_ISLAND_OCCUPANCY = 0.6
# The elevation range within one coarse cell of a roof.
MAX_ROOF_RELIEF_M = 2.5
# Ground class points this far above a cell's lowest point are vegetation.
MIN_CANOPY_HEIGHT_M = 2 * MIN_OBJECT_HEIGHT_M
# In a sparser point cloud, an empty coarse cell is no evidence.
MIN_OCCUPIED_CELLS_PER_COARSE_CELL = 3
MIN_EVIDENCE_CELLS = 25


@dataclass(frozen=True)
class ClassCounts:
    """Numbers of coarse cells. Those of separate windows add up."""

    ground: int = 0
    raised_ground: int = 0
    building: int = 0
    ground_level_building: int = 0
    roof: int = 0
    unclassified_roof: int = 0
    bridge: int = 0
    ground_level_bridge: int = 0
    occupied: int = 0
    island: int = 0

    def __add__(self, other: "ClassCounts") -> "ClassCounts":
        return ClassCounts(*map(operator.add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class ClassAudit:
    """`trusted_flags` has the flags that occur in the point cloud and agree with its geometry."""

    trusted_flags: int
    is_building_class_complete: bool
    has_ground_points: bool


def count_class_cells(statistics: CellStatistics, present_flags: int) -> ClassCounts:
    """Count the evidence in one window. `present_flags` is the union over the whole point cloud."""
    min_z = statistics.coarse_min_z
    max_z = downsample_maximum(statistics.max_z)
    flags = merge_flags(statistics.flags)
    ground_z = statistics.classified_ground_z
    has_points = np.isfinite(min_z)
    is_ground = np.isfinite(ground_z)
    if not has_points.any():
        return ClassCounts()
    is_raised_ground = find_raised_ground(min_z, ground_z)
    # Vegetation that is labeled as ground: pulses pass through it to far lower returns.
    is_raised_ground |= (ground_z - min_z > MIN_CANOPY_HEIGHT_M) & (flags & HAS_LATER_RETURN > 0)
    is_building = flags & BUILDING > 0
    is_bridge = flags & BRIDGE > 0
    is_unclassified = flags <= HAS_LATER_RETURN  # The class flags are the higher bits.
    is_ground_level = np.zeros_like(has_points)
    is_roof = np.zeros_like(has_points)
    if present_flags & BUILDING:
        geometric_ground = filter_ground(min_z)
        is_ground_level = max_z - geometric_ground < GROUND_LEVEL_TOLERANCE_M
        is_object = has_points & (min_z - geometric_ground > MIN_OBJECT_HEIGHT_M)
        is_roof = apply_opening(is_object & (max_z - min_z < MAX_ROOF_RELIEF_M), 1)
        if present_flags & GROUND:
            # The filter may take a wide roof for ground, so only cells near the ground class are evidence.
            nearby_ground = erode(np.where(is_ground, ground_z, np.inf), GROUND_CLASS_RADIUS_CELLS)
            is_building &= np.isfinite(nearby_ground)
            is_ground_level &= max_z < nearby_ground + MIN_OBJECT_HEIGHT_M
    is_dense = np.isfinite(statistics.min_z).sum() >= MIN_OCCUPIED_CELLS_PER_COARSE_CELL * has_points.sum()
    return ClassCounts(
        ground=int(is_ground.sum()),
        raised_ground=int(is_raised_ground.sum()),
        building=int(is_building.sum()),
        ground_level_building=int((is_building & is_ground_level).sum()),
        roof=int(is_roof.sum()),
        unclassified_roof=int((is_roof & is_unclassified).sum()),
        bridge=int(is_bridge.sum()),
        ground_level_bridge=int((is_bridge & (max_z - ground_z < GROUND_LEVEL_TOLERANCE_M)).sum()),
        occupied=int(has_points.sum()),
        island=_count_island_cells(has_points) if is_dense else 0,
    )


def _count_island_cells(has_points: np.ndarray) -> int:
    """Count the cells of small, separate regions: all that is left of a point cloud filtered to its roofs."""
    (bounding_box,) = ndimage.find_objects(has_points.view(np.uint8))
    if has_points[bounding_box].mean() > MAX_ISLAND_OCCUPANCY:
        return 0
    labels, _ = ndimage.label(has_points)
    sizes = np.bincount(labels[has_points])
    return int(sizes[sizes < min(MAX_ISLAND_CELLS, MAX_ISLAND_OCCUPANCY * sizes.sum())].sum())


def audit_classes(window_counts: Sequence[ClassCounts], present_flags: int, progress: Progress) -> ClassAudit:
    """Decide which of `present_flags` to trust, and log the decision."""
    counts = sum(window_counts, ClassCounts())
    trusted_flags = present_flags
    for flag, contradicted_count, cell_count, max_fraction, location in (
        (GROUND, counts.raised_ground, counts.ground, MAX_RAISED_GROUND_FRACTION, "on roofs or vegetation"),
        (
            BUILDING,
            counts.ground_level_building,
            counts.building,
            MAX_GROUND_LEVEL_BUILDING_FRACTION,
            "at ground level",
        ),
        (BRIDGE, counts.ground_level_bridge, counts.bridge, MAX_GROUND_LEVEL_BRIDGE_FRACTION, "at ground level"),
    ):
        if _exceeds_fraction(contradicted_count, cell_count, max_fraction):
            trusted_flags &= ~flag
            progress.warn(
                f"The class {CLASS_NAMES[flag]} is ignored: "
                f"{contradicted_count / cell_count:.0%} of its sampled area lies {location}."
            )
    has_ground_points = bool(present_flags & GROUND) or not _exceeds_fraction(
        counts.island, counts.occupied, MAX_ISLAND_FRACTION
    )
    used_names = ", ".join(name for flag, name in CLASS_NAMES.items() if trusted_flags & flag)
    progress.log(
        f"Classes used: {used_names or 'none'}."
        + ("" if trusted_flags & GROUND else " The ground is estimated from the geometry.")
    )
    if trusted_flags & GROUND and counts.raised_ground >= MIN_EVIDENCE_CELLS:
        progress.log("Parts of the ground class lie on roofs, and are ignored there.")
    if not has_ground_points:
        progress.warn("The point cloud has only isolated roofs and no ground points, so heights cannot be measured.")
    is_complete = bool(trusted_flags & BUILDING)
    if is_complete and _exceeds_fraction(counts.unclassified_roof, counts.roof, MAX_UNCLASSIFIED_ROOF_FRACTION):
        is_complete = False
        progress.log(
            f"The building class is incomplete: {counts.unclassified_roof / counts.roof:.0%} of the sampled roof area "
            "is unclassified, and is detected from the geometry."
        )
    return ClassAudit(trusted_flags, is_complete, has_ground_points)


def _exceeds_fraction(count: int, total: int, max_fraction: float) -> bool:
    return count >= MIN_EVIDENCE_CELLS and count > max_fraction * total
