from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class Regularize(MassingAlgorithm):
    NAME = "regularize"
    GROUP = "buildings"

    TOLERANCE = "TOLERANCE"

    def displayName(self) -> str:
        return tr("Regularize footprints")

    def tags(self) -> list[str]:
        return tr("square,orthogonalize,regularise,simplify,right angles,outline").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Orthogonalizes irregular footprints, such as those vectorized from a raster. Round and non-orthogonal "
            "buildings keep their shape. Shared walls, attributes and Z values are preserved."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            parameters.create_polygon_source(names.INPUT, tr("Footprints")),
            parameters.create_number(
                self.TOLERANCE,
                tr("Tolerance (m)"),
                default=0.5,
                minimum=0.01,
                maximum=100,
                help_text=tr("The maximum displacement of a vertex. For vectorized rasters, use the pixel size."),
            ),
            parameters.create_building_sink(tr("Regularized")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.vectorization.regularization import regularize_polygons
        from .adapters.features import copy_with_geometries
        from .adapters.sources import read_buildings

        layer = read_buildings(
            run_context, names.INPUT, progress=run_context.progress.subrange(0, 0.1), keep_features=True, keep_z=True
        )
        geometries = regularize_polygons(
            layer.get_geometries(layer.crs),
            layer.crs,
            run_context.get_float(self.TOLERANCE),
            run_context.progress.subrange(0.1, 0.9),
        )
        results = copy_with_geometries(run_context, layer, geometries, run_context.progress.subrange(0.9, 1))
        run_context.log_summary(f"{len(geometries):,} footprints")
        return results
