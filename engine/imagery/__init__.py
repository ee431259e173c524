"""Reads images, and runs the imagery model on their tiles for the extraction pipeline."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
