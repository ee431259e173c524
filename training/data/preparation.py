"""Reads and renders the training sets once, on all cores, into a directory of encoded scenes."""

from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from ...engine.imagery.raster import RasterFile
from ...engine.runtime.cpu import get_cpu_count
from ...engine.runtime.file_io import atomic_write
from .datasets import DATASETS, RENDERED, DatasetSpec, list_training_images
from .rendering import SceneRenderer, read_city_blocks
from .samples import TrainingSample, create_sample
from .scene_encoding import encode_scene
from .storeys import read_sample_with_storeys

MIN_HALL_AREA_M2 = 600
MAX_HALL_STOREY_HEIGHT_M = 4.5
SCENES_PER_RENDER_JOB = 100
# Each render job reads this many images of each source set.
SOURCE_IMAGES_PER_JOB = 4
CITY_BLOCKS_SET = "tokyo"
CITY_BLOCKS_FILE = "tokyo-buildings.geojson.gz"


def read_training_sample(image_path: Path, spec: DatasetSpec) -> TrainingSample:
    """Read one scene, without the labels that its set cannot be trusted for."""
    if spec.unlabeled_pixel_size_m:
        sample = create_sample(RasterFile(str(image_path)), [], spec.unlabeled_pixel_size_m)
        return replace(sample, label_mask=np.zeros_like(sample.label_mask))
    sample = read_sample_with_storeys(image_path)
    if not spec.has_building_labels:
        return replace(sample, label_mask=sample.label_mask & (sample.labels == 0), labels=np.zeros_like(sample.labels))
    if spec.has_storey_heights:
        areas_m2 = np.bincount(sample.labels.ravel(), minlength=len(sample.heights)) * sample.cell_size**2
        sample.heights[(areas_m2 > MIN_HALL_AREA_M2) & (sample.heights < MAX_HALL_STOREY_HEIGHT_M)] = np.nan
    return sample


def save_scene(scene: np.ndarray, path: Path) -> None:
    with atomic_write(path) as temporary_path:
        np.save(temporary_path, scene)


def _encode_image(image_path: Path, spec: DatasetSpec, output_path: Path) -> None:
    save_scene(encode_scene(read_training_sample(image_path, spec), has_party_walls=spec.has_party_walls), output_path)


def _render_scenes(data_directory: Path, names: Collection[str], seed: int, output_paths: list[Path]) -> None:
    rng = np.random.default_rng(seed)
    images = {name: paths for name in names if (paths := list_training_images(data_directory, name))}

    @cache
    def read_source(name: str, _slot: int) -> TrainingSample:
        return read_training_sample(images[name][rng.integers(len(images[name]))], DATASETS[name])

    def draw_sample(source_names: list[str]) -> TrainingSample:
        return read_source(rng.choice(source_names or list(images)), rng.integers(SOURCE_IMAGES_PER_JOB))

    ground_names = [name for name in images if DATASETS[name].is_ground_source]
    roof_names = [name for name in images if DATASETS[name].is_roof_source]
    blocks = read_city_blocks(data_directory / CITY_BLOCKS_FILE) if CITY_BLOCKS_SET in names else []
    renderer = SceneRenderer(lambda: draw_sample(ground_names), lambda: draw_sample(roof_names), blocks, rng)
    for path in output_paths:
        save_scene(encode_scene(renderer.render()), path)


def prepare_scenes(
    data_directory: Path, scene_directory: Path, *, excluded_names: Collection[str], rendered_scene_count: int
) -> dict[str, list[Path]]:
    """Return the encoded scenes of each set that has any. Those already in `scene_directory` are reused."""
    names = [name for name in DATASETS if name not in excluded_names]
    scene_paths: dict[str, list[Path]] = {name: [] for name in names}
    jobs = []
    with ProcessPoolExecutor(get_cpu_count(), get_context("spawn")) as executor:
        if RENDERED in names:
            scene_paths[RENDERED] = [scene_directory / RENDERED / f"{i}.npy" for i in range(rendered_scene_count)]
            for start in range(0, rendered_scene_count, SCENES_PER_RENDER_JOB):
                paths = scene_paths[RENDERED][start : start + SCENES_PER_RENDER_JOB]
                if not paths[-1].exists():
                    jobs.append(executor.submit(_render_scenes, data_directory, names, start, paths))
        for name in names:
            for image_path in list_training_images(data_directory, name):
                path = scene_directory / name / f"{image_path.stem}.npy"
                scene_paths[name].append(path)
                if not path.exists():
                    jobs.append(executor.submit(_encode_image, image_path, DATASETS[name], path))
        for job in jobs:
            job.result()
    return {name: paths for name, paths in scene_paths.items() if paths}
