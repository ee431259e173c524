"""Measures blocks and their houses, and writes each house with its block's attributes."""

import numpy as np
from qgis.core import Qgis

from ...engine.dsm.height_source import DsmHeightSource
from ...engine.pipeline.zonal_heights import Table, measure_footprints
from ...engine.runtime.errors import InputError
from ...engine.runtime.progress import Progress
from ...engine.runtime.schema import STOREY_HEIGHT_M
from ...engine.workflows.building_splitting import SplitResult
from ...engine.workflows.roof_reconstruction import RoofSource
from ..framework import names
from ..framework.base import Results
from ..framework.run_context import RunContext
from .features import create_feature, extend_fields
from .sinks import VectorOutput
from .sources import BuildingLayer
from .styles import style_by_height


def write_houses(
    run_context: RunContext,
    blocks: BuildingLayer,
    houses: SplitResult,
    columns: dict[str, np.ndarray],
    progress: Progress,
) -> Results:
    """Write `houses`, which are in the CRS of `blocks`, to OUTPUT. `columns` are float arrays, NaN for NULL."""
    fields = extend_fields(run_context, blocks.source.fields(), ["block_id", *columns])
    # The houses of a block repeat its value, which a GeoPackage would reject as a duplicate primary key.
    if (index := fields.lookupField("fid")) >= 0:
        fields.rename(index, "source_fid")
    table = np.column_stack(list(columns.values()))
    rows = zip(houses.geometries, houses.block_indices.tolist(), np.where(np.isnan(table), None, table), strict=True)
    features = (
        create_feature(
            fields,
            None if house.is_empty else house.wkb,
            [*blocks.features[block_index].attributes(), block_index + 1, *measurements],
        )
        for house, block_index, measurements in progress.track(list(rows))
    )
    output = VectorOutput(run_context, names.OUTPUT, fields, Qgis.WkbType.Polygon, blocks.source.sourceCrs())
    return {names.OUTPUT: style_by_height(run_context, output.write(features))}


def measure_roofs(
    source: RoofSource, footprints: np.ndarray, progress: Progress, *, storey_height_m: float = STOREY_HEIGHT_M
) -> Table:
    """Return the result of `measure_footprints`. Raise `InputError` if no footprint has a height."""
    heights = measure_footprints(source, footprints, progress, storey_height_m=storey_height_m)
    if isinstance(source, DsmHeightSource):
        source.check_surface_above_terrain()
    if np.isnan(heights["height"]).all():
        raise InputError(
            f"None of the {len(footprints):,} footprints has roof and ground samples in the elevation data: "
            "check that they overlap, and their CRSs."
        )
    return heights
