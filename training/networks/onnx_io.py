"""Writes a network as an ONNX file that meets the model contract, and reads its weights back."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from ...engine.core.onnx_model import FORMAT_VERSION, INPUT_NAME
from ...engine.runtime.errors import ModelError
from ...engine.runtime.file_io import atomic_write

OPSET_VERSION = 17
FLOAT16_SUFFIX = ".half"


def export_model(
    head: nn.Module, channel_count: int, outputs: Sequence[str], path: Path, **metadata: str | float
) -> None:
    """`head` turns the raw outputs of its `network` attribute into those of the contract."""
    buffer = io.BytesIO()
    axes = {name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in (INPUT_NAME, *outputs)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Without constant folding the weights keep their names, so training can resume from the file.
        torch.onnx.export(
            head.cpu().eval(),
            (torch.zeros(1, channel_count, 64, 64),),
            buffer,
            input_names=[INPUT_NAME],
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET_VERSION,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    _store_weights_as_float16(model.graph)
    for node in model.graph.node:
        node.doc_string = ""
    metadata["massing_format"] = FORMAT_VERSION
    _save_model(model, metadata, path)


def _store_weights_as_float16(graph: onnx.GraphProto) -> None:
    """Store the weights as float16, which halves the file. onnxruntime casts them back once, at load time."""
    for tensor in graph.initializer:
        if len(tensor.dims) > 1 and tensor.data_type == onnx.TensorProto.FLOAT:
            name = tensor.name
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), name + FLOAT16_SUFFIX)
            )
            graph.node.insert(
                0, onnx.helper.make_node("Cast", [name + FLOAT16_SUFFIX], [name], to=onnx.TensorProto.FLOAT)
            )


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    initializers = onnx.load(path).graph.initializer
    return {_get_weight_name(tensor): torch.tensor(numpy_helper.to_array(tensor)) for tensor in initializers}


def load_weights(network: nn.Module, path: Path) -> None:
    """Raises `ModelError` if the file lacks a weight of `network`."""
    missing_names = network.load_state_dict(read_weights(path), strict=False).missing_keys
    if any(not name.endswith("num_batches_tracked") for name in missing_names):
        raise ModelError(f"{path.name} was not exported by Massing's trainer, so training cannot resume from it.")


def write_weights(network: nn.Module, template_path: Path, path: Path) -> None:
    """Write a copy of the ONNX file `template_path` with the weights of `network`. This needs no exporter."""
    model = onnx.load(template_path)
    weights = network.state_dict()
    for tensor in model.graph.initializer:
        if (name := _get_weight_name(tensor)) in weights:
            values = weights[name].cpu().numpy().astype(numpy_helper.to_array(tensor).dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def write_metadata(template_path: Path, metadata: Mapping[str, float], path: Path) -> None:
    """Write a copy of the ONNX file `template_path`, with `metadata` added to its own."""
    model = onnx.load(template_path)
    _save_model(model, {entry.key: entry.value for entry in model.metadata_props} | dict(metadata), path)


def _save_model(model: onnx.ModelProto, metadata: Mapping[str, str | float], path: Path) -> None:
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def _get_weight_name(tensor: onnx.TensorProto) -> str:
    return tensor.name.removeprefix("network.").removesuffix(FLOAT16_SUFFIX)
