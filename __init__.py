"""Massing: building footprints with heights, from an image or a LiDAR point cloud."""

import os
import sys
from typing import Any

# onnxruntime reads this as it is imported. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MIN_PYTHON_VERSION = "3.10"


def get_python_version_error() -> str:
    """Return an error message, or "" if this Python is supported. Older ones cannot import the other modules."""
    if sys.version_info >= tuple(map(int, MIN_PYTHON_VERSION.split("."))):
        return ""
    return (
        f"Massing needs Python {MIN_PYTHON_VERSION} or later, but this is Python {sys.version.split()[0]}: "
        "install a build of QGIS that has a newer Python."
    )


class UnsupportedPlugin:
    """Shows `error_message` and registers nothing. An exception from `classFactory` would show as a traceback."""

    def __init__(self, iface: Any, error_message: str) -> None:
        self.iface = iface
        self.error_message = error_message

    def initProcessing(self) -> None:
        print(self.error_message, file=sys.stderr)

    def initGui(self) -> None:
        self.iface.messageBar().pushCritical("Massing", self.error_message)

    def unload(self) -> None:
        pass


def classFactory(iface: Any) -> Any:
    if error_message := get_python_version_error():
        return UnsupportedPlugin(iface, error_message)
    # Imported here, so that the engine can be imported without QGIS.
    from .plugin import MassingPlugin

    return MassingPlugin(iface)
