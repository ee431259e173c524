"""Runs tests on Python 3.10, GDAL 3.6, pip 22.0 and the lower bounds in requirements.txt."""

import subprocess

from massing.scripts.qgis_process import ROOT

TESTS = (
    "tests/support/minimum_version_jobs.py",
    "tests/command_line/test_contest_scripts.py",
    "tests/release/test_installer.py::test_install_keeps_installed_numpy_and_overrides_pip_settings",
)


def test_main_jobs_run_on_minimum_versions():
    command = [ROOT / "scripts/in-minimum-env", "python", "-m", "pytest", "--tb=short", *TESTS]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout
