"""Writes a height contest submission: a flat ZIP archive with one LabelMe file per image of a directory."""

import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ..core.building import get_geometries, replace_geometries
from ..core.onnx_model import OnnxModel
from ..formats.height_contest import enforce_rules
from ..formats.labelme import create_document, create_shapes
from ..imagery.detector import ImageryDetector, ImageryOptions
from ..imagery.image_directory import list_images
from ..imagery.pixel_transform import PixelTransform
from ..imagery.raster import RasterFile
from ..pipeline.extraction import extract_buildings, run_on_threads
from ..pipeline.tiling import get_worker_count
from ..runtime.errors import InputError, MassingError
from ..runtime.file_io import atomic_write, serialize_json
from ..runtime.progress import NULL_PROGRESS, Progress

SUBMISSION_SHAPE_KEYS = ("label", "points", "group_id", "shape_type")


def write_submission(
    directory: Path,
    output: Path,
    model: OnnxModel,
    pixel_size: float | None,
    test_time_augmentation: bool = False,
    progress: Progress = NULL_PROGRESS,
) -> tuple[int, list[str]]:
    """Return the building count, and an error message for each image that is missing from the archive.

    `pixel_size`, in meters, applies to images with no georeference. Raises `InputError` if `directory` has no images,
    if two have the same stem, or if all of them fail.
    """
    image_paths = list_images(directory)
    stem, stem_count = Counter(path.stem for path in image_paths).most_common(1)[0]
    if stem_count > 1:
        raise InputError(f"{directory.name} has {stem_count} images named {stem}, which all map to {stem}.json.")
    options = ImageryOptions(pixel_size=pixel_size, test_time_augmentation=test_time_augmentation)
    worker_count = get_worker_count(len(image_paths))
    model.allocate_threads(worker_count)
    building_count = 0
    error_messages = []
    with (
        atomic_write(output) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive,
        ThreadPoolExecutor(worker_count) as pool,
    ):
        futures = [pool.submit(_label_image, path, model, options, progress) for path in image_paths]
        try:
            for path, future in zip(image_paths, progress.track(futures), strict=True):
                try:
                    shape_count, document_text = future.result()
                except MassingError as error:
                    error_messages.append(str(error) if path.name in str(error) else f"{path.name}: {error}")
                    continue
                archive.writestr(f"{path.stem}.json", document_text)
                building_count += shape_count
        finally:
            pool.shutdown(cancel_futures=True)
        if len(error_messages) == len(image_paths):
            raise InputError(error_messages[0])
    return building_count, error_messages


def _label_image(path: Path, model: OnnxModel, options: ImageryOptions, progress: Progress) -> tuple[int, str]:
    """Return the shape count and the LabelMe JSON of one image."""
    progress.check_canceled()
    raster = RasterFile(path)
    transform = PixelTransform(raster)
    detector = ImageryDetector.open(raster, model, options)
    # Images run in parallel, so each uses one thread and reports no progress of its own.
    executor = partial(run_on_threads, worker_count=1)
    buildings = list(extract_buildings(detector, Progress(is_canceled=progress.is_canceled), executor=executor))
    buildings = replace_geometries(buildings, transform.to_pixels(get_geometries(buildings)))
    image_shape = transform.row_count, transform.column_count
    buildings = enforce_rules(buildings, *image_shape)
    shapes = [{key: shape[key] for key in SUBMISSION_SHAPE_KEYS} for shape in create_shapes(buildings, *image_shape)]
    return len(shapes), serialize_json(create_document(shapes, path.name, *image_shape))
