import os
import subprocess
import sys

import laspy
import numpy as np
import pytest

from massing.engine.runtime.file_io import read_json
from massing.engine.scoring.directories import score_directories
from massing.scripts.qgis_process import ROOT
from support.buildings import create_box, write_labelme


def run_script(name, *arguments, safe_path=""):
    # Excludes the sys.path entries that hold QGIS's Python packages and this package.
    path = [
        directory
        for directory in sys.path
        if "qgis" not in directory.split("/")[-3:] and not directory.endswith("/source")
    ]
    environment = os.environ | {"PYTHONPATH": ":".join(path), "PYTHONSAFEPATH": safe_path, "PROJ_NETWORK": "ON"}
    return subprocess.run([sys.executable, ROOT / name, *arguments], capture_output=True, text=True, env=environment)


def test_giscup_writes_web_mercator(sample_files, tmp_path):
    assert run_script("giscup.py", sample_files.point_cloud, tmp_path / "output.json").returncode == 0
    assert read_json(tmp_path / "output.json")["crs"]["properties"]["name"] == "urn:ogc:def:crs:EPSG::3857"
    assert score_directories(tmp_path / "output.json", sample_files.ground_truth).metrics["GISCUP_SCORE"] > 0.85


def test_giscup_transforms_nad83_offline_with_proj_network_on(sample_files, tmp_path):
    """In Kentucky, PROJ's most accurate transformation from NAD83 needs a grid that is not installed."""
    cloud = laspy.read(sample_files.point_cloud)
    cloud.header.offsets = cloud.points.offsets = np.array([700_000.0, 4_200_000.0, 0.0])
    cloud.write(tmp_path / "nad83.laz")
    result = run_script("giscup.py", tmp_path / "nad83.laz", tmp_path / "output.json", "--crs", "EPSG:26916")
    assert result.returncode == 0, result.stderr
    features = read_json(tmp_path / "output.json")["features"]
    vertices = np.array([feature["geometry"]["coordinates"][0][0] for feature in features])
    assert len(vertices) > 20
    assert np.abs(vertices - (-9_431_485, 4_568_918)).max() < 350


def test_giscup_reports_missing_file(tmp_path):
    result = run_script("giscup.py", tmp_path / "absent.laz", tmp_path / "output.json")
    assert (result.returncode, result.stderr) == (1, "absent.laz cannot be read: No such file or directory.\n")


@pytest.mark.parametrize("safe_path", ["", "1"])
def test_scorer_prints_the_score(safe_path, tmp_path):
    write_labelme(tmp_path / "predicted/a.json", [create_box(0, 0, 10, 10, 12)])
    write_labelme(tmp_path / "truth/a.json", [create_box(0, 0, 10, 10, 10)])
    result = run_script("scorer.py", "-o", tmp_path / "predicted", "-g", tmp_path / "truth", safe_path=safe_path)
    assert result.stdout == "9600000\n"
