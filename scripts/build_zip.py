"""Writes the ZIP that QGIS's plugin manager installs, with the same files as the wheel."""

import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from ..engine.runtime.file_io import atomic_write
from .qgis_process import ROOT


def build_zip(directory: Path) -> Path:
    wheel = WheelBuilder(str(ROOT))
    path = directory / f"massing-{wheel.metadata.version}.zip"
    with atomic_write(path) as temporary_path, zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in wheel.recurse_included_files():
            archive.write(file.path, file.distribution_path)
    return path


if __name__ == "__main__":
    print(build_zip(Path(sys.argv[1])))
