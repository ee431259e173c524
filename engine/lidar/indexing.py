"""The first pass over a point cloud: finds where its points lie, which classes to trust, and its wide roofs."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..core.grid import Window
from ..pipeline.tiling import DistributedMap
from ..runtime.errors import InputError
from ..runtime.progress import Progress
from .binning import bin_points
from .block_overview import BlockOverview
from .class_audit import ClassAudit, ClassCounts, audit_classes, count_class_cells
from .dataset import PointCloudDataset, ReadResult
from .ground_patches import GroundPatch, RoofCandidate, compute_ground_patch, list_roof_candidates
from .overlaps import ElevationSample, check_elevations_agree
from .point_store import Coverage, PointStore


@dataclass(frozen=True, kw_only=True)
class PointCloudIndex:
    coverage: Coverage
    # The coverage's window within the point cloud's extent, if it has one.
    target_window: Window
    class_audit: ClassAudit
    ground_patches: list[GroundPatch]
    # One message per corrupt file.
    read_errors: tuple[str, ...]
    # The bounding window of each file's points, None for a file without any. A local run has one, for all files.
    file_windows: list[Window | None]
    # None if the workers of a cluster read the points.
    store: PointStore | None


class _FileSummary(NamedTuple):
    coverage: Coverage | None
    overview: BlockOverview
    read_errors: tuple[str, ...]
    elevation_samples: dict[Path, ElevationSample]


def build_index(
    point_cloud: PointCloudDataset, progress: Progress, distributed_map: DistributedMap | None
) -> PointCloudIndex:
    """Read all points, in this process or through `distributed_map`.

    Raise `InputError` if there are too few usable points, or if overlapping files disagree in elevation.
    """
    store = None
    if distributed_map:
        subsets = [point_cloud.create_subset([file]) for file in point_cloud.files]
        summaries = list(distributed_map(_summarize_file, subsets, progress))
    else:
        result = point_cloud.read_points(progress)
        store = result.store
        summaries = [_summarize_result(result)]
    read_errors = list(point_cloud.header_errors)
    elevation_samples: dict[Path, ElevationSample] = {}
    for summary in summaries:
        read_errors += summary.read_errors
        elevation_samples |= summary.elevation_samples
    coverage = point_cloud.merge_coverage([summary.coverage for summary in summaries], read_errors, progress)
    check_elevations_agree(point_cloud.overlapping_pairs, elevation_samples)
    file_windows = [summary.coverage.window if summary.coverage else None for summary in summaries]

    target_window = coverage.window
    if point_cloud.extent:
        target_window = point_cloud.grid.get_window(point_cloud.extent).intersection(coverage.window)
    if not target_window.size:
        raise InputError(f"{point_cloud.name} has no usable points in the extent.")

    class_counts = []
    if store:
        class_counts = [_count_classes(store, window, coverage.flags) for window in coverage.sample_windows]
    elif distributed_map:
        tasks = [
            (select_files(point_cloud, file_windows, window), window, coverage.flags)
            for window in coverage.sample_windows
        ]
        class_counts = list(distributed_map(_read_class_counts, tasks, progress.subrange(1, 1)))
    class_audit = audit_classes(class_counts, coverage.flags, progress)

    overview = summaries[0].overview
    for summary in summaries[1:]:
        overview.merge(summary.overview)
    trusted_flags = class_audit.trusted_flags
    candidates = list_roof_candidates(overview, trusted_flags)
    patches = []
    if store:
        for candidate in candidates:
            progress.check_canceled()
            patches.append(compute_ground_patch(store, candidate, trusted_flags))
    elif distributed_map:
        patch_tasks = [
            (select_files(point_cloud, file_windows, candidate.window), candidate, trusted_flags)
            for candidate in candidates
        ]
        patches = list(distributed_map(_read_ground_patch, patch_tasks, progress.subrange(1, 1)))
    return PointCloudIndex(
        coverage=coverage,
        target_window=target_window,
        class_audit=class_audit,
        ground_patches=[patch for patch in patches if patch],
        read_errors=tuple(read_errors),
        file_windows=file_windows,
        store=store,
    )


def select_files(
    point_cloud: PointCloudDataset, file_windows: list[Window | None], window: Window
) -> PointCloudDataset:
    """Return the subset of `point_cloud` that reads `window`, from only the files with points in it."""
    files = [
        file
        for file, file_window in zip(point_cloud.files, file_windows, strict=True)
        if file_window and file_window.intersection(window).size
    ]
    return point_cloud.create_subset(files, window)


def _summarize_file(point_cloud: PointCloudDataset) -> _FileSummary:
    return _summarize_result(point_cloud.read_points())


def _summarize_result(result: ReadResult) -> _FileSummary:
    return _FileSummary(result.store.coverage, result.store.overview, result.read_errors, result.elevation_samples)


def _count_classes(store: PointStore, window: Window, present_flags: int) -> ClassCounts:
    return count_class_cells(bin_points(store.read_batches(window), window), present_flags)


def _read_class_counts(task: tuple[PointCloudDataset, Window, int]) -> ClassCounts:
    point_cloud, window, present_flags = task
    return _count_classes(point_cloud.read_points().store, window, present_flags)


def _read_ground_patch(task: tuple[PointCloudDataset, RoofCandidate, int]) -> GroundPatch | None:
    point_cloud, candidate, trusted_flags = task
    return compute_ground_patch(point_cloud.read_points().store, candidate, trusted_flags)
