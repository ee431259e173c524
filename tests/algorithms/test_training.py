import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from osgeo import gdal_array
from qgis.core import QgsApplication, QgsProcessingException, QgsProcessingFeedback
from shapely import affinity

from massing.engine.core.building import Building, get_geometries, replace_geometries
from massing.engine.core.onnx_model import BUNDLED_MODEL_DIRECTORY
from massing.engine.formats.geojson import read_geojson
from massing.training.synthetic.writers import create_grid
from support.buildings import write_labelme


class RecordingFeedback(QgsProcessingFeedback):
    def __init__(self, cancel_at=None):
        super().__init__()
        self.lines = []
        self.cancel_at = cancel_at

    def pushInfo(self, line):
        self.lines.append(line)
        if self.cancel_at and self.cancel_at in line:
            self.cancel()


@pytest.fixture
def empty_prediction_model(tmp_path):
    """A model that predicts no building, so the first steps of training cannot make its F1 worse."""
    model = onnx.load(BUNDLED_MODEL_DIRECTORY / "imagery.onnx")
    (bias,) = (tensor for tensor in model.graph.initializer if tensor.name.endswith("footprint.bias"))
    bias.CopyFrom(onnx.numpy_helper.from_array(np.full(bias.dims, -99, np.float32), bias.name))
    onnx.save(model, tmp_path / "empty.onnx")
    return tmp_path / "empty.onnx"


def test_training_runs_in_subprocess_and_cancel_keeps_best_model(
    run_algorithm, sample_files, create_memory_layer, empty_prediction_model
):
    buildings, _ = read_geojson(sample_files.ground_truth)
    towers = create_memory_layer([Building(building.geometry, 90.0) for building in buildings])
    feedback = RecordingFeedback(cancel_at="new best")
    parameters = {"IMAGE": sample_files.image, "MODEL": empty_prediction_model}
    results = run_algorithm("train", feedback, LABELS=towers, MINUTES=1, REPORT="TEMPORARY_OUTPUT", **parameters)
    assert "the best model so far is kept" in " ".join(feedback.lines)
    assert results["HEIGHT_MAE_AFTER"] < results["HEIGHT_MAE_BEFORE"]
    assert "data:image/png" in Path(results["REPORT"]).read_text(encoding="utf-8")
    layers = [
        run_algorithm("addheights", INPUT=towers, **parameters | {"MODEL": model})
        for model in (empty_prediction_model, results["OUTPUT"])
    ]
    before, after = (sum(feature["height"] for feature in layer["OUTPUT"].getFeatures()) for layer in layers)
    assert after > before
    assert "torch" not in sys.modules
    assert Path(results["OUTPUT"]).parent == Path(QgsApplication.qgisSettingsDirPath(), "massing", "models")


def test_label_shift_is_estimated(run_algorithm, sample_files, create_memory_layer):
    buildings, _ = read_geojson(sample_files.ground_truth)
    labels = [Building(affinity.translate(building.geometry, 6)) for building in buildings]
    feedback = RecordingFeedback(cancel_at="Training on")
    run_algorithm("train", feedback, IMAGE=sample_files.image, LABELS=create_memory_layer(labels))
    assert float(re.search(r"moved (\S+) m right", " ".join(feedback.lines))[1]) == pytest.approx(-6, abs=1)


def test_early_cancel_with_point_cloud_labels_keeps_existing_output(run_algorithm, sample_files, tmp_path):
    output = tmp_path / "existing.onnx"
    output.write_text("earlier")
    feedback = RecordingFeedback(cancel_at="Training on")
    assert (
        run_algorithm("train", feedback, IMAGE=sample_files.image, POINT_CLOUD=sample_files.point_cloud, OUTPUT=output)
        == {}
    )
    assert feedback.isCanceled()
    assert output.read_text() == "earlier"


def write_contest_directory(directory, sample, height=None):
    (directory / "images").mkdir()
    gdal_array.SaveArray(gdal_array.LoadFile(str(sample.image)), str(directory / "images/a.png"), "PNG")
    labels = [
        Building(building.geometry, height or building.height) for building in read_geojson(sample.ground_truth)[0]
    ]
    write_labelme(
        directory / "ground_truth_files/a.json",
        replace_geometries(labels, create_grid(0, 0.5).to_cells(get_geometries(labels))),
    )
    return directory


def test_training_on_directory_changes_weights_and_lowers_height_error(
    run_algorithm, sample_files, empty_prediction_model, tmp_path
):
    directory = write_contest_directory(tmp_path, sample_files, height=90)
    results = run_algorithm(
        "train",
        RecordingFeedback(cancel_at="new best"),
        FOLDER=directory,
        MODEL=empty_prediction_model,
        PIXEL_SIZE=0.5,
        MINUTES=1,
    )
    assert results["HEIGHT_MAE_AFTER"] < results["HEIGHT_MAE_BEFORE"]
    before, after = (onnx.load(path).graph.initializer for path in (empty_prediction_model, results["OUTPUT"]))
    differences = [
        np.abs(onnx.numpy_helper.to_array(old) - onnx.numpy_helper.to_array(new)).max(initial=0)
        for old, new in zip(before, after, strict=True)
    ]
    assert np.count_nonzero(np.array(differences) > 1e-6) > len(differences) / 4


def test_validation_metrics_never_regress(run_algorithm, sample_files, tmp_path):
    directory = write_contest_directory(tmp_path, sample_files)
    results = run_algorithm("train", FOLDER=directory, PIXEL_SIZE=0.5, MINUTES=0.1)
    assert results["F1_AFTER"] >= results["F1_BEFORE"] > 0.5
    assert results["HEIGHT_MAE_AFTER"] <= results["HEIGHT_MAE_BEFORE"]
    assert Path(results["OUTPUT"]).stat().st_size == (BUNDLED_MODEL_DIRECTORY / "imagery.onnx").stat().st_size


def test_too_few_labels_raise(run_algorithm, sample_files, create_memory_layer):
    with pytest.raises(QgsProcessingException, match="Only 3 labelled buildings"):
        run_algorithm(
            "train",
            IMAGE=sample_files.image,
            LABELS=create_memory_layer(read_geojson(sample_files.ground_truth)[0][:3]),
        )
