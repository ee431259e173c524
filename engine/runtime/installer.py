"""Installs missing and outdated packages into the user's profile with pip. Modifies no file that QGIS ships."""

import importlib.metadata
import re
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .dependencies import (
    MIN_PIP_VERSION,
    OVERRIDE_SCOPE,
    PRELOADED_MODULES,
    QGIS_SCOPE,
    SUBPROCESS_SCOPE,
    find_missing_packages,
    get_outdated_version,
    get_package_root,
    get_requirements,
    is_older_version,
    list_package_directories,
)
from .errors import DependencyError
from .python_process import PythonProcess

# Overrides the user's pip settings that conflict with --target.
PIP_ENVIRONMENT = {
    "PIP_USER": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_REQUIRE_VENV": "0",
    "PIP_PREFIX": "",
    "PIP_ROOT": "",
}
PIP_OPTIONS = ("--disable-pip-version-check", "--no-input", "--progress-bar=off", "--retries=2", "--only-binary=:all:")
# The local version label of a placeholder wheel.
PLACEHOLDER_LABEL = "+installed"
PUBLIC_VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*")


class PackageInstaller:
    def __init__(
        self,
        profile: Path,
        *,
        wheel_directory: Path | None = None,
        index_url: str = "",
        proxy_environment: Mapping[str, str] | None = None,
        log: Callable[[str], None],
        check_canceled: Callable[[], None],
    ) -> None:
        """With `wheel_directory`, nothing is downloaded. `index_url` is searched in addition to pip's own index."""
        self.profile = profile
        self.log = log
        self.check_canceled = check_canceled
        self.environment = {**PIP_ENVIRONMENT, **(proxy_environment or {})}
        if wheel_directory:
            self.source_options = ["--no-index", "--find-links", wheel_directory.absolute().as_uri()]
        else:
            self.source_options = [f"--extra-index-url={index_url}"] if index_url else []

    def install_packages(self, modules: Sequence[str], scope: str) -> list[str]:
        """Return the added packages as `name==version`. The installation is atomic. Raises `DependencyError`."""
        extra_directories = list_package_directories(self.profile, scope) if scope == SUBPROCESS_SCOPE else []
        required = find_missing_packages(modules, extra_directories)
        if not required:
            return []
        self._check_pip_version()
        if scope == QGIS_SCOPE and any(map(get_outdated_version, required)):
            scope = OVERRIDE_SCOPE
        root = get_package_root(self.profile)
        timestamp = time.time_ns()
        temporary_directory = root / f".tmp-{timestamp}"
        target = temporary_directory / "packages"
        try:
            temporary_directory.mkdir(parents=True)
            wheels = self._download_wheels(required, extra_directories, temporary_directory)
            self._run_pip(["install", "--no-index", "--no-deps", "--target", str(target), *map(str, wheels)])
            self._check_imports(required, [str(target), *extra_directories])
            target.rename(root / f"{scope}-{timestamp}")
        except OSError as error:
            raise DependencyError(f"The packages cannot be written to {root}: {error.strerror or error}.") from error
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
        return ["==".join(wheel.name.split("-")[:2]) for wheel in wheels]

    def _check_pip_version(self) -> None:
        with PythonProcess(["-c", "import pip; print(pip.__version__)"]) as process:
            output_lines = list(process.read_lines(self.check_canceled))
            if not process.succeeded:
                raise DependencyError("QGIS's Python has no pip: install it first (python3-pip on Linux).")
        if is_older_version(output_lines[-1], MIN_PIP_VERSION):
            raise DependencyError(
                f"Massing needs pip {MIN_PIP_VERSION} or later, but QGIS's Python has pip {output_lines[-1]}: "
                "upgrade it with python -m pip install --user --upgrade pip."
            )

    def _download_wheels(self, required: list[str], extra_directories: list[str], directory: Path) -> list[Path]:
        """Resolve `required` against the installed packages, and return the wheels to add.

        `pip download` ignores what is installed, so each installed package is pinned to an empty placeholder wheel.
        pip then selects versions that are compatible with QGIS's numpy, and downloads no second copy of it.
        """
        placeholder_directory = directory / "installed"
        download_directory = directory / "wheels"
        placeholder_directory.mkdir()
        versions = {
            name: version + PLACEHOLDER_LABEL
            for name, version in _get_installed_versions([*extra_directories, *sys.path]).items()
            if name not in required
        }
        for name, version in versions.items():
            _write_placeholder_wheel(name, version, placeholder_directory)
        constraints = directory / "constraints.txt"
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
        specifiers = [self._find_cpu_torch() if name == "torch" else get_requirements()[name] for name in required]
        options = [f"--constraint={constraints}", f"--find-links={placeholder_directory.absolute().as_uri()}"]
        self._run_pip(["download", f"--dest={download_directory}", *options, *self.source_options, *specifiers])
        # Some builds of QGIS ship a package without its metadata, so it has no placeholder.
        return [
            wheel
            for wheel in sorted(download_directory.glob("*.whl"))
            if PLACEHOLDER_LABEL not in wheel.name
            and find_missing_packages([_normalize_name(wheel.name.partition("-")[0])], extra_directories)
        ]

    def _find_cpu_torch(self) -> str:
        """On Linux the default build includes several GB of CUDA libraries."""
        arguments = ["-m", "pip", "index", "versions", "torch", *self.source_options]
        with PythonProcess(arguments, environment=self.environment) as process:
            versions = re.findall(r"[\d.]+\+cpu", " ".join(process.read_lines(self.check_canceled)))
        return f"torch=={versions[0]}" if versions else get_requirements()["torch"]

    def _run_pip(self, arguments: list[str]) -> None:
        errors = []
        last_line = "no output"
        with PythonProcess(["-m", "pip", *arguments, *PIP_OPTIONS], environment=self.environment) as process:
            for line in filter(None, map(str.strip, process.read_lines(self.check_canceled))):
                last_line = line
                if line.startswith("ERROR"):
                    errors.append(line.removeprefix("ERROR: "))
                elif line.startswith(("Collecting", "Downloading", "Installing")):
                    self.log(line[:160])
            if process.succeeded:
                return
        raise DependencyError(
            f"Nothing was installed, as pip failed ({next(iter(errors), last_line)[:300]}): "
            "check the connection, QGIS's proxy settings or the WHEELS directory."
        )

    def _check_imports(self, modules: list[str], directories: list[str]) -> None:
        with PythonProcess(["-c", f"import {', '.join([*PRELOADED_MODULES, *modules])}"], directories) as process:
            output_lines = list(process.read_lines(self.check_canceled))
            if not process.succeeded:
                raise DependencyError(
                    "Nothing was installed, as the packages will not load "
                    f"({next(reversed(output_lines), 'Python crashed')[:200]}): "
                    "on Windows install the latest Microsoft Visual C++ Redistributable and try again."
                )


def _normalize_name(name: str) -> str:
    return re.sub("[-_.]+", "_", name).lower()


def _get_installed_versions(search_path: list[str]) -> dict[str, str]:
    """Return the public version of each package's first copy on `search_path`."""
    versions: dict[str, str] = {}
    for package in importlib.metadata.distributions(path=search_path):
        name = package.metadata["Name"]
        match = PUBLIC_VERSION.match(package.version or "")
        if name and match:
            versions.setdefault(_normalize_name(name), match[0])
    return versions


def _write_placeholder_wheel(name: str, version: str, directory: Path) -> None:
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        metadata_directory = f"{name}-{version}.dist-info"
        wheel.writestr(f"{metadata_directory}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
