"""Roof geometry from points: plane segmentation, footprint partitioning and solid reconstruction."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
