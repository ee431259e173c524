"""The training loop of every network: time-limited, resumable, with an exponential moving average (EMA)."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...engine.runtime.file_io import atomic_write
from .muon import Muon

WARM_UP_STEPS = 30
# The learning rate decays linearly over this final fraction of the training time.
DECAY_FRACTION = 0.7
FINAL_RATE_FACTOR = 0.02
WEIGHT_DECAY = 0.05
ADAMW_BETAS = (0.9, 0.98)
MAX_GRADIENT_NORM = 3.0
# Narrower matrices are optimized by AdamW.
MIN_MUON_MATRIX_SIZE = 16
# The weight of the latest step in the EMA starts at 1, halves in this many steps, and falls to `MIN_EMA_WEIGHT`.
EMA_WARM_UP_STEPS = 8
MIN_EMA_WEIGHT = 0.005
# On a CPU the gradient of the few depthwise weights, or of their biases alone, would take a third of every step.
DEPTHWISE_UPDATE_INTERVAL = 8

# The network's input, and the targets that the loss takes beside the network's output.
Batch = tuple[Tensor, Any]
LossFunction = Callable[..., dict[str, Tensor]]


def select_precision(device: torch.device) -> torch.dtype:
    """bfloat16 doubles the speed where the hardware has it, and is many times slower elsewhere."""
    is_native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def create_autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=select_precision(device) == torch.bfloat16)


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def blend_weights(network: nn.Module, other: nn.Module, weight: float) -> None:
    """Interpolate the parameters and buffers of `network` in place. A `weight` of 1 gives those of `other`."""
    tensors = _list_float_tensors(network)
    other_tensors = [tensor.to(tensors[0].device) for tensor in _list_float_tensors(other)]
    get_ema_multi_avg_fn(1 - weight)(tensors, other_tensors, None)


def _group_parameters(
    network: nn.Module, rate_factors: Mapping[str, float]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return Muon's parameter groups, by rate factor and shape, and AdamW's, by rate factor."""
    muon_parameters = defaultdict(list)
    adamw_parameters = defaultdict(list)
    for name, weights in network.named_parameters():
        rate = min(rate_factors.get(module_name, 1.0) for module_name in name.split("."))
        if weights.ndim > 1 and min(weights.shape[:2]) >= MIN_MUON_MATRIX_SIZE and "footprint" not in name:
            muon_parameters[rate, weights.shape].append(weights)
        else:
            adamw_parameters[rate].append(weights)
    return (
        [{"params": weights, "rate": rate} for (rate, _), weights in muon_parameters.items()],
        [{"params": weights, "rate": rate} for rate, weights in adamw_parameters.items()],
    )


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        loss_function: LossFunction,
        learning_rate: float,
        *,
        rate_factors: Mapping[str, float] | None = None,
        freezes_batch_norm: bool = False,
    ) -> None:
        """`rate_factors` scales the learning rate of the submodules that it names."""
        self.device = select_device()
        self.is_on_gpu = self.device.type == "cuda"
        torch.backends.cudnn.benchmark = self.is_on_gpu
        self.precision = select_precision(self.device)
        self.network = network.to(self.device, memory_format=torch.channels_last)
        self.ema_network = copy.deepcopy(self.network).eval()
        self.loss_function = loss_function
        self.learning_rate = learning_rate
        self.step_count = 0
        self.elapsed_seconds = 0.0
        norm_layers = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
        self._frozen_norm_layers = norm_layers if freezes_batch_norm else []
        self._depthwise_layers = [
            layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.groups > 1
        ]
        muon_groups, adamw_groups = _group_parameters(network, rate_factors or {})
        self.optimizers = [
            Muon(muon_groups, WEIGHT_DECAY, self.precision),
            torch.optim.AdamW(adamw_groups, betas=ADAMW_BETAS, weight_decay=0),
        ]

    def run(self, batches: Iterator[Batch], minutes: float, yield_interval_s: float) -> Iterator[dict[str, float]]:
        """Train until the total time is `minutes`, and yield the mean losses every `yield_interval_s` seconds."""
        while self.elapsed_seconds < 60 * minutes:
            totals: dict[str, Tensor] = defaultdict(float)
            first_step = self.step_count
            next_yield_s = min(self.elapsed_seconds + yield_interval_s, 60 * minutes)
            while self.elapsed_seconds < next_yield_s:
                start_time = time.monotonic()
                # Left as tensors, since reading one waits for the GPU.
                for name, loss in self.run_step(next(batches), self.elapsed_seconds / (60 * minutes)).items():
                    totals[name] += loss
                # On a GPU the first step loads the data and compiles the network.
                if self.step_count > 1 or not self.is_on_gpu:
                    self.elapsed_seconds += time.monotonic() - start_time
            yield {name: float(total) / (self.step_count - first_step) for name, total in totals.items()}

    def run_step(self, batch: Batch, elapsed_fraction: float) -> dict[str, Tensor]:
        """Optimize on one batch. `elapsed_fraction`, in 0..1, positions the learning rate schedule."""
        self.step_count += 1
        schedule = min(self.step_count / WARM_UP_STEPS, 1, FINAL_RATE_FACTOR + (1 - elapsed_fraction) / DECAY_FRACTION)
        self.network.train()
        for layer in self._frozen_norm_layers:
            layer.eval()
        for layer in self._depthwise_layers:
            layer.requires_grad_(self.is_on_gpu or self.step_count % DEPTHWISE_UPDATE_INTERVAL == 0)
        inputs, targets = batch
        with create_autocast(self.device):
            outputs = self.network(inputs.contiguous(memory_format=torch.channels_last))
        losses = self.loss_function(outputs, targets)
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate * schedule * group["rate"]
            optimizer.step()
            optimizer.zero_grad()
        ema_weight = EMA_WARM_UP_STEPS / (self.step_count + EMA_WARM_UP_STEPS - 1)
        blend_weights(self.ema_network, self.network, max(ema_weight, MIN_EMA_WEIGHT))
        return {name: loss.detach() for name, loss in losses.items()}

    def _list_components(self) -> list[Any]:
        return [self.network, self.ema_network, *self.optimizers]

    def save_checkpoint(self, path: Path) -> None:
        states = [component.state_dict() for component in self._list_components()]
        with atomic_write(path) as temporary_path:
            torch.save((self.step_count, self.elapsed_seconds, states), temporary_path)

    def load_checkpoint(self, path: Path) -> None:
        self.step_count, self.elapsed_seconds, states = torch.load(path, self.device, weights_only=True)
        for component, state in zip(self._list_components(), states, strict=True):
            component.load_state_dict(state)
