"""The packages that QGIS may lack: their minimum versions, their directories in the profile, and import errors."""

import importlib
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from .errors import DependencyError

RUNTIME_PACKAGES = ("onnxruntime", "laspy", "lazrs", "shapely", "scipy")
TRAINING_PACKAGES = ("torch", "onnx")
CLUSTER_PACKAGES = ("distributed",)
REQUIREMENTS_PATH = Path(__file__).parents[2] / "requirements.txt"
OPTIONAL_REQUIREMENTS = ("torch>=2.4", "onnx>=1.16", "distributed")
MIN_GDAL_VERSION = "3.6"
MIN_PIP_VERSION = "22.0"
# Under conda, a pip package that loads first brings the system's older C++ library, on which GDAL fails.
PRELOADED_MODULES = ("osgeo.gdal",) if sys.platform == "linux" else ()

# A scope is the name prefix of a package directory in the profile, and determines where its packages load.
# Only in subprocesses, since torch fails to load inside QGIS for many users.
SUBPROCESS_SCOPE = "apart"
# Last on sys.path, so they shadow nothing that QGIS ships.
QGIS_SCOPE = "in-qgis"
# First on sys.path, since they supersede an outdated package that QGIS ships.
OVERRIDE_SCOPE = "override"


def get_package_root(profile: Path) -> Path:
    """Return a directory specific to the Python version and platform, which an update of QGIS may change."""
    return profile / "packages" / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def list_package_directories(profile: Path, scope: str) -> list[str]:
    """Return one directory for each completed installation, newest first."""
    return [str(directory) for directory in sorted(get_package_root(profile).glob(f"{scope}-*"), reverse=True)]


def activate_packages(profile: Path) -> None:
    """Add the profile's package directories to `sys.path`."""
    overrides = [
        directory for directory in list_package_directories(profile, OVERRIDE_SCOPE) if directory not in sys.path
    ]
    sys.path[:0] = overrides
    sys.path += [directory for directory in list_package_directories(profile, QGIS_SCOPE) if directory not in sys.path]
    importlib.invalidate_caches()
    if any(Path(directory, "shapely").is_dir() for directory in overrides):
        # qgis.core imports the outdated shapely before any plugin loads.
        for name in [name for name in sys.modules if name.partition(".")[0] == "shapely"]:
            del sys.modules[name]


@cache
def get_requirements() -> dict[str, str]:
    """Return pip requirement specifiers by package name."""
    specifiers = [*REQUIREMENTS_PATH.read_text().split(), *OPTIONAL_REQUIREMENTS]
    return {re.split("[<>=]", specifier)[0]: specifier for specifier in specifiers}


def get_min_version(name: str) -> str:
    match = re.search(r">=([\d.]+)", get_requirements().get(name, ""))
    return match[1] if match else "0"


def is_older_version(version: str, min_version: str) -> bool:
    installed = _parse_version(version)
    required = _parse_version(min_version)
    # Padded with zeros, so that "2" is not older than "2.0".
    return installed + [0] * len(required) < required


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def get_outdated_version(name: str, extra_directories: Sequence[str] = ()) -> str | None:
    """Return the version of the first copy of `name` on the path, if it is below the minimum. Imports nothing."""
    spec = PathFinder.find_spec(name, [*extra_directories, *sys.path])
    if not spec or not spec.origin:
        return None
    site_directory = str(Path(spec.origin).parents[1])
    versions = [package.version for package in importlib.metadata.distributions(name=name, path=[site_directory])]
    is_outdated = versions and all(is_older_version(version, get_min_version(name)) for version in versions)
    return versions[0] if is_outdated else None


def find_missing_packages(modules: Sequence[str], extra_directories: Sequence[str] = ()) -> list[str]:
    """Return the names in `modules` that are not installed, or are outdated."""
    return [
        name
        for name in modules
        if not (importlib.util.find_spec(name) or PathFinder.find_spec(name, list(extra_directories)))
        or get_outdated_version(name, extra_directories)
    ]


def _format_install_hint(name: str) -> str:
    option = ""
    if name in TRAINING_PACKAGES:
        option = " --TRAINING=true"
    elif name in (*CLUSTER_PACKAGES, "dask"):
        option = " --CLUSTER=true"
    return f'run Massing\'s "Install dependencies" (qgis_process run massing:installdependencies{option}).'


def create_missing_package_error(name: str) -> DependencyError:
    if version := get_outdated_version(name):
        state = f"has version {version}, but Massing needs {get_min_version(name)} or later"
    else:
        state = "is missing"
    return DependencyError(f"The Python package {name} {state}: {_format_install_hint(name)}")


def check_package_version(name: str) -> None:
    if get_outdated_version(name):
        raise create_missing_package_error(name)
    loaded_version = getattr(sys.modules.get(name), "__version__", None)
    if loaded_version and is_older_version(loaded_version, get_min_version(name)):
        raise DependencyError(
            f"The Python package {name} is loaded in version {loaded_version}, "
            f"but Massing needs {get_min_version(name)} or later: upgrade it, then restart QGIS."
        )


def check_gdal_version(version: str) -> None:
    if is_older_version(version, MIN_GDAL_VERSION):
        raise DependencyError(
            f"Massing needs GDAL {MIN_GDAL_VERSION} or later, but this is GDAL {version}: "
            "install a build of QGIS that has a newer GDAL."
        )


def translate_import_error(error: ImportError | OSError, module: str) -> DependencyError:
    if isinstance(error, ModuleNotFoundError):
        return create_missing_package_error((error.name or module).partition(".")[0])
    reason = " ".join(str(error).split())[:200]
    return DependencyError(
        f"The Python package {module.partition('.')[0]} is installed but will not load ({reason}): "
        "on Windows install the latest Microsoft Visual C++ Redistributable, elsewhere reinstall the package."
    )


@cache
def require_module(module: str) -> ModuleType:
    """Import `module`, or raise `DependencyError` if it is absent, outdated or fails to load."""
    check_package_version(module)
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise translate_import_error(error, module) from error
