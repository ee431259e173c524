"""Converts the building mask of any detector to orthogonalized polygons."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
