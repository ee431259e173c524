"""Compares predicted buildings with the ground truth."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
