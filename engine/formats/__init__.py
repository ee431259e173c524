"""Readers and writers, one module per file format."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
