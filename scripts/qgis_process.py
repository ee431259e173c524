"""Runs Massing through the real qgis_process, in an isolated QGIS profile."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..engine.runtime.errors import MassingError

ROOT = Path(__file__).resolve().parents[1]


class QgisProcess:
    def __init__(
        self, config_directory: Path, plugin: Path | None = ROOT, environment: Mapping[str, str] = os.environ
    ) -> None:
        """`plugin` is symlinked into the profile. If it is None, the caller must have installed the plugin there."""
        self.environment = {**environment, "QGIS_CUSTOM_CONFIG_PATH": str(config_directory)}
        plugin_directory = self.create_plugin_directory(config_directory)
        if plugin:
            (plugin_directory / "massing").symlink_to(plugin)
        self.run_command("plugins", "enable", "massing").check_returncode()

    @staticmethod
    def create_plugin_directory(config_directory: Path) -> Path:
        directory = config_directory / "profiles/default/python/plugins"
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def run_command(self, *arguments: str, working_directory: Path | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["qgis_process", *arguments], env=self.environment, cwd=working_directory, capture_output=True, text=True
        )

    def run_algorithm(self, algorithm: str, **parameters: object) -> dict[str, Any]:
        """`algorithm` is a Massing algorithm's name, or a .model3 path. Raises `MassingError` on a nonzero exit."""
        name = algorithm if algorithm.endswith(".model3") else f"massing:{algorithm}"
        result = self.run_command("--json", "run", name, "--", *(f"{key}={value}" for key, value in parameters.items()))
        if result.returncode:
            raise MassingError(result.stderr.strip())
        return json.loads(result.stdout)["results"]
