"""A startup script for desktop QGIS: drives the real dialogs, and writes screenshots and `results.json`."""

import gc
import json
import os
import sys
import time
import traceback
from pathlib import Path

import processing
from qgis.core import QgsApplication, QgsPointCloudLayer, QgsProcessingModelAlgorithm, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QEventLoop, QTimer
from qgis.PyQt.QtWidgets import QProgressBar, QPushButton, QTextEdit
from qgis.utils import iface, loadPlugin, plugins, startPlugin

CONFIGURATION = json.loads(os.environ["DESKTOP_SESSION"])
OUTPUT_DIRECTORY = Path(CONFIGURATION["output_directory"])
results = {"max_freeze_s": 0}


def run_event_loop(duration_s):
    """Also records how long the main thread was blocked beyond `duration_s`."""
    loop = QEventLoop()
    start_time = time.monotonic()
    QTimer.singleShot(round(duration_s * 1000), loop.quit)
    loop.exec()
    results["max_freeze_s"] = max(results["max_freeze_s"], time.monotonic() - start_time - duration_s)


def wait_until(condition, description, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        run_event_loop(0.03)
        if condition():
            return
    raise TimeoutError(f"Timed out after {timeout_s} s waiting for {description}.")


def save_screenshot(widget, name):
    run_event_loop(0.6)
    widget.grab().save(str(OUTPUT_DIRECTORY / f"{name}.png"))


def get_log_text(dialog):
    return dialog.findChild(QTextEdit, "txtLog").toPlainText()


def has_progress(dialog):
    return any(0 < bar.value() < bar.maximum() for bar in dialog.findChildren(QProgressBar))


def run_dialog(name, algorithm, parameters, cancel_when=None):
    dialog = processing.createAlgorithmDialog(algorithm, parameters)
    dialog.resize(900, 640)
    dialog.show()
    save_screenshot(dialog, name)
    start_time = time.monotonic()
    dialog.runButton().click()
    results["max_freeze_s"] = max(results["max_freeze_s"], time.monotonic() - start_time)
    if cancel_when:
        wait_until(lambda: cancel_when(dialog), f"the job {name} to start")
        cancel_time = time.monotonic()
        dialog.cancelButton().click()
    wait_until(dialog.runButton().isEnabled, f"the job {name} to end")
    if cancel_when:
        results["cancel_latency_s"] = time.monotonic() - cancel_time
    results[name] = get_log_text(dialog)
    dialog.close()


def run_batch(image):
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog

    algorithm = QgsApplication.processingRegistry().createAlgorithmById("massing:extractfromimagery")
    dialog = BatchAlgorithmDialog(algorithm, iface.mainWindow())
    dialog.show()
    save_screenshot(dialog, "batch")
    dialog.execute([{"INPUT": image, "OUTPUT": str(OUTPUT_DIRECTORY / f"batch-{number}.gpkg")} for number in (1, 2)])
    wait_until(lambda: "Batch execution completed" in get_log_text(dialog), "the batch to end")
    dialog.close()


def open_modeler():
    from processing.modeler.ModelerDialog import ModelerDialog

    model = QgsProcessingModelAlgorithm()
    model.fromFile(CONFIGURATION["model"])
    dialog = ModelerDialog.create(model)
    dialog.resize(1300, 700)
    dialog.show()
    save_screenshot(dialog, "modeler")
    dialog.hide()
    return model


def accept_install_offer():
    sys.modules["massing.plugin"].RUNTIME_PACKAGES = ("a_package_that_qgis_lacks",)
    plugin = plugins["massing"]
    plugin.unload()
    plugin.initGui()
    save_screenshot(iface.mainWindow(), "offer")
    buttons = iface.messageBar().findChildren(QPushButton)
    next(button for button in buttons if button.text().startswith("Install")).click()
    run_event_loop(0.5)
    gc.collect()
    dialogs = [
        widget for widget in QgsApplication.topLevelWidgets() if widget.isVisible() and hasattr(widget, "algorithm")
    ]
    results["offered"] = [dialog.algorithm().name() for dialog in dialogs]


def run_scenarios():
    loadPlugin("massing")
    startPlugin("massing")
    image = iface.addRasterLayer(CONFIGURATION["image"], "image")
    ground_truth = QgsVectorLayer(CONFIGURATION["ground_truth"], "truth")
    options = QgsPointCloudLayer.LayerOptions()
    options.skipIndexGeneration = True
    point_cloud = QgsPointCloudLayer(CONFIGURATION["point_cloud"], "point cloud", "pdal", options)
    QgsProject.instance().addMapLayers([ground_truth, point_cloud], False)
    run_dialog("imagery", "massing:extractfromimagery", {"INPUT": image})
    iface.zoomFull()
    save_screenshot(iface.mainWindow(), "map")
    run_dialog("lidar", "massing:extractfromlidar", {"INPUT": CONFIGURATION["point_cloud"]})
    output_layers = QgsProject.instance().mapLayersByName("Buildings")
    results["layers"] = [
        [layer.featureCount(), layer.renderer().type(), bool(layer.renderer3D())] for layer in output_layers
    ]
    run_dialog("score", "massing:score", {"INPUT": output_layers[0], "TRUTH": CONFIGURATION["ground_truth"]})
    long_job = {"INPUT": CONFIGURATION["mosaic"], "OUTPUT": str(OUTPUT_DIRECTORY / "canceled.gpkg")}
    run_dialog("canceled", "massing:extractfromimagery", long_job, has_progress)
    run_dialog("model", open_modeler(), {"image": image, "truth": CONFIGURATION["ground_truth"]})
    run_batch(CONFIGURATION["image"])
    accept_install_offer()
    for algorithm in QgsApplication.processingRegistry().providerById("massing").algorithms():
        dialog = processing.createAlgorithmDialog(algorithm.id())
        dialog.resize(900, 640)
        dialog.grab().save(str(OUTPUT_DIRECTORY / f"dialog-{algorithm.name()}.png"))


def main():
    try:
        run_scenarios()
    except Exception:
        results["error"] = traceback.format_exc()
    (OUTPUT_DIRECTORY / "results.json").write_text(json.dumps(results))
    os._exit(0)


QTimer.singleShot(0, main)
