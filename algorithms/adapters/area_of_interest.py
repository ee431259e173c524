"""Reads the EXTENT and AREA parameters of an extraction."""

from dataclasses import dataclass

import numpy as np
import shapely
from qgis.core import QgsCsException

from ...engine.core.crs import compute_meters_per_unit
from ...engine.core.grid import Bounds
from ...engine.runtime.errors import ParameterError
from ..framework import names
from ..framework.run_context import RunContext
from .conversions import to_bounds, to_qgis_crs
from .sources import read_region
from .transforms import read_extent

# A building in AREA may extend this far beyond it without being truncated.
AREA_MARGIN_M = 200


@dataclass(frozen=True)
class AreaOfInterest:
    """In the input's CRS. `extent` limits what is read, and `region` selects the buildings to keep."""

    extent: Bounds | None
    region: shapely.Geometry | None


def read_area_of_interest(run_context: RunContext, crs: str | None) -> AreaOfInterest:
    """Without EXTENT, the extent is the bounding box of AREA plus `AREA_MARGIN_M`."""
    region = read_region(run_context, names.AREA, crs)
    extent: Bounds | None = None
    if run_context.has_value(names.EXTENT):
        extent = _read_extent_bounds(run_context, crs)
    elif region is not None and crs:
        lower_left, upper_right = np.reshape(region.bounds, (2, 2))
        margin = AREA_MARGIN_M / compute_meters_per_unit(crs, lower_left)
        extent = (*(lower_left - margin).tolist(), *(upper_right + margin).tolist())
    return AreaOfInterest(extent, region)


def _read_extent_bounds(run_context: RunContext, crs: str | None) -> Bounds:
    try:
        rectangle = read_extent(run_context, names.EXTENT, to_qgis_crs(crs))
    except QgsCsException as error:
        bounds = to_bounds(run_context.get_extent(names.EXTENT))
        raise ParameterError(f"EXTENT {bounds} lies outside the valid extent of the input's CRS.") from error
    if rectangle.isEmpty() or not rectangle.isFinite():
        raise ParameterError(f"EXTENT is not a finite extent with positive width and height: {to_bounds(rectangle)}.")
    return to_bounds(rectangle)
