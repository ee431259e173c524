"""Opens a DSM or DTM input for the engine."""

import uuid
import weakref
from pathlib import Path

from osgeo import gdal

from ...engine.dsm.elevation_raster import ElevationRaster
from ..framework.parameters import get_unit_override
from ..framework.run_context import RunContext


def open_elevation_raster(run_context: RunContext, name: str) -> ElevationRaster:
    """Open the raster parameter `name` with its layer's settings and UNIT. Raise `InputError` if it is not a file."""
    source = run_context.inputs.get_raster(name)
    source.check_is_file(name)
    unit = get_unit_override(run_context)
    if source.has_custom_settings:
        # The in-memory VRT has the name of the real file, which error messages show.
        virtual_path = f"/vsimem/{uuid.uuid4().hex}/{Path(source.path).name}"
        gdal.FileFromMemBuffer(virtual_path, source.build_vrt(crs=None))
        raster = ElevationRaster.open(virtual_path, source.layer_crs, unit)
        weakref.finalize(raster, gdal.Unlink, virtual_path)
    else:
        raster = ElevationRaster.open(source.path, source.layer_crs, unit)
    if raster.is_unit_assumed:
        run_context.progress.warn(
            f"{raster.name} declares no vertical unit, so {raster.unit:.4g} m is assumed. Set UNIT to override."
        )
    return raster
