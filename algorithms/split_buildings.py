from typing import TYPE_CHECKING

from ..engine.runtime.errors import InputError
from ..engine.runtime.schema import LIDAR_FIELDS, STOREY_FIELDS
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

if TYPE_CHECKING:
    import numpy as np


class SplitBuildings(MassingAlgorithm):
    NAME = "splitbuildings"
    GROUP = "buildings"

    DSM = "DSM"
    DTM = "DTM"
    PARCELS = "PARCELS"

    def displayName(self) -> str:
        return tr("Split blocks into houses")

    def tags(self) -> list[str]:
        return tr("terrace,row houses,party walls,parcels,cadastre,divide,lidar,dsm").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Splits each footprint into houses along straight party walls, which it estimates from the valleys, steps "
            "and repeated features of the roof, in a point cloud or a surface model. With parcels, it cuts along "
            "their boundaries instead, and overhanging eaves stay with their house.\n"
            "The houses cover each footprint exactly. Each has its block's attributes, a block_id, and its own area, "
            "heights, storeys and volume. An input field of the same name is kept with the suffix _previous."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Footprints")),
            parameters.create_point_cloud_layer(names.POINT_CLOUD, tr("Point cloud")),
            parameters.create_raster_layer(self.DSM, tr("Surface model (DSM)"), optional=True),
            parameters.create_raster_layer(self.DTM, tr("Terrain model (DTM), for a DSM"), optional=True),
            parameters.with_help(
                parameters.create_polygon_source(self.PARCELS, tr("Parcels"), optional=True),
                tr("Default: the party walls are estimated from the roofs."),
            ),
            *parameters.mark_advanced(parameters.create_ignore_classes()),
            *parameters.create_point_cloud_options(),
            parameters.create_storey_height(),
            parameters.create_building_sink(tr("Houses")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.crs import is_same_crs, reproject_geometries
        from ..engine.pipeline.tiling import compute_footprint_areas
        from ..engine.pipeline.zonal_heights import measure_footprints
        from ..engine.workflows.building_splitting import split_footprints, split_footprints_by_parcels
        from .adapters.houses import measure_roofs, write_houses
        from .adapters.roof_sources import open_roof_source
        from .adapters.sources import read_buildings

        progress = run_context.progress
        blocks = read_buildings(run_context, names.INPUT, keep_features=True)
        source = open_roof_source(run_context, blocks, progress.subrange(0, 0.15))
        source_crs = source.grid.crs
        footprints = blocks.get_geometries(source_crs)
        block_heights = measure_roofs(source, footprints, progress.subrange(0.15, 0.25))
        if run_context.has_value(self.PARCELS):
            parcels = self._read_parcels(run_context, footprints, source_crs or blocks.crs)
            houses = split_footprints_by_parcels(source, footprints, parcels, progress.subrange(0.25, 0.85))
        else:
            houses = split_footprints(source, footprints, block_heights, progress.subrange(0.25, 0.85))

        measurements = measure_footprints(
            source,
            houses.geometries,
            progress.subrange(0.85, 0.95),
            storey_height_m=run_context.get_float(names.STOREY_HEIGHT),
        )
        measurements["area"] = compute_footprint_areas(source, source.grid.to_cells(houses.geometries)).round(2)
        columns = {name: measurements[name] for name in ("height", "area", *LIDAR_FIELDS, *STOREY_FIELDS)}
        if source_crs and blocks.crs and not is_same_crs(source_crs, blocks.crs):
            houses = houses._replace(geometries=reproject_geometries(houses.geometries, source_crs, blocks.crs))
        results = write_houses(run_context, blocks, houses, columns, progress.subrange(0.95, 1))
        _log_houses(run_context, houses.block_indices, columns["height"])
        return results

    def _read_parcels(self, run_context: RunContext, footprints: "np.ndarray", crs: str | None) -> "np.ndarray":
        import shapely

        from .adapters.sources import read_buildings

        layer = read_buildings(run_context, self.PARCELS)
        parcels = layer.get_geometries(crs)
        if not shapely.STRtree(parcels).query(footprints).size:
            raise InputError(f"PARCELS layer '{layer.name}' overlaps none of the footprints of INPUT: check its CRS.")
        return parcels


def _log_houses(run_context: RunContext, block_indices: "np.ndarray", heights: "np.ndarray") -> None:
    import numpy as np

    if null_count := np.isnan(heights).sum():
        run_context.progress.warn(
            f"height is NULL for {null_count:,} of {len(heights):,} features: they have no area, or too few roof or "
            "ground samples. Without PARCELS, a footprint with no height is not split."
        )
    house_counts = np.bincount(block_indices)
    split_count = np.sum(house_counts > 1)
    run_context.log_summary(f"{len(heights):,} houses from {len(house_counts):,} footprints, {split_count:,} split")
