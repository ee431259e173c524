from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from qgis.core import QgsFields, QgsProcessingParameterFeatureSink

from ..engine.runtime.errors import InputError
from ..engine.runtime.progress import Progress
from ..engine.runtime.schema import LIDAR_FIELDS
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

if TYPE_CHECKING:
    from ..engine.roofs.building_model import BuildingModel
    from ..engine.workflows.building_splitting import SplitResult
    from ..engine.workflows.roof_reconstruction import RoofSource

# `volume` is that of the solid instead.
MEASURED_FIELDS = ("height", *LIDAR_FIELDS, "storeys", "floor_area")


class ReconstructRoofs(MassingAlgorithm):
    NAME = "reconstructroofs"
    GROUP = "buildings"

    DSM = "DSM"
    DTM = "DTM"
    FACES = "FACES"

    def displayName(self) -> str:
        return tr("Reconstruct roofs (LoD2.2)")

    def tags(self) -> list[str]:
        return tr("lod2,3d,city model,solids,volume,solar,slope,aspect,lidar,dsm").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Reconstructs each building as a closed solid with planar roof faces, from a point cloud, classified or "
            "not, or from a surface model. Without footprints, it extracts and splits the buildings first.\n"
            "Where the points are too few or no roof fits them, the building is a prism, and lod is 1.2 instead of "
            "2.2. Z is in metres above the data's vertical datum. The optional roof faces have slope, aspect and "
            "surface area, for solar studies."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_point_cloud_layer(names.POINT_CLOUD, tr("Point cloud")),
            parameters.create_raster_layer(self.DSM, tr("Surface model (DSM)"), optional=True),
            parameters.create_raster_layer(self.DTM, tr("Terrain model (DTM), for a DSM"), optional=True),
            parameters.with_help(
                parameters.create_polygon_source(names.INPUT, tr("Footprints"), optional=True),
                tr("Default: the buildings are extracted and split, from the point cloud or the surface model."),
            ),
            *parameters.mark_advanced(parameters.create_ignore_classes()),
            *parameters.create_point_cloud_options(),
            parameters.create_storey_height(),
            parameters.create_building_sink(tr("3D buildings")),
            QgsProcessingParameterFeatureSink(
                self.FACES, tr("Roof faces"), parameters.POLYGON_SOURCE_TYPE, optional=True, createByDefault=False
            ),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.core.crs import get_horizontal_crs, is_same_crs
        from ..engine.lidar.detector import LidarDetector
        from ..engine.workflows.roof_reconstruction import reconstruct_buildings
        from .adapters.conversions import to_qgis_crs
        from .adapters.houses import measure_roofs
        from .adapters.roof_sources import open_roof_source
        from .adapters.solids import BuildingTable, check_output_format, write_models
        from .adapters.sources import read_buildings

        check_output_format(run_context)
        progress = run_context.progress
        layer = (
            read_buildings(run_context, names.INPUT, keep_features=True) if run_context.has_value(names.INPUT) else None
        )
        source = open_roof_source(run_context, layer, progress.subrange(0, 0.1))
        source_crs = source.grid.crs
        if layer:
            footprints = layer.get_geometries(source_crs)
            columns = {}
        else:
            footprints, block_indices = _extract_houses(source, progress.subrange(0.1, 0.4))
            columns = {"block_id": block_indices + 1}
        storey_height_m = run_context.get_float(names.STOREY_HEIGHT)
        heights = measure_roofs(source, footprints, progress.subrange(0.4, 0.45), storey_height_m=storey_height_m)

        models = reconstruct_buildings(source, footprints, heights, progress.subrange(0.45, 1))
        output_crs = source_crs
        if layer and layer.crs:
            # The layer's vertical CRS, if any, does not describe the measured Z.
            output_crs = get_horizontal_crs(layer.crs).ExportToWkt(["FORMAT=WKT2"])
        if source_crs and output_crs and not is_same_crs(source_crs, output_crs):
            models = _reproject_models(models, source_crs, output_crs)
        elif isinstance(source, LidarDetector):
            output_crs = source.point_cloud.compound_crs or source_crs or output_crs
        table = BuildingTable(
            input_fields=layer.source.fields() if layer else QgsFields(),
            input_rows=[feature.attributes() for feature in layer.features] if layer else [[]] * len(footprints),
            columns=columns | {name: heights[name] for name in MEASURED_FIELDS},
            keeps_empty_rows=layer is not None,
        )
        models = _log_levels_of_detail(run_context, models)
        return write_models(run_context, models, table, to_qgis_crs(output_crs), faces_parameter=self.FACES)


def _extract_houses(source: "RoofSource", progress: Progress) -> "SplitResult":
    from ..engine.core.building import get_geometries
    from ..engine.lidar.detector import LidarDetector
    from ..engine.pipeline.extraction import extract_buildings
    from ..engine.pipeline.zonal_heights import measure_footprints
    from ..engine.workflows.building_splitting import split_footprints
    from ..engine.workflows.dsm_conversion import open_dsm_detector

    detector = source
    if not isinstance(detector, LidarDetector):
        detector = open_dsm_detector(detector.surface, None, progress.subrange(0, 0.1))
    blocks = get_geometries(list(extract_buildings(detector, progress.subrange(0.1, 0.3))))
    if not len(blocks):
        raise InputError(f"No buildings were found in {detector.point_cloud.name}, so there is no roof to reconstruct.")
    heights = measure_footprints(source, blocks, progress.subrange(0.3, 0.4))
    return split_footprints(source, blocks, heights, progress.subrange(0.4, 1))


def _reproject_models(
    models: "Iterable[BuildingModel | None]", source_crs: str, target_crs: str
) -> "Iterator[BuildingModel | None]":
    import numpy as np

    from ..engine.core.shells import reproject_solids

    for model in models:
        yield model and replace(model, geometry=reproject_solids(np.array([model.geometry]), source_crs, target_crs)[0])


def _log_levels_of_detail(
    run_context: RunContext, models: "Iterable[BuildingModel | None]"
) -> "Iterator[BuildingModel | None]":
    """Yield `models` unchanged, and log their counts after the last."""
    from ..engine.roofs.building_model import PRISM_LOD, ROOF_LOD

    counts: Counter[str | None] = Counter()
    for model in models:
        counts[model.lod if model else None] += 1
        yield model
    if counts[None]:
        run_context.progress.warn(
            f"{counts[None]:,} of {counts.total():,} footprints have no solid: "
            "they have no area, or lack roof or ground samples."
        )
    run_context.log_summary(
        f"{counts[ROOF_LOD]:,} buildings at LoD {ROOF_LOD}, and {counts[PRISM_LOD]:,} prisms at LoD {PRISM_LOD}"
    )
