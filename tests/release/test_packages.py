"""The ZIP and the wheel, entry used outside the checkout."""

import configparser
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from massing.engine.runtime.errors import MassingError
from massing.scripts.build_zip import build_zip
from massing.scripts.qgis_process import ROOT, QgisProcess

PIP_PACKAGES = Path(sys.prefix, "extra")


def create_environment_without(*directories):
    path = [
        entry
        for entry in os.environ["PYTHONPATH"].split(os.pathsep)
        if not any(map(Path(entry).is_relative_to, directories))
    ]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return build_zip(tmp_path_factory.mktemp("dist"))


@pytest.fixture
def plugin_directory(archive, tmp_path):
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(QgisProcess.create_plugin_directory(tmp_path))
    return QgisProcess.create_plugin_directory(tmp_path) / "massing"


def test_zip_meets_plugin_repository_rules(archive, plugin_directory):
    assert archive.stat().st_size <= 25_000_000
    assert list(plugin_directory.parent.iterdir()) == [plugin_directory]
    suffixes = {file.suffix for file in plugin_directory.rglob("*") if file.is_file()}
    assert suffixes <= {"", ".py", ".md", ".txt", ".json", ".onnx", ".svg", ".png", ".model3", ".html", ".css", ".js"}
    assert (plugin_directory / "LICENSE").exists()
    metadata = configparser.ConfigParser()
    metadata.read(plugin_directory / "metadata.txt")
    assert (plugin_directory / metadata["general"]["icon"]).exists()
    package_names = re.findall(r"^\w+", (plugin_directory / "requirements.txt").read_text(), re.MULTILINE)
    assert all(name in metadata["general"]["about"] for name in package_names)


def test_bandit_and_detect_secrets_find_nothing(plugin_directory):
    bandit = subprocess.run(
        ["bandit", "--quiet", "--recursive", "."], cwd=plugin_directory, capture_output=True, text=True
    )
    assert bandit.returncode == 0, bandit.stdout
    secrets = subprocess.run(
        ["detect-secrets", "scan", "--all-files", "--no-verify"], cwd=plugin_directory, capture_output=True, check=True
    )
    assert json.loads(secrets.stdout)["results"] == {}


def test_zip_installs_missing_packages_and_extracts_buildings(plugin_directory, sample_files, tmp_path):
    qgis = QgisProcess(tmp_path, None, create_environment_without(PIP_PACKAGES, Path(sys.prefix, "source")))
    parameters = {"INPUT": sample_files.point_cloud, "OUTPUT": tmp_path / "a.gpkg"}
    with pytest.raises(MassingError, match=r"package \w+ is missing.*installdependencies"):
        qgis.run_algorithm("extractfromlidar", **parameters)
    (tmp_path / "empty").mkdir()
    with pytest.raises(MassingError, match="Nothing was installed"):
        qgis.run_algorithm("installdependencies", WHEELS=tmp_path / "empty")
    installed = qgis.run_algorithm("installdependencies", WHEELS=PIP_PACKAGES / "wheels")["INSTALLED"]
    assert "onnxruntime" in installed
    assert not list(tmp_path.glob("profiles/default/massing/packages/*/*/numpy"))
    assert qgis.run_algorithm("installdependencies")["INSTALLED"] == ""
    qgis.run_algorithm("extractfromlidar", **parameters)
    assert qgis.run_algorithm("score", INPUT=parameters["OUTPUT"], TRUTH=sample_files.ground_truth)["F1"] > 0.9


def test_wheel_provides_giscup_command(sample_files, tmp_path):
    target = tmp_path / "site"
    environment = create_environment_without(Path(sys.prefix, "source"))
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", target, ROOT]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, env=environment)
    environment["PYTHONPATH"] += f"{os.pathsep}{target}"
    subprocess.run(
        [target / "bin/massing-giscup", sample_files.point_cloud, "a.json"], check=True, env=environment, cwd=tmp_path
    )
    assert len(json.loads((tmp_path / "a.json").read_text())["features"]) > 20
