"""Reads LAS and LAZ point clouds, rasterizes them by tile, and detects the building cells."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
