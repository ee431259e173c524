from qgis.core import QgsProcessingOutputNumber, QgsProcessingParameterEnum

from .framework import names, parameters, suffixes
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

# The `contest_rules` argument for each choice of CONTEST_RULES: automatic, always, never.
CONTEST_RULES_VALUES = (None, True, False)


class ScoreFolders(MassingAlgorithm):
    NAME = "scorefolders"
    GROUP = "scoring"
    INPUT_DIRECTORY_SUFFIXES = suffixes.LABEL_SUFFIXES

    CONTEST_RULES = "CONTEST_RULES"
    PROBLEM_FILES = "PROBLEM_FILES"

    def displayName(self) -> str:
        return tr("Score folders of files")

    def tags(self) -> list[str]:
        return tr("accuracy,evaluate,contest,submission,labelme,geojson,spacenet,csv,zip,mvoi").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Scores LabelMe or GeoJSON files against ground truth files of the same names, or one SpaceNet CSV "
            "against another. Select a directory, or enter the path of a ZIP or CSV file.\n"
            "A missing or invalid file is scored as empty, and the report lists it with the rule that it violates."
        )

    def create_definitions(self) -> list[Definition]:
        choices = [tr("For LabelMe tiles of 512 pixels"), tr("Always"), tr("Never")]
        return [
            parameters.create_directory(names.INPUT, tr("Predicted buildings (directory, ZIP or CSV)")),
            parameters.create_directory(names.TRUTH, tr("Ground truth (directory, ZIP or CSV)")),
            *parameters.mark_advanced(
                parameters.create_number(
                    names.MIN_AREA,
                    tr("Minimum building area for F1 (pixels, or m² for GeoJSON)"),
                    default=None,
                    minimum=0,
                    maximum=1e9,
                    help_text=tr("Default: 20 for SpaceNet CSV, otherwise 0."),
                ),
                QgsProcessingParameterEnum(
                    self.CONTEST_RULES, tr("Apply the height contest's validity rules"), choices, defaultValue=0
                ),
            ),
            parameters.create_report_output(),
            *parameters.create_metric_outputs(),
            QgsProcessingOutputNumber(self.PROBLEM_FILES, tr("Number of invalid, missing or unmatched files")),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.scoring.directories import score_directories
        from .adapters.evaluation import write_evaluation

        predicted_path = run_context.get_path(names.INPUT)
        ground_truth_path = run_context.get_path(names.TRUTH)
        evaluation = score_directories(
            predicted_path,
            ground_truth_path,
            min_area=run_context.get_optional_float(names.MIN_AREA),
            contest_rules=CONTEST_RULES_VALUES[run_context.get_enum_index(self.CONTEST_RULES)],
            progress=run_context.progress,
        )
        results = write_evaluation(run_context, evaluation, f"{predicted_path.name} against {ground_truth_path.name}")
        return results | {self.PROBLEM_FILES: len(evaluation.file_errors)}
