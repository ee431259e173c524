from qgis.core import Qgis, QgsProcessingOutputNumber, QgsProcessingParameterFeatureSource

from ..engine.runtime.errors import InputError
from .framework import names
from .framework.base import Definition, MassingAlgorithm, Results, tr
from .framework.run_context import RunContext

# The output name for each look angle bin.
OUTPUT_BY_BIN = {"NADIR": "G_NADIR", "OFF": "G_OFF", "VOFF": "G_VOFF"}


class ScoreGeneralization(MassingAlgorithm):
    NAME = "scoregeneralisation"
    GROUP = "scoring"

    def displayName(self) -> str:
        return tr("Score generalisation across look angles")

    def tags(self) -> list[str]:
        return tr("mvoi,spacenet,off nadir,generalization,g").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Computes SpaceNet MVOI's generalisation score G from a table with the fields train, test and f1, where "
            "train and test are NADIR, OFF or VOFF. For a model trained on Y, G is the mean over the other bins X of "
            "F1(train Y, test X) / F1(train X, test X)."
        )

    def create_definitions(self) -> list[Definition]:
        return [
            QgsProcessingParameterFeatureSource(
                names.INPUT, tr("Table of F1 scores"), [Qgis.ProcessingSourceType.Vector]
            ),
            *(
                QgsProcessingOutputNumber(output_name, tr("G of the model trained on {}").format(bin_name))
                for bin_name, output_name in OUTPUT_BY_BIN.items()
            ),
        ]

    def execute(self, run_context: RunContext) -> Results:
        from ..engine.scoring.look_angles import compute_generalization

        source = run_context.get_feature_source(names.INPUT)
        f1_scores = {}
        try:
            for row in source.getFeatures():
                train_bin = str(row["train"]).strip().upper()
                test_bin = str(row["test"]).strip().upper()
                # Spreadsheets may write a decimal comma.
                f1 = float(str(row["f1"]).replace(",", "."))
                if test_bin in OUTPUT_BY_BIN:
                    f1_scores[train_bin, test_bin] = f1
        except (KeyError, ValueError) as error:
            raise InputError(
                f"INPUT '{source.sourceName()}' requires the fields train, test and f1, with a number in each f1."
            ) from error
        scores = compute_generalization(f1_scores)
        run_context.log_summary(
            "G is " + ", ".join(f"{score:.2f} for {bin_name}" for bin_name, score in scores.items())
        )
        return {output_name: scores.get(bin_name) for bin_name, output_name in OUTPUT_BY_BIN.items()}
