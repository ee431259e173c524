"""Runs SpaceNet MVOI's protocol on a directory of LabelMe scenes named by the look angle, as in town_nadir27.png."""

import argparse
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..engine.core.onnx_model import OnnxModel
from ..engine.imagery.image_directory import list_images
from ..engine.runtime.errors import MassingError
from ..engine.scoring.look_angles import LOOK_ANGLE_BINS, compute_generalization, parse_look_angle_bin
from ..training.data.samples import TrainingSample, read_labelme_sample
from ..training.finetune.validation import validate_model
from ..training.finetune.worker import CROP_SIZE_CELLS, generate_fine_tuning_batches
from ..training.networks.imagery import create_pretrained_network
from ..training.networks.imagery_export import export_imagery_model
from ..training.optimization.losses import compute_imagery_losses
from ..training.optimization.trainer import Trainer
from .baseline_networks import create_ternausnet, create_unet

# Massing's network starts from ImageNet weights, and the baselines from random weights.
NETWORK_FACTORIES = {"massing": create_pretrained_network, "ternausnet": create_ternausnet, "unet": create_unet}
# The paper's ground sample distance at its largest look angle.
COARSEST_RESOLUTION_M = 1.67
# Every fifth location is in the test split.
TEST_LOCATION_STRIDE = 5
LEARNING_RATE = 2e-3
LOG_INTERVAL_S = 60

# Samples by (split, look-angle bin).
SampleSets = dict[tuple[str, str], list[TrainingSample]]


def equalize_resolution(sample: TrainingSample) -> TrainingSample:
    """Downsample the image to `COARSEST_RESOLUTION_M`, and upsample it back to its original shape."""
    image = torch.from_numpy(sample.image)[None].float()
    scale_factor = sample.cell_size / COARSEST_RESOLUTION_M
    downsampled = functional.interpolate(image, scale_factor=scale_factor, mode="bilinear", antialias=True)
    upsampled = functional.interpolate(downsampled, image.shape[2:], mode="bilinear")
    return replace(sample, image=upsampled[0].byte().numpy())


def train_model(
    network: nn.Module, samples: Sequence[TrainingSample], minutes: float, crop_size: int, model_path: Path
) -> OnnxModel:
    trainer = Trainer(network, compute_imagery_losses, LEARNING_RATE)
    batches = generate_fine_tuning_batches(samples, np.random.default_rng(0), crop_size)
    for _ in trainer.run(batches, minutes, LOG_INTERVAL_S):
        pass
    export_imagery_model(trainer.ema_network, model_path)
    return OnnxModel("imagery", model_path)


def run_protocol(network_name: str, sample_sets: SampleSets, minutes: float, crop_size: int, model_path: Path) -> None:
    """Train on all bins and on each bin, and print every model's F1 per test bin, and G."""
    f1: dict[tuple[str, str], float] = {}
    for train_bin in ("ALL", *LOOK_ANGLE_BINS):
        torch.manual_seed(0)
        included_bins = LOOK_ANGLE_BINS if train_bin == "ALL" else (train_bin,)
        samples = [sample for angle_bin in included_bins for sample in sample_sets["train", angle_bin]]
        model = train_model(NETWORK_FACTORIES[network_name](), samples, minutes, crop_size, model_path)
        for test_bin in LOOK_ANGLE_BINS:
            f1[train_bin, test_bin] = validate_model(model, sample_sets["test", test_bin]).f1
        columns = [f"{test_bin} {f1[train_bin, test_bin]:.2f}" for test_bin in LOOK_ANGLE_BINS]
        print(f"{network_name} trained on {train_bin:5}:", *columns, sep="  ", flush=True)
    try:
        columns = [f"{train_bin} {score:.2f}" for train_bin, score in compute_generalization(f1).items()]
        print(f"{network_name} G:", *columns, sep="  ")
    except MassingError as error:
        print(f"{network_name}: {error}")


def read_sample_sets(directory: Path, pixel_size: float | None) -> SampleSets:
    """Split by location, so that all views of one location are in the same split."""
    locations = {path: re.sub(r"nadir\d+(_catid_\w{16})?", "", path.stem) for path in list_images(directory)}
    test_locations = set(sorted(set(locations.values()))[::TEST_LOCATION_STRIDE])
    sample_sets: SampleSets = {(split, angle_bin): [] for split in ("train", "test") for angle_bin in LOOK_ANGLE_BINS}
    for image_path, location in locations.items():
        if angle_bin := parse_look_angle_bin(image_path.name):
            split = "test" if location in test_locations else "train"
            sample_sets[split, angle_bin].append(read_labelme_sample(image_path, pixel_size))
    return sample_sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="per training run")
    parser.add_argument(
        "--crop", type=int, default=CROP_SIZE_CELLS, help="in pixels; smaller crops give a short run more steps"
    )
    parser.add_argument("--pixel-size", type=float, help="in metres, for images with no georeference")
    parser.add_argument("--networks", nargs="+", choices=NETWORK_FACTORIES, default=list(NETWORK_FACTORIES))
    parser.add_argument("--resolutions", nargs="+", choices=("own", "equalised"), default=("own", "equalised"))
    arguments = parser.parse_args()
    native_sets = read_sample_sets(arguments.directory, arguments.pixel_size)
    if not all(native_sets.values()):
        parser.error("each of NADIR, OFF and VOFF needs scenes of at least two locations")
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.onnx")
        for resolution in arguments.resolutions:
            print(f"F1 at {resolution} resolution")
            sample_sets = native_sets
            if resolution == "equalised":
                sample_sets = {key: list(map(equalize_resolution, samples)) for key, samples in native_sets.items()}
            for network_name in arguments.networks:
                run_protocol(network_name, sample_sets, arguments.minutes, arguments.crop, model_path)


if __name__ == "__main__":
    main()
