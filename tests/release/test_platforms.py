"""Compatibility checks for QGIS 4, Windows and macOS that run without those platforms."""

import ast
import enum
import importlib
import os
import subprocess
import sys

import pytest

from massing.engine.runtime.python_process import find_python
from massing.scripts.qgis_process import ROOT

MACOS_QGIS_PROCESS = "QGIS.app/Contents/MacOS/qgis_process.app/Contents/MacOS/qgis_process"
QGIS_FILES = [ROOT / "plugin.py", *(ROOT / "algorithms").rglob("*.py")]


def find_qt5_only_names(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("qgis.", "PyQt")):
            if node.module.startswith("PyQt"):
                yield node.module
            module = importlib.import_module(node.module)
            imported |= {alias.name: getattr(module, alias.name, None) for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and imported.get(node.value.id):
            member = getattr(imported[node.value.id], node.attr)
            is_unscoped_enum = isinstance(member, int | enum.Enum) and type(member) is not int
            if is_unscoped_enum or node.value.id == "QVariant":
                yield f"{node.value.id}.{node.attr}"


def test_no_qt5_only_api_is_used():
    assert [(path.name, use) for path in QGIS_FILES for use in find_qt5_only_names(path)] == []


def test_loading_the_plugin_imports_no_heavy_package():
    code = "import sys, qgis.core; before = set(sys.modules); import massing.plugin; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "massing.plugin" in loaded
    assert not {"numpy", "scipy", "shapely", "onnxruntime", "laspy", "osgeo"} & set(loaded)


@pytest.mark.parametrize(
    ("program", "prefix", "python"),
    [
        ("OSGeo4W/bin/qgis-bin.exe", "OSGeo4W/apps/Python312", "OSGeo4W/apps/Python312/python.exe"),
        ("QGIS.app/Contents/MacOS/QGIS", "QGIS.app/Contents/MacOS", "QGIS.app/Contents/MacOS/bin/python3"),
        (MACOS_QGIS_PROCESS, "build/python", "QGIS.app/Contents/MacOS/bin/python3"),
        (MACOS_QGIS_PROCESS, "build/python", f"QGIS.app/Contents/MacOS/python3.{sys.version_info.minor}"),
        ("app/bin/qgis", "usr", "usr/bin/python3"),
    ],
)
def test_find_python_locates_qgis_interpreter(program, prefix, python, tmp_path):
    for path in (tmp_path / program, tmp_path / python):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_python(str(tmp_path / program), str(tmp_path / prefix)) == tmp_path / python


@pytest.mark.parametrize(
    "statement",
    [
        "import massing; massing.classFactory(None).initProcessing()",
        f"import runpy; runpy.run_path({str(ROOT / 'giscup.py')!r}, run_name='__main__')",
    ],
    ids=["plugin", "script"],
)
def test_python_3_9_prints_version_error(statement):
    code = f"import sys; sys.version_info, sys.version = (3, 9, 5), '3.9.5'; {statement}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert message.startswith("Massing needs Python 3.10 or later, but this is Python 3.9.5")


@pytest.mark.parametrize("name", ["__init__.py", "engine/runtime/bootstrap.py", "giscup.py", "scorer.py"])
def test_entry_points_parse_on_python_3_9(name):
    tree = ast.parse((ROOT / name).read_text(encoding="utf-8"), feature_version=(3, 9))
    assert not any(isinstance(node, ast.BitOr) for node in ast.walk(tree))


def test_onnxruntime_writes_no_telemetry_files(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    code = """
import os
from massing.engine.core.onnx_model import OnnxModel
from massing.engine.runtime.python_process import PythonProcess
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
OnnxModel("lidar")
with PythonProcess(["-c", "import os; assert os.environ['ORT_DISABLE_TELEMETRY']; import onnxruntime"]) as process:
    assert process.succeeded
"""
    subprocess.run([sys.executable, "-c", code], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
