"""Exports an imagery network as an ONNX file of format 1, and reads one back for further training."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ..data.samples import CELL_SIZE_M
from .imagery import ATTO, FUSED, ImageryNetwork
from .onnx_io import export_model, load_weights, read_weights


class ImageryHead(nn.Module):
    """Converts the network's raw outputs to the contract's probabilities and metres."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits, log_heights = self.network(image)
        return torch.sigmoid(logits), torch.exp(log_heights)


def export_imagery_model(network: nn.Module, path: Path) -> None:
    export_model(ImageryHead(network), 3, ("footprint", "height"), path, sensor="imagery", cell_size=CELL_SIZE_M)


def load_imagery_network(path: Path) -> ImageryNetwork:
    """The network of a file from this trainer, of either backbone."""
    has_layer_scale = any(name.endswith(".gamma") for name in read_weights(path))
    network = ImageryNetwork(ATTO if has_layer_scale else FUSED)
    load_weights(network, path)
    return network
