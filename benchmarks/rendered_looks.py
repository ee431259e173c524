"""Renders the same towns from several look angles, as scenes with LabelMe files named as SpaceNet names them."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..engine.formats.labelme import create_document, create_shapes
from ..engine.formats.png import encode_png
from ..engine.runtime.file_io import serialize_json, write_text
from ..training.data.datasets import list_validation_images
from ..training.data.rendering import SCENE_SIZE_PX, SceneRenderer
from ..training.data.samples import CELL_SIZE_M, TrainingSample, read_labelme_sample
from ..training.finetune.validation import get_ground_truth
from ..training.synthetic.camera import ViewGeometry

LOOK_ANGLES_DEGREES = (8, 20, 30, 36, 44, 52)
SUN_ELEVATION_RANGE_DEGREES = (38, 65)
MAX_BACKGROUND_SCENE_COUNT = 40
MAX_NADIR_SCENE_COUNT = 3
MIN_TEXTURE_COUNT = 60
FIRST_TOWN_SEED = 100
# Towns that are rendered only to collect roof textures.
WARM_UP_SEEDS = range(60, FIRST_TOWN_SEED)


def render_town(
    seed: int,
    look_angle: float,
    backgrounds: Sequence[TrainingSample],
    nadir_scenes: Sequence[TrainingSample],
    textures: list[np.ndarray],
) -> TrainingSample:
    """Render the town of `seed`. The renderer adds roof textures to `textures` in place."""
    rng = np.random.default_rng(seed)
    renderer = SceneRenderer(lambda: rng.choice(backgrounds), lambda: rng.choice(nadir_scenes), [], rng)
    renderer.textures = textures
    return renderer.render(ViewGeometry(look_angle, rng.uniform(*SUN_ELEVATION_RANGE_DEGREES), rng.uniform(0, 360)))


def write_scene(sample: TrainingSample, image_path: Path) -> None:
    image_path.write_bytes(encode_png(sample.image))
    shapes = create_shapes(get_ground_truth(sample), SCENE_SIZE_PX, SCENE_SIZE_PX)
    document = create_document(shapes, image_path.name, SCENE_SIZE_PX, SCENE_SIZE_PX)
    write_text(image_path.with_suffix(".json"), serialize_json(document | {"pixel_size": CELL_SIZE_M}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="backgrounds and roof textures come from its validation scenes")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--towns", type=int, default=40)
    arguments = parser.parse_args()
    background_paths = list_validation_images(arguments.data, "contest-china")[:MAX_BACKGROUND_SCENE_COUNT]
    nadir_paths = list_validation_images(arguments.data, "boston-cambridge")[:MAX_NADIR_SCENE_COUNT]
    backgrounds = [read_labelme_sample(path) for path in background_paths]
    nadir_scenes = [read_labelme_sample(path) for path in nadir_paths]
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    textures: list[np.ndarray] = []
    for seed in WARM_UP_SEEDS:
        if len(textures) < MIN_TEXTURE_COUNT:
            render_town(seed, LOOK_ANGLES_DEGREES[0], backgrounds, nadir_scenes, textures)
    for town_index in range(arguments.towns):
        for look_angle in LOOK_ANGLES_DEGREES:
            # With a copy of the textures, every view of a town has the same roofs.
            sample = render_town(FIRST_TOWN_SEED + town_index, look_angle, backgrounds, nadir_scenes, textures.copy())
            write_scene(sample, arguments.output_directory / f"town{town_index:03}_nadir{look_angle}.png")


if __name__ == "__main__":
    main()
