"""Converts a user's images and labels to training samples. Runs in QGIS, so it imports no torch."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from shapely import Geometry

from ...engine.core.building import Building, get_geometries, replace_geometries
from ...engine.core.crs import reproject_geometries
from ...engine.core.grid import Window
from ...engine.core.polygons import repair_polygons
from ...engine.core.rasterization import rasterize_polygons
from ...engine.imagery.image_directory import list_images
from ...engine.imagery.scene import ImageScene
from ...engine.lidar.detector import LidarDetector
from ...engine.pipeline.extraction import extract_buildings
from ...engine.runtime.errors import InputError
from ...engine.runtime.progress import Progress
from ..data.samples import TrainingSample, read_labelme_sample

MAX_TILE_SIZE_CELLS = 1024
# About 30 km2: more than hours of training can use, in under 1 GB.
MAX_TOTAL_CELLS = 120_000_000
# Without a region, labels are assumed complete within this distance of a label.
LABEL_RADIUS_CELLS = 200
# Label centroids are snapped to blocks of this size, which bounds the number of boxes in the region's union.
CENTROID_BLOCK_SIZE_CELLS = 64
LABEL_BOUNDS_MARGIN_CELLS = 16
GROUND_TRUTH_DIRECTORY = "ground_truth_files"


def _infer_labeled_region(footprints: np.ndarray) -> Geometry:
    """The area in which the labels are assumed complete. All geometries are in cell coordinates."""
    if not len(footprints):
        return shapely.Polygon()
    blocks = np.unique(shapely.get_coordinates(shapely.centroid(footprints)) // CENTROID_BLOCK_SIZE_CELLS, axis=0)
    centers = blocks * CENTROID_BLOCK_SIZE_CELLS + CENTROID_BLOCK_SIZE_CELLS // 2
    boxes = shapely.box(*(centers - LABEL_RADIUS_CELLS).T, *(centers + LABEL_RADIUS_CELLS).T)
    bounds = shapely.box(*shapely.total_bounds(footprints)).buffer(LABEL_BOUNDS_MARGIN_CELLS, join_style="mitre")
    return shapely.union_all(boxes).intersection(bounds)


def _split_range(start: int, stop: int) -> list[tuple[int, int]]:
    """Equal intervals of at most `MAX_TILE_SIZE_CELLS`."""
    interval_count = (stop - start) // MAX_TILE_SIZE_CELLS + 1
    return list(pairwise(np.linspace(start, stop, interval_count + 1).astype(int).tolist()))


def _list_windows(region: Geometry) -> list[Window]:
    """The tiles that intersect `region`, subsampled evenly to about `MAX_TOTAL_CELLS`."""
    min_column, min_row, max_column, max_row = np.rint(region.bounds).astype(int).tolist()
    windows = [
        Window(top, left, bottom, right)
        for top, bottom in _split_range(min_row, max_row)
        for left, right in _split_range(min_column, max_column)
    ]
    windows = [window for window in windows if window.size and region.intersects(window.polygon)]
    stride = len(windows) * MAX_TILE_SIZE_CELLS**2 // MAX_TOTAL_CELLS + 1
    return windows[::stride]


def _translate_to_window(buildings: Sequence[Building], window: Window) -> list[Building]:
    geometries = shapely.transform(get_geometries(buildings), lambda points: points - (window.left, window.top))
    return replace_geometries(buildings, geometries)


def create_samples_from_image(
    scene: ImageScene, labels: Sequence[Building], region: Geometry | None, progress: Progress
) -> list[TrainingSample]:
    """Cut `region`, the area in which `labels` are complete, into samples. Both are in the image's CRS.

    Raises `InputError` if the region has no image data, and `CorruptInputError` if a block is unreadable.
    """
    labels = replace_geometries(labels, repair_polygons(scene.grid.to_cells(get_geometries(labels))))
    tree = shapely.STRtree(get_geometries(labels))
    region = _infer_labeled_region(tree.geometries) if region is None else scene.grid.to_cells(region)
    region = region.intersection(scene.grid.window.polygon)
    stretch = None if region.is_empty else scene.fit_stretch(scene.grid.window, progress.subrange(0, 0))
    if not stretch:
        raise InputError(f"None of the labels lies in {scene.raster.name}.")
    samples = []
    for window in progress.track(_list_windows(region)):
        pixels, valid_mask = scene.read(window)
        image = stretch.apply(pixels, valid_mask)
        label_mask = valid_mask & (rasterize_polygons([region], window) > 0)
        buildings = _translate_to_window([labels[index] for index in tree.query(window.polygon)], window)
        samples.append(TrainingSample.from_buildings(image, label_mask, buildings, scene.cell_size))
    return samples


def extract_point_cloud_labels(
    detector: LidarDetector, crs: str | None, progress: Progress
) -> tuple[list[Building], Geometry]:
    """Return the point cloud's buildings and its coverage polygon, both in `crs`, the image's CRS.

    Raises `InputError` if either input has no CRS.
    """
    if not (crs and detector.grid.crs):
        parameter_name = "POINT_CLOUD" if crs else "IMAGE"
        raise InputError(f"{parameter_name} has no CRS; IMAGE and POINT_CLOUD each need a CRS to be aligned.")
    buildings = list(extract_buildings(detector, progress))
    geometries = np.append(get_geometries(buildings), detector.compute_coverage_polygon())
    geometries = reproject_geometries(geometries, detector.grid.crs, crs)
    (coverage,) = repair_polygons(geometries[-1:])
    return replace_geometries(buildings, geometries[:-1]), coverage


def _find_labelme_file(image_path: Path, directory: Path) -> Path | None:
    directories = (image_path.parent, directory / GROUND_TRUTH_DIRECTORY, directory.parent / GROUND_TRUTH_DIRECTORY)
    paths = (parent / f"{image_path.stem}.json" for parent in directories)
    return next(filter(Path.is_file, paths), None)


def read_samples_from_directory(directory: Path, pixel_size: float | None, progress: Progress) -> list[TrainingSample]:
    """Read the images that have a LabelMe file. `pixel_size` is in metres. Raises `InputError` if none has one."""
    pairs = []
    for image_path in list_images(directory):
        if labels_path := _find_labelme_file(image_path, directory):
            pairs.append((image_path, labels_path))
    if not pairs:
        raise InputError(
            f"No image in {directory.name} has a LabelMe file of the same name, "
            f"beside it or in {GROUND_TRUTH_DIRECTORY}."
        )
    samples: list[TrainingSample] = []
    # Shuffled, so that a directory too large for memory is sampled evenly.
    for index in progress.track(np.random.default_rng(0).permutation(len(pairs)).tolist()):
        if sum(sample.label_mask.size for sample in samples) > MAX_TOTAL_CELLS:
            progress.log(f"Using {len(samples):,} of {len(pairs):,} images: the limit is {MAX_TOTAL_CELLS:,} cells.")
            break
        image_path, labels_path = pairs[index]
        samples.append(read_labelme_sample(image_path, pixel_size, labels_path))
    return samples
