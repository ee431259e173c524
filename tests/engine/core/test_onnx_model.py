import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from osgeo import gdal_array

from massing.engine.core.onnx_model import BUNDLED_MODEL_DIRECTORY, OnnxModel
from massing.engine.imagery.detector import HeightSamples, ImageryDetector, ImageryOptions
from massing.engine.imagery.raster import RasterFile
from massing.engine.pipeline.extraction import extract_buildings
from massing.engine.runtime.errors import ModelError
from massing.engine.runtime.progress import NULL_PROGRESS
from massing.training.networks.onnx_io import write_metadata

METADATA = {"massing_format": "1", "sensor": "imagery", "cell_size": "0.5"}


def write_brightness_model(path, metadata=METADATA, height="height"):
    """Write the minimal model of format 1, which every later release must still run."""
    nodes = [
        helper.make_node("ReduceMean", ["input"], ["brightness"], axes=[1]),
        helper.make_node("Round", ["brightness"], ["footprint"]),
        helper.make_node("Exp", ["input"], [height]),
    ]
    source, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("input", "footprint", height)
    )
    model = helper.make_model(
        helper.make_graph(nodes, "", [source], outputs), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def test_model_without_calibration_keys_gets_the_thresholds_of_release_0_1(tmp_path):
    calibration = OnnxModel("imagery", write_brightness_model(tmp_path / "a.onnx")).calibration
    assert astuple(calibration) == (0.35, 0.42, 0.62, 0.5, 1)


@pytest.mark.parametrize(
    "thresholds", [{"building_threshold": 0.9}, {"core_margin": 0.9}, {"min_confidence": 0.9}, {"interval_scale": 3}]
)
def test_stored_calibration_changes_the_result(thresholds, sample_files, tmp_path):
    def extract_with_model(path):
        return list(extract_buildings(ImageryDetector.open(RasterFile(sample_files.image), OnnxModel("imagery", path))))

    write_metadata(BUNDLED_MODEL_DIRECTORY / "imagery.onnx", thresholds, tmp_path / "a.onnx")
    assert extract_with_model(tmp_path / "a.onnx") != extract_with_model(None)


def test_calibration_out_of_range_is_refused(tmp_path):
    with pytest.raises(ModelError, match="core_margin '7'"):
        OnnxModel("imagery", write_brightness_model(tmp_path / "a.onnx", METADATA | {"core_margin": "7"}))


def test_minimal_format_1_model_runs(sample_files, tmp_path):
    model = OnnxModel("imagery", write_brightness_model(tmp_path / "a.onnx"))
    buildings = list(extract_buildings(ImageryDetector.open(RasterFile(str(sample_files.image)), model)))
    assert buildings
    assert all(1 <= building.height <= 2.8 for building in buildings)


def test_height_is_geometric_mean_of_valid_cells(sample_files):
    detector = ImageryDetector.open(RasterFile(str(sample_files.image)), OnnxModel("imagery"))
    cells, labels = np.array([4, 4, 32, np.nan, np.nan, -1], np.float32), np.array([0, 0, 0, 0, 1, 2])
    measured = detector.measure_heights(HeightSamples(cells, cells / 2, cells * 2), labels, 3)
    np.testing.assert_allclose(measured["height"], [8, np.nan, 0.1])
    assert measured["height_low"][0] < 8 < measured["height_high"][0]


@pytest.mark.parametrize(("peak", "width"), [(1.0, 40), (0.6, 44)])
def test_footprint_threshold_scales_with_peak_probability(peak, width, tmp_path, monkeypatch):
    gdal_array.SaveArray(
        np.random.default_rng(0).integers(1, 255, (3, 96, 96), np.uint8), str(tmp_path / "a.png"), "PNG"
    )
    footprint = np.zeros((1, 96, 96), np.float32)
    footprint[:, 20:64, 20:64] = 0.45
    footprint[:, 22:62, 22:62] = peak
    detector = ImageryDetector.open(
        RasterFile(str(tmp_path / "a.png")), OnnxModel("imagery"), ImageryOptions(pixel_size=0.5)
    )
    monkeypatch.setattr(detector, "predict", lambda *_: (footprint, np.ones((3, 96, 96))))
    (tile,) = detector.list_tiles()
    assert len(detector.detect_buildings(tile, detector.load_tile(tile, NULL_PROGRESS).data).rows) == width**2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"metadata": {}}, "no massing_format"),
        ({"metadata": METADATA | {"massing_format": "9"}}, "has format 9"),
        ({"metadata": METADATA | {"sensor": "lidar"}}, "sensor"),
        ({"metadata": METADATA | {"cell_size": "fine"}}, "cell_size"),
        ({"height": "other"}, "outputs footprint and height"),
    ],
)
def test_contract_violation_raises_model_error(changes, reason, tmp_path):
    with pytest.raises(ModelError, match=rf"a\.onnx cannot be used .*{reason}"):
        OnnxModel("imagery", write_brightness_model(tmp_path / "a.onnx", **changes))


@pytest.fixture
def install_provider(monkeypatch):
    """Makes onnxruntime offer a GPU provider. Sessions compute on the CPU, and record their concurrent calls."""

    def install(provider):
        class Session(onnxruntime.InferenceSession):
            def __init__(self, path, options, providers):
                super().__init__(path, options, providers=["CPUExecutionProvider"])
                self.requested_providers = providers

            def get_providers(self):
                return self.requested_providers

            def run(self, *arguments):
                active_calls.append(None)
                concurrency.append(len(active_calls))
                time.sleep(0.2)
                active_calls.pop()
                return super().run(*arguments)

        active_calls, concurrency = [], []
        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider, "CPUExecutionProvider"])
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
        return concurrency

    return install


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "DmlExecutionProvider", "CoreMLExecutionProvider"])
def test_use_gpu_selects_the_available_gpu_provider(provider, install_provider, tmp_path):
    install_provider(provider)
    path = write_brightness_model(tmp_path / "a.onnx")
    assert OnnxModel("imagery", path, use_gpu=True).provider == provider
    assert OnnxModel("imagery", path).provider == "CPUExecutionProvider"


@pytest.mark.parametrize(("provider", "is_serial"), [("DmlExecutionProvider", True), ("CUDAExecutionProvider", False)])
def test_only_directml_calls_are_serialized(provider, is_serial, install_provider, tmp_path):
    concurrency = install_provider(provider)
    model = OnnxModel("imagery", write_brightness_model(tmp_path / "a.onnx"), use_gpu=True)
    model.allocate_threads(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.predict, np.zeros((4, 3, 32, 32), np.float32)))
    assert len(concurrency) == 4
    assert (max(concurrency) == 1) == is_serial


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("use_gpu", [False, True])
def test_cuda_is_loaded_on_request_and_falls_back_to_cpu(use_gpu, monkeypatch):
    loads = []
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: loads.append(True), raising=False)
    model = OnnxModel("imagery", use_gpu=use_gpu)
    footprint, _ = model.predict(np.zeros((3, 32, 32), np.float32))
    assert footprint.shape == (2, 32, 32)
    assert model.provider == "CPUExecutionProvider"
    assert bool(loads) == use_gpu


def test_unpickled_model_creates_one_single_threaded_session(monkeypatch):
    serialized = pickle.dumps(OnnxModel("lidar"))
    thread_counts = []
    create_session = onnxruntime.InferenceSession

    def record_session(path, options, providers):
        thread_counts.append(options.intra_op_num_threads)
        return create_session(path, options, providers=providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_session)
    pickle.loads(serialized)
    assert thread_counts == [1]


def test_bundled_models_meet_size_and_ir_version_limits():
    models = list(BUNDLED_MODEL_DIRECTORY.glob("*.onnx"))
    assert sum(path.stat().st_size for path in models) <= 20_000_000
    assert [onnx.load(path).ir_version <= 9 for path in models] == [True, True]
