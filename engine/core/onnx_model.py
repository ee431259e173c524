"""Runs an ONNX model that meets the contract in docs/models.md."""

import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

from ..runtime.cpu import get_cpu_count
from ..runtime.dependencies import require_module
from ..runtime.errors import ModelError
from .model_calibration import VALID_RANGES, ModelCalibration

FORMAT_VERSION = 1
INPUT_NAME = "input"
# The height and width of an input are multiples of this.
INPUT_STRIDE = 32
BUNDLED_MODEL_DIRECTORY = Path(__file__).parents[2] / "models"
OUTPUT_NAMES = {"imagery": ("footprint", "height"), "lidar": ("footprint",)}
CELL_SIZE_RANGE_M = (0.05, 2.5)
HEIGHT_OUTPUT_STRIDES = (1, 2, 4, 8)
PROBABILITY_TOLERANCE = 1e-3
CUDA_PROVIDER = "CUDAExecutionProvider"
DIRECTML_PROVIDER = "DmlExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, DIRECTML_PROVIDER, "CoreMLExecutionProvider")
LOG_SEVERITY_FATAL = 4


def pad_to_stride(channels: np.ndarray) -> np.ndarray:
    """Pad (channel, row, column) by reflection at the bottom and the right, to multiples of `INPUT_STRIDE`."""
    padding = [(0, -side % INPUT_STRIDE) for side in channels.shape[1:]]
    return np.pad(channels, [(0, 0), *padding], mode="symmetric") if np.any(padding) else channels


class OnnxModel:
    """An inference session for `sensor`, "imagery" or "lidar". `path` defaults to the bundled model.

    `thread_count` defaults to the CPU count. Raises `ModelError` if the file does not meet the contract.
    """

    def __init__(
        self, sensor: str, path: Path | None = None, use_gpu: bool = False, *, thread_count: int | None = None
    ) -> None:
        self._arguments = sensor, path, use_gpu
        self.path = path or BUNDLED_MODEL_DIRECTORY / f"{sensor}.onnx"
        self.use_gpu = use_gpu
        self.output_names = OUTPUT_NAMES[sensor]
        self._create_session(thread_count or get_cpu_count())
        self._metadata = self._session.get_modelmeta().custom_metadata_map
        self._check_contract(sensor)
        self.cell_size = self._parse_number("cell_size", CELL_SIZE_RANGE_M)
        stored_keys = VALID_RANGES.keys() & self._metadata.keys()
        self.calibration = ModelCalibration(**{key: self._parse_number(key, VALID_RANGES[key]) for key in stored_keys})

    def __reduce__(self) -> tuple[Callable[..., "OnnxModel"], tuple]:
        # A model is pickled for a Dask task, which has one core.
        return partial(OnnxModel, thread_count=1), self._arguments

    def allocate_threads(self, worker_count: int) -> None:
        """Leave a core to each of `worker_count` threads that will call `predict`, and give the session the rest.

        onnxruntime fixes a session's thread count, so another count creates a new session. The count cannot always
        be given to the constructor: it depends on the tile count, which depends on the model's `cell_size`.
        """
        thread_count = max(get_cpu_count() - worker_count + 1, 1)
        if thread_count != self._thread_count:
            self._create_session(thread_count)

    def predict(self, channels: np.ndarray) -> list[np.ndarray]:
        """Run the network on float32 `channels`, shape (channel, row, column), padded by `pad_to_stride`.

        Returns the footprint probabilities, shape (1 or 2, row, column) of the padded input, and for imagery the
        heights in meters, shape (3, row / stride, column / stride). Thread-safe. Raises `ModelError`.
        """
        channels = pad_to_stride(channels)
        try:
            with self._run_lock:
                outputs = self._session.run(self.output_names, {INPUT_NAME: channels[None]})
        except Exception as error:  # onnxruntime's errors share no base class.
            cause = " ".join(str(error).split())
            raise self._create_error(f"it fails to run ({cause:.200})") from error
        self._check_outputs(outputs, *channels.shape[1:])
        return [output[0] for output in outputs]

    def _create_session(self, thread_count: int) -> None:
        onnxruntime = require_module("onnxruntime")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = LOG_SEVERITY_FATAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The memory pattern optimization would retain an allocation for each input shape.
        options.enable_mem_pattern = False
        available_providers = onnxruntime.get_available_providers() if self.use_gpu else ()
        gpu_providers = [name for name in GPU_PROVIDERS if name in available_providers]
        if CUDA_PROVIDER in gpu_providers and hasattr(onnxruntime, "preload_dlls"):
            # CUDA libraries that pip installed are on no search path.
            onnxruntime.preload_dlls()
        try:
            self._session = onnxruntime.InferenceSession(
                str(self.path), options, providers=[*gpu_providers, "CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise self._create_error("it cannot be read as an ONNX file") from error
        self._thread_count = thread_count
        active_providers = self._session.get_providers()
        self.provider: str = active_providers[0]
        # DirectML allows only one thread at a time in a session's `run`.
        self._run_lock = threading.Lock() if DIRECTML_PROVIDER in active_providers else nullcontext()

    def _check_contract(self, sensor: str) -> None:
        format_version = self._metadata.get("massing_format")
        if format_version is None:
            raise self._create_error("its metadata has no massing_format")
        if format_version != str(FORMAT_VERSION):
            raise self._create_error(f"it has format {format_version}, and this release reads {FORMAT_VERSION}")
        if self._metadata.get("sensor") != sensor:
            raise self._create_error(f"its metadata has sensor {self._metadata.get('sensor')!r}, not {sensor!r}")
        if not set(self.output_names) <= {output.name for output in self._session.get_outputs()}:
            raise self._create_error(f"it must have the outputs {' and '.join(self.output_names)}")

    def _check_outputs(self, outputs: list[np.ndarray], row_count: int, column_count: int) -> None:
        footprint, *heights = outputs
        if footprint.shape not in ((1, 1, row_count, column_count), (1, 2, row_count, column_count)):
            raise self._create_error(
                f"its footprint output has shape {footprint.shape}, not (1, 1 or 2, {row_count}, {column_count})"
            )
        if not (footprint.min() >= -PROBABILITY_TOLERANCE and footprint.max() <= 1 + PROBABILITY_TOLERANCE):
            raise self._create_error("its footprint output must be probabilities from 0 to 1")
        height_shapes = [(1, 3, row_count // stride, column_count // stride) for stride in HEIGHT_OUTPUT_STRIDES]
        for height in heights:
            if height.shape not in height_shapes:
                raise self._create_error(f"its height output has shape {height.shape}, not one of {height_shapes}")

    def _parse_number(self, key: str, valid_range: tuple[float, float]) -> float:
        minimum, maximum = valid_range
        text = self._metadata.get(key, "")
        with suppress(ValueError):
            if minimum <= float(text) <= maximum:
                return float(text)
        raise self._create_error(f"its metadata has {key} {text!r:.40}, not a number from {minimum} to {maximum}")

    def _create_error(self, reason: str) -> ModelError:
        return ModelError(f"{self.path.name} cannot be used as a model: {reason}.")
