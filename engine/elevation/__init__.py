"""Ground filtering, interpolation and roof height statistics, for point clouds and DSMs."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
