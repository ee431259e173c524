from qgis.core import QgsProcessingParameterFeatureSink

from ..engine.runtime.errors import ParameterError
from .framework import names, parameters
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext


class Score(MassingAlgorithm):
    NAME = "score"
    GROUP = "scoring"

    TRUTH_HEIGHT_FIELD = "TRUTH_HEIGHT_FIELD"
    GROUP_FIELD = "GROUP_FIELD"
    LOOK_ANGLE_FIELD = "LOOK_ANGLE_FIELD"
    MATCHES = "MATCHES"

    def displayName(self) -> str:
        return tr("Score against ground truth")

    def tags(self) -> list[str]:
        return tr("accuracy,evaluate,validate,f1,iou,jaccard,precision,recall,spacenet,gis cup,rmse").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Compares predicted buildings with ground truth by three published sets of metrics: the height contest's "
            "area precision, recall and height error; the GIS Cup's Jaccard index; and SpaceNet's F1. Height metrics "
            "are NULL if either layer has no heights; otherwise a missing predicted height counts as 0 m. The "
            "matches layer shows each true positive (hit), false positive (false alarm) and false negative (miss)."
        )

    def create_definitions(self) -> list[Definition]:
        field_help = tr("A field of the ground truth, of the predicted buildings, or of both.")
        return [
            parameters.create_polygon_source(names.INPUT, tr("Predicted buildings")),
            parameters.create_height_field(),
            parameters.create_polygon_source(names.TRUTH, tr("Ground truth")),
            parameters.create_height_field(
                self.TRUTH_HEIGHT_FIELD, layer_parameter=names.TRUTH, title=tr("Ground truth height field (m)")
            ),
            parameters.with_help(
                parameters.create_polygon_source(names.AREA, tr("Area of interest"), optional=True),
                tr("The area in which the ground truth is complete."),
            ),
            *parameters.mark_advanced(
                parameters.create_field(
                    self.GROUP_FIELD, tr("Group by"), layer_parameter=names.TRUTH, help_text=field_help
                ),
                parameters.create_field(
                    self.LOOK_ANGLE_FIELD,
                    tr("Look angle field (degrees off nadir)"),
                    layer_parameter=names.TRUTH,
                    help_text=field_help,
                ),
                parameters.create_number(
                    names.MIN_AREA,
                    tr("Minimum building area for F1 (m²)"),
                    default=0,
                    minimum=0,
                    maximum=1e9,
                    help_text=tr("In pixels for layers with no CRS."),
                ),
            ),
            QgsProcessingParameterFeatureSink(
                self.MATCHES, tr("Matches"), parameters.POLYGON_SOURCE_TYPE, optional=True
            ),
            parameters.create_report_output(),
            *parameters.create_metric_outputs(),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.scoring.evaluation import score_layers
        from .adapters.evaluation import assign_match_locations, write_evaluation, write_matches
        from .adapters.sources import read_buildings, read_region

        progress = run_context.progress
        attribute_fields = self._get_attribute_fields(run_context)
        ground_truth = read_buildings(
            run_context,
            names.TRUTH,
            height_parameter=self.TRUTH_HEIGHT_FIELD,
            progress=progress.subrange(0, 0.15),
            attribute_fields=attribute_fields,
        )
        predicted = read_buildings(
            run_context,
            names.INPUT,
            height_parameter=names.HEIGHT_FIELD,
            crs=ground_truth.crs,
            progress=progress.subrange(0.15, 0.3),
            attribute_fields=attribute_fields,
        )
        if bool(predicted.crs) != bool(ground_truth.crs):
            layer_without_crs = ground_truth if predicted.crs else predicted
            progress.warn(f"{layer_without_crs.name} has no CRS, so the CRS of the other layer is assumed.")
        crs = ground_truth.crs or predicted.crs
        evaluation = score_layers(
            predicted.buildings,
            ground_truth.buildings,
            crs,
            min_area=run_context.get_float(names.MIN_AREA),
            region=read_region(run_context, names.AREA, crs),
            progress=progress.subrange(0.3, 0.8),
        )
        if evaluation.metrics["HEIGHT_RMSE"] is not None and (missing_count := evaluation.metrics["MISSING_HEIGHTS"]):
            progress.warn(f"Missing heights in {predicted.name} are scored as 0 m: {missing_count:,}.")
        assign_match_locations(evaluation, predicted, ground_truth)
        results: Results = {}
        if run_context.has_value(self.MATCHES):
            results = write_matches(
                run_context,
                self.MATCHES,
                evaluation,
                predicted=predicted,
                ground_truth=ground_truth,
                crs=crs,
                progress=progress.subrange(0.8, 1),
            )
        return results | write_evaluation(run_context, evaluation, f"{predicted.name} against {ground_truth.name}")

    def _get_attribute_fields(self, run_context: RunContext) -> dict[str, str]:
        """Return the selected field names by attribute key. Raise `ParameterError` for one that neither layer has."""
        from .adapters.sources import get_field_names

        attribute_fields = {}
        for key, parameter_name in (("group", self.GROUP_FIELD), ("look_angle", self.LOOK_ANGLE_FIELD)):
            if not run_context.has_value(parameter_name):
                continue
            field_name = run_context.get_string(parameter_name)
            available_names = get_field_names(run_context, names.INPUT) | get_field_names(run_context, names.TRUTH)
            if field_name.lower() not in available_names:
                raise ParameterError(f"Neither INPUT nor TRUTH has a field named {field_name} ({parameter_name}).")
            attribute_fields[key] = field_name
        return attribute_fields
