"""The training recipe of the bundled imagery model: a teacher, its stored labels, then the student."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from .data.augmentation import augment_batch
from .data.crop_sampler import CropOptions, CropSampler, SceneGroup
from .data.datasets import DATASETS, RENDERED
from .data.preparation import save_scene
from .data.teacher_labeling import label_scene
from .networks.imagery import create_pretrained_network
from .networks.imagery_export import export_imagery_model, load_imagery_network
from .networks.teacher import CROP_SIZE_CELLS as TEACHER_CROP_SIZE_CELLS
from .networks.teacher import TeacherNetwork, export_teacher
from .optimization.losses import compute_imagery_losses
from .optimization.trainer import Batch, Trainer, create_autocast, select_device
from .run_loop import RunOptions, run_training

CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 64
# Large enough for a tower with its shadow.
CROP_SIZE_CELLS = 448
TEACHER_BATCH_SIZE = 16
TEACHER_RATE_FACTORS = {"transformer": 0.06}

ScenePaths = Mapping[str, list[Path]]


@dataclass(frozen=True)
class SceneFiles:
    """Memory-maps one file at a time: there are more scenes than a process may hold open."""

    paths: list[Path]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (np.load(path, mmap_mode="r") for path in self.paths)


def generate_batches(scene_paths: ScenePaths, batch_size: int, crop_size_cells: int) -> Iterator[Batch]:
    """Yield augmented batches from the mixture of data sets, indefinitely."""
    groups = [
        SceneGroup(
            scenes=SceneFiles(paths),
            sampling_weight=DATASETS[name].sampling_weight,
            max_label_shift_cells=DATASETS[name].max_label_shift_cells,
        )
        for name, paths in scene_paths.items()
    ]
    device = select_device()
    sampler = CropSampler(groups, CropOptions(size_cells=crop_size_cells, compiles=device.type == "cuda"), device)
    rng = np.random.default_rng()
    while True:
        yield augment_batch(*sampler.sample_batch(batch_size, rng), rng)


def write_teacher_labels(scene_paths: ScenePaths, teacher_path: Path, output_directory: Path) -> ScenePaths:
    """Return the scenes with the teacher's labels. Those already in `output_directory` are reused."""
    device = select_device()
    teacher = TeacherNetwork()
    teacher.load_state_dict(torch.load(teacher_path, weights_only=True))
    teacher.to(device, memory_format=torch.channels_last).eval()
    labeled_paths = dict(scene_paths)
    # Rendered scenes have exact labels already.
    for name in scene_paths.keys() - {RENDERED}:
        labeled_paths[name] = [output_directory / name / path.name for path in scene_paths[name]]
        for path, labeled_path in zip(scene_paths[name], labeled_paths[name], strict=True):
            if not labeled_path.exists():
                with create_autocast(device):
                    scene = label_scene(teacher, np.load(path), DATASETS[name].max_label_shift_cells, device)
                save_scene(scene, labeled_path)
    return labeled_paths


def train_teacher_model(scene_paths: ScenePaths, options: RunOptions) -> None:
    """Write teacher.pt to the run directory."""
    network = TeacherNetwork()
    network.load_pretrained_weights()
    trainer = Trainer(network, compute_imagery_losses, options.learning_rate, rate_factors=TEACHER_RATE_FACTORS)
    if trainer.is_on_gpu:
        for block in network.transformer.blocks:
            block.compile()
    batches = generate_batches(scene_paths, TEACHER_BATCH_SIZE, TEACHER_CROP_SIZE_CELLS)
    run_training(trainer, batches, options, export_teacher, "teacher.pt")


def train_imagery_model(
    scene_paths: ScenePaths, options: RunOptions, *, initial_model_path: Path | None, teacher_path: Path | None
) -> None:
    """Write model.onnx to the run directory. Without `initial_model_path`, training starts from ImageNet weights."""
    if teacher_path:
        scene_paths = write_teacher_labels(scene_paths, teacher_path, options.directory / "teacher-labels")
    network = load_imagery_network(initial_model_path) if initial_model_path else create_pretrained_network()
    trainer = Trainer(network, compute_imagery_losses, options.learning_rate)
    if trainer.is_on_gpu:
        network.compile()
        trainer.loss_function = torch.compile(trainer.loss_function)
    batch_size = GPU_BATCH_SIZE if trainer.is_on_gpu else CPU_BATCH_SIZE
    run_training(trainer, generate_batches(scene_paths, batch_size, CROP_SIZE_CELLS), options, export_imagery_model)
