"""The resumable training run of a bundled model: checkpoints, exports and log lines in one directory."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from .optimization.trainer import Batch, Trainer

CHECKPOINT_INTERVAL_S = 180


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    directory: Path
    # The total training time, including that of the checkpoint in `directory`.
    minutes: float
    learning_rate: float


def run_training(
    trainer: Trainer,
    batches: Iterator[Batch],
    options: RunOptions,
    export: Callable[[nn.Module, Path], None],
    model_name: str = "model.onnx",
) -> None:
    """Train, resuming from the directory's checkpoint if it has one. Each checkpoint also exports the EMA weights."""
    checkpoint_path = options.directory / "checkpoint.pt"
    if checkpoint_path.exists():
        trainer.load_checkpoint(checkpoint_path)
    for losses in trainer.run(batches, options.minutes, CHECKPOINT_INTERVAL_S):
        trainer.save_checkpoint(checkpoint_path)
        export(copy.deepcopy(trainer.ema_network), options.directory / model_name)
        metrics = "  ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
        print(f"{trainer.elapsed_seconds / 60:5.1f} min  step {trainer.step_count}  {metrics}", flush=True)
