"""Reads a digital surface model (DSM) with its terrain model (DTM)."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
