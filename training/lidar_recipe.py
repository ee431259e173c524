"""The training recipe of the bundled LiDAR model."""

from pathlib import Path

import numpy as np

from .data.lidar_batches import generate_batches, prefetch_batches
from .networks.lidar import LidarNetwork, export_lidar_model
from .networks.onnx_io import load_weights
from .optimization.losses import compute_lidar_losses
from .optimization.trainer import Trainer
from .run_loop import RunOptions, run_training

BATCH_SIZE = 16


def train_lidar_model(data_directory: Path, options: RunOptions, *, initial_model_path: Path | None) -> None:
    """Write model.onnx to the run directory."""
    network = LidarNetwork()
    if initial_model_path:
        load_weights(network, initial_model_path)
    trainer = Trainer(network, compute_lidar_losses, options.learning_rate)
    host_batches = prefetch_batches(generate_batches(data_directory, BATCH_SIZE, np.random.default_rng()))
    device_batches = ((inputs.to(trainer.device), targets.to(trainer.device)) for inputs, targets in host_batches)
    run_training(trainer, device_batches, options, export_lidar_model)
