"""Desktop QGIS runs jobs on other threads, which qgis_process never does."""

import json
import os
import shutil
import subprocess

from massing.scripts.qgis_process import ROOT, QgisProcess
from support.scenes import write_mosaic

# Generous, for a loaded machine. On two cores, the job that is canceled would take longer than either.
MAX_FREEZE_S = 10
MAX_CANCEL_LATENCY_S = 10


def test_dialogs_cancellation_modeler_and_batch_mode(sample_files, tmp_path):
    (QgisProcess.create_plugin_directory(tmp_path) / "massing").symlink_to(ROOT)
    # QGIS would ask the internet for news, fonts and its latest version.
    settings = tmp_path / "offline.ini"
    settings.write_text(
        "[qgis]\ncheckVersion=false\nallowVersionCheck=false\n[core]\nNewsFeed\\httpsfeedqgisorg\\disabled=true\n"
        "[fonts]\ndownloadMissingFonts=false\n[app]\nnews-feed\\items\\httpsfeedqgisorg\\disabled=true\n[PythonPlugins]\nprocessing=true\n"
    )
    configuration = {
        "output_directory": tmp_path,
        "image": sample_files.image,
        "point_cloud": shutil.copy(sample_files.point_cloud, tmp_path),
        "ground_truth": sample_files.ground_truth,
        "mosaic": write_mosaic(sample_files.image, tmp_path / "mosaic.tif", 12, 12),
        "model": ROOT / "resources/examples/image_to_report.model3",
    }
    xvfb_command = (
        ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1400x900x24"] if shutil.which("xvfb-run") else []
    )
    environment = os.environ | {
        "DESKTOP_SESSION": json.dumps(configuration, default=str),
        "QT_QPA_PLATFORM": "xcb" if xvfb_command else "offscreen",
    }
    # QGIS will not start without this variable, though offscreen it never uses it.
    environment.setdefault("DISPLAY", "none")
    options = ["--nologo", "--noversioncheck", "--profiles-path", tmp_path, "--globalsettingsfile", settings]
    subprocess.run(
        [*xvfb_command, "qgis", *options, "--code", ROOT / "tests/support/desktop_session.py"],
        env=environment,
        timeout=600,
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert "error" not in results, results["error"]
    assert [(count > 20, *style) for count, *style in results["layers"]] == [(True, "graduatedSymbol", True)] * 2
    assert all("median height" in results[name] for name in ("imagery", "lidar", "model"))
    assert all("Scored" in results[name] for name in ("score", "model"))
    assert results["offered"] == ["installdependencies"]
    assert results["max_freeze_s"] < MAX_FREEZE_S
    assert results["cancel_latency_s"] < MAX_CANCEL_LATENCY_S
    assert not (tmp_path / "canceled.gpkg").exists()
    assert len(list(tmp_path.glob("batch-?.gpkg"))) == 2
