"""XYZ, WMS and WMTS, from a loopback server that serves the sample image."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from qgis.core import (
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterLayer,
)
from qgis.PyQt.QtCore import QEventLoop

from massing.algorithms.adapters import raster_layers, web_raster
from massing.training.synthetic.writers import CRS, NORTH, WEST

EXTENT = f"{WEST},{WEST + 256},{NORTH - 256},{NORTH} [{CRS}]"


@pytest.fixture(scope="module")
def server_url(sample_files):
    # A separate process, because QGIS holds the GIL while it waits for a server.
    script = Path(__file__).parents[1] / "support" / "map_server.py"
    with subprocess.Popen([sys.executable, script, sample_files.image], stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(web_raster, "RETRY_DELAYS_S", (0.01,))


def create_xyz_layer(server_url, directory="tiles", zoom=18):
    return QgsRasterLayer(f"type=xyz&url={server_url}/{directory}/{{z}}/{{x}}/{{y}}&zmax={zoom}&zmin=0", "tiles", "wms")


def create_wms_layer(server_url, name="town"):
    return QgsRasterLayer(f"url={server_url}/wms&layers={name}&styles=&format=image/png&crs=EPSG:3857", "map", "wms")


def create_wmts_layer(server_url):
    options = "layers=town&styles=default&format=image/png&crs=EPSG:3857&tileMatrixSet=web"
    return QgsRasterLayer(f"url={server_url}/WMTSCapabilities.xml&{options}", "tiles", "wms")


@pytest.mark.parametrize("create_layer", [create_xyz_layer, create_wms_layer, create_wmts_layer])
def test_web_layer_result_matches_file_result(create_layer, run_algorithm, server_url, sample_files):
    predicted = run_algorithm("extractfromimagery", INPUT=create_layer(server_url), EXTENT=EXTENT)["OUTPUT"]
    expected = run_algorithm("extractfromimagery", INPUT=sample_files.image)["OUTPUT"]
    assert run_algorithm("score", INPUT=predicted, TRUTH=expected)["F1"] > 0.85


@pytest.mark.parametrize(
    ("options", "extent", "message"),
    [
        ({}, None, "requires an extent"),
        ({}, "0,9,50,59 [EPSG:4326]", "limit for a web layer"),
        ({"zoom": 12}, EXTENT, "too coarse"),
        ({"directory": "absent"}, EXTENT, "tiles has no data"),
    ],
)
def test_invalid_web_request_is_rejected(options, extent, message, run_algorithm, server_url):
    with pytest.raises(QgsProcessingException, match=message):
        run_algorithm("extractfromimagery", INPUT=create_xyz_layer(server_url, **options), EXTENT=extent)


@pytest.mark.parametrize("status", [404, 429, 503])
def test_failed_tiles_are_read_errors(status, run_algorithm, server_url, tmp_path):
    with pytest.raises(QgsProcessingException, match=rf"tiles has no data for part .*HTTP {status}.*found elsewhere"):
        run_algorithm(
            "extractfromimagery",
            INPUT=create_xyz_layer(server_url, f"tiles-{status}"),
            EXTENT=EXTENT,
            OUTPUT=tmp_path / "a.gpkg",
        )


def test_failed_wms_request_is_a_read_error(run_algorithm, server_url):
    with pytest.raises(QgsProcessingException, match="HTTP 503"):
        run_algorithm("extractfromimagery", INPUT=create_wms_layer(server_url, "unavailable"), EXTENT=EXTENT)


def test_failed_tiles_are_retried(run_algorithm, server_url, monkeypatch):
    monkeypatch.setattr(web_raster, "RETRY_DELAYS_S", (1.5, 1.5))
    expected = run_algorithm("extractfromimagery", INPUT=create_xyz_layer(server_url), EXTENT=EXTENT)["OUTPUT"]
    predicted = run_algorithm(
        "extractfromimagery", INPUT=create_xyz_layer(server_url, "tiles-429-for-2"), EXTENT=EXTENT
    )["OUTPUT"]
    # QGIS draws tiles in their order of arrival, so the pixels on their seams differ between any two runs.
    assert run_algorithm("score", INPUT=predicted, TRUTH=expected)["JACCARD"] > 0.95


def test_failed_tiles_are_detected_on_a_worker_thread(qgis_application, server_url):
    context = QgsProcessingContext()
    feedback = QgsProcessingFeedback()
    parameters = {"INPUT": create_xyz_layer(server_url, "tiles-503"), "EXTENT": EXTENT, "OUTPUT": "TEMPORARY_OUTPUT"}
    algorithm = qgis_application.processingRegistry().algorithmById("massing:extractfromimagery")
    task = QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback)
    loop = QEventLoop()
    task.executed.connect(loop.quit)
    qgis_application.taskManager().addTask(task)
    loop.exec()
    assert "HTTP 503" in feedback.textLog()


def test_tile_count_is_logged(run_algorithm, server_url):
    feedback = QgsProcessingFeedback()
    run_algorithm("extractfromimagery", feedback, INPUT=create_xyz_layer(server_url), EXTENT=EXTENT)
    # 320 m with the margin, in tiles of 89 m: four or five along each side.
    assert 16 <= int(re.search(r"about (\d+) tiles", feedback.textLog())[1]) <= 25


def test_openstreetmap_tile_limit(run_algorithm, server_url, monkeypatch):
    """The loopback layer stands in for OpenStreetMap's, so that no regression can reach the real servers."""
    monkeypatch.setattr(raster_layers, "QgsMapLayerUtils", SimpleNamespace(isOpenStreetMapLayer=lambda layer: True))
    monkeypatch.delattr(web_raster.WebRaster, "read")
    extent = f"{WEST},{WEST + 7000},{NORTH - 7000},{NORTH} [{CRS}]"
    with pytest.raises(QgsProcessingException, match=r"about 6,\d+ tiles.* 5,000 from OpenStreetMap"):
        run_algorithm("extractfromimagery", INPUT=create_xyz_layer(server_url), EXTENT=extent)


def test_web_layer_is_draped_like_its_source_file(run_algorithm, server_url, sample_files, tmp_path):
    colors = []
    for image in (create_xyz_layer(server_url), sample_files.image):
        run_algorithm("export3d", INPUT=sample_files.ground_truth, IMAGE=image, OUTPUT=tmp_path / "a.glb")
        terrain = trimesh.load_scene(tmp_path / "a.glb").geometry["terrain"]
        texture = terrain.visual.material.baseColorTexture
        # Both terrains contain the square of 160 m around the origin. The z axis points south, like the rows.
        lower, upper = terrain.bounds[:, ::2]
        box = (np.array([[-80], [80]]) - lower) / (upper - lower) * texture.size
        colors.append(np.array(texture.resize((80, 80), box=tuple(box.ravel())), float))
    assert np.abs(colors[0] - colors[1]).mean() < 5
