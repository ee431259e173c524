"""Runs the tools of scripts/viewer: Khronos's glTF validator, and headless Chromium through Playwright."""

import json
import shutil
import subprocess
from functools import cache

import pytest

from massing.scripts.qgis_process import ROOT

TOOLS_DIRECTORY = ROOT / "scripts" / "viewer"
# An error is 0, and an information message 2.
WARNING_SEVERITY = 1


@cache
def install_node_packages():
    if not shutil.which("npm"):
        pytest.skip("npm is not on PATH, so the packages of scripts/viewer cannot be installed")
    subprocess.run(["npm", "ci", "--ignore-scripts", "--prefer-offline", "--no-audit"], cwd=TOOLS_DIRECTORY, check=True)


def run_node_script(name, *arguments):
    install_node_packages()
    return json.loads(
        subprocess.run(["node", TOOLS_DIRECTORY / name, *arguments], stdout=subprocess.PIPE, check=True).stdout
    )


def list_gltf_issues(path):
    """Return the validator's errors and warnings."""
    messages = run_node_script("validate-gltf.mjs", path)["issues"]["messages"]
    return [message for message in messages if message["severity"] <= WARNING_SEVERITY]


def drive_page(path, *actions):
    """Return the page's state after loading and after each action. The page must log no error and request nothing."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH: install the system's package")
    result = run_node_script("drive-page.mjs", chromium, path, json.dumps(actions, default=str))
    assert result["errors"] == []
    assert result["requests"] == []
    return result["states"]
