"""Jobs that combine several engine steps: the contest submission and the LabelMe import."""

# Checks the library versions and configures GDAL before any module uses them.
from .. import core  # noqa: F401
