"""Modeler chains and trained models that users saved with release 0.1.0 keep working.

The files in `tests/data/release_0.1.0` are frozen: never regenerate them. The chains are that release's examples.
`trained_model.onnx.xz` has the graph, weight names and metadata that its `train` algorithm wrote. Only the first stage
and the heads hold trained weights, fitted to the synthetic sample. The other layers are constant, so the file is small.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import onnx
import processing
import pytest
from qgis.core import QgsProcessingModelAlgorithm

from massing.engine.core.building import Building
from massing.engine.formats.geojson import read_geojson
from support.buildings import read_layer

RELEASE_DIRECTORY = Path(__file__).parents[1] / "data" / "release_0.1.0"


@pytest.fixture
def trained_model(tmp_path):
    path = tmp_path / "trained_model.onnx"
    path.write_bytes(lzma.decompress((RELEASE_DIRECTORY / "trained_model.onnx.xz").read_bytes()))
    return path


def run_chain(name, **parameters):
    chain = QgsProcessingModelAlgorithm()
    assert chain.fromFile(str(RELEASE_DIRECTORY / f"{name}.model3"))
    processing.run(chain, {key: str(value) for key, value in parameters.items()})


def test_image_to_report_chain_writes_buildings_and_report(run_algorithm, sample_files, tmp_path):
    buildings_path = tmp_path / "buildings.gpkg"
    report_path = tmp_path / "report.html"
    run_chain(
        "image_to_report",
        image=sample_files.image,
        truth=sample_files.ground_truth,
        buildings=buildings_path,
        report=report_path,
    )
    assert run_algorithm("score", INPUT=buildings_path, TRUTH=sample_files.ground_truth)["F1"] > 0.8
    assert "<svg" in report_path.read_text(encoding="utf-8")


def test_lidar_to_cityjson_chain_writes_one_solid_per_building(qgis_application, sample_files, tmp_path):
    output_path = tmp_path / "city.json"
    run_chain("lidar_to_cityjson", point_cloud=shutil.copy(sample_files.point_cloud, tmp_path), city=output_path)
    city_objects = json.loads(output_path.read_text())["CityObjects"].values()
    assert len(city_objects) == pytest.approx(len(read_geojson(sample_files.ground_truth)[0]), abs=2)
    assert all(city_object["geometry"][0]["type"] == "Solid" for city_object in city_objects)


def test_lidar_heights_chain_measures_imagery_footprints(run_algorithm, sample_files, tmp_path):
    output_path = tmp_path / "buildings.gpkg"
    point_cloud = shutil.copy(sample_files.point_cloud, tmp_path)
    run_chain("footprints_with_lidar_heights", image=sample_files.image, point_cloud=point_cloud, buildings=output_path)
    assert run_algorithm("score", INPUT=output_path, TRUTH=sample_files.ground_truth)["F1"] > 0.8
    ground_elevations = [building.attributes["ground_z"] for building in read_layer(output_path)]
    assert ground_elevations == pytest.approx([100] * len(ground_elevations), abs=5)


def test_trained_model_extracts_buildings(run_algorithm, sample_files, trained_model):
    buildings = run_algorithm("extractfromimagery", INPUT=sample_files.image, MODEL=trained_model)["OUTPUT"]
    metrics = run_algorithm("score", INPUT=buildings, TRUTH=sample_files.ground_truth)
    assert metrics["F1"] > 0.8
    assert metrics["HEIGHT_MAE"] < 4


def test_trained_model_can_be_trained_further(
    run_algorithm, sample_files, create_memory_layer, trained_model, tmp_path
):
    # The heads are reset to predict no footprint and one constant height (437 m), below the labels' 900 m.
    # The first few steps then lower the height error measurably and cannot lower F1, so a checkpoint is accepted.
    head_values = {"network.footprint.bias": -99, "network.height.weight.half": 0, "network.height.bias": 4}
    model = onnx.load(trained_model)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, value in head_values.items():
        weights = np.full_like(onnx.numpy_helper.to_array(tensors[name]), value)
        tensors[name].CopyFrom(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, trained_model)

    labels = create_memory_layer(
        [Building(building.geometry, 900.0) for building in read_geojson(sample_files.ground_truth)[0]]
    )
    output_path = tmp_path / "fine_tuned.onnx"
    results = run_algorithm(
        "train", IMAGE=sample_files.image, LABELS=labels, MODEL=trained_model, MINUTES=0.1, OUTPUT=output_path
    )

    assert results["HEIGHT_MAE_AFTER"] < results["HEIGHT_MAE_BEFORE"]
    assert [tensor.name for tensor in onnx.load(output_path).graph.initializer] == list(tensors)
