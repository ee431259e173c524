"""The child process of fine-tuning. It prints periodic status lines in JSON, which may name a new candidate model."""

import copy
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...engine.runtime.errors import MassingError
from ..data.augmentation import augment_batch
from ..data.crop_sampler import CropOptions, CropSampler, SceneGroup
from ..data.samples import TrainingSample, load_sample
from ..data.scene_encoding import encode_scene
from ..networks.imagery_export import load_imagery_network
from ..networks.onnx_io import write_weights
from ..optimization.losses import compute_imagery_losses
from ..optimization.trainer import Batch, Trainer, blend_weights, select_device

BATCH_SIZE = 8
LEARNING_RATE = 5e-4
# The backbone has a lower learning rate than the decoder.
RATE_FACTORS = {"stem": 0.4, "stages": 0.4}
AUGMENTED_FRACTION = 0.5
CROP_SIZE_CELLS = 256
CANDIDATE_COUNT = 10
STATUS_INTERVAL_S = 2
# A network overfits a small number of heights, so the trained weights are blended with the initial ones.
# With this many measured heights, both have equal weight.
HALF_WEIGHT_HEIGHT_COUNT = 200
MIN_BLEND_WEIGHT = 0.5


def generate_fine_tuning_batches(
    samples: Sequence[TrainingSample], rng: np.random.Generator, crop_size_cells: int = CROP_SIZE_CELLS
) -> Iterator[Batch]:
    # One city has one scale, and its shadows fall one way.
    options = CropOptions(
        size_cells=crop_size_cells,
        north_up_fraction=0.5,
        log_scale_std=0.07,
        mirrors_north_up=False,
        open_ground_fraction=0,
    )
    sampler = CropSampler([SceneGroup(scenes=[encode_scene(sample) for sample in samples])], options, select_device())
    while True:
        yield augment_batch(*sampler.sample_batch(BATCH_SIZE, rng), rng, augmented_fraction=AUGMENTED_FRACTION)


def compute_blend_weight(samples: Sequence[TrainingSample]) -> float:
    """The weight of the trained network in a candidate, against that of the initial network."""
    height_count = 0
    for sample in samples:
        is_measured = np.isfinite(sample.heights) & (sample.log_height_std == 0)
        height_count += int(is_measured[np.unique(sample.labels[sample.label_mask])].sum())
    if not height_count:
        return 1.0
    return max(height_count / (height_count + HALF_WEIGHT_HEIGHT_COUNT), MIN_BLEND_WEIGHT)


def main(directory: Path, initial_model_path: Path, minutes: float) -> None:
    network = load_imagery_network(initial_model_path)
    initial_network = copy.deepcopy(network)
    # Statistics from small batches of one city would replace those that the weights were trained with.
    trainer = Trainer(
        network, compute_imagery_losses, LEARNING_RATE, rate_factors=RATE_FACTORS, freezes_batch_norm=True
    )
    samples = [load_sample(path) for path in sorted(directory.glob("*.npz"))]
    blend_weight = compute_blend_weight(samples)
    last_candidate_index = 0
    for losses in trainer.run(
        generate_fine_tuning_batches(samples, np.random.default_rng(0)), minutes, STATUS_INTERVAL_S
    ):
        candidate_index = int(trainer.elapsed_seconds / (60 * minutes) * CANDIDATE_COUNT)
        file_name = None
        if candidate_index > last_candidate_index:
            last_candidate_index = candidate_index
            file_name = f"{candidate_index}.onnx"
            candidate = copy.deepcopy(initial_network)
            blend_weights(candidate, trainer.ema_network, blend_weight)
            write_weights(candidate, initial_model_path, directory / file_name)
        status = {"minutes": trainer.elapsed_seconds / 60, "loss": sum(losses.values()), "model": file_name}
        print(json.dumps(status), flush=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
    except MassingError as error:
        sys.exit(str(error))
