"""The detector interface, tiled extraction, zonal heights, executors and checkpoints."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
