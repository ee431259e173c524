"""The base class of all algorithms: metadata, input resolution, the output transaction and error reporting."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from qgis.core import (
    QgsApplication,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputDefinition,
    QgsProcessingParameterDefinition,
)
from qgis.PyQt.QtCore import QCoreApplication
from qgis.PyQt.QtGui import QIcon

from ...engine.runtime.dependencies import translate_import_error
from ...engine.runtime.errors import CanceledError, MassingError
from .run_context import RunContext
from .suffixes import POINT_CLOUD_SUFFIXES

if TYPE_CHECKING:
    from ..adapters.inputs import ResolvedInputs

ICON_PATH = str(Path(__file__).parents[2] / "resources" / "icon.svg")
# A path in one of these parameters is opened by the engine, not loaded as a layer.
FILE_LAYER_TYPES = ("raster", "pointcloud")
LAYER_TYPES = (*FILE_LAYER_TYPES, "source")

Definition: TypeAlias = QgsProcessingParameterDefinition | QgsProcessingOutputDefinition
Results = dict[str, Any]


def tr(text: str) -> str:
    return QCoreApplication.translate("@default", text)


def get_profile_directory() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath(), "massing")


class MassingAlgorithm(QgsProcessingAlgorithm):
    """Subclasses implement `create_definitions` and `execute`, and import the engine only inside `execute`.

    Every raster and point cloud parameter is resolved on the main thread, and is available in `run_context.inputs`.
    """

    NAME: str
    GROUP: str
    # The files that are read from a directory parameter. Others in it, such as earlier results, may be overwritten.
    INPUT_DIRECTORY_SUFFIXES: tuple[str, ...] = POINT_CLOUD_SUFFIXES
    # Whether the outputs are committed if `execute` returns after a cancellation.
    KEEPS_RESULT_ON_CANCEL = False

    def create_definitions(self) -> list[Definition]:
        """Return the parameters, in dialog order, and the outputs that are not destinations."""
        raise NotImplementedError

    def execute(self, run_context: RunContext) -> Results:
        """Run the algorithm, usually on a worker thread. A `MassingError` is shown without a traceback."""
        raise NotImplementedError

    def set_default_destinations(self, run_context: RunContext) -> None:
        """Override to set `run_context.destinations` before the outputs are checked."""

    def name(self) -> str:
        return self.NAME

    def createInstance(self) -> "MassingAlgorithm":
        return type(self)()

    def groupId(self) -> str:
        return self.GROUP

    def group(self) -> str:
        labels = {
            "buildings": tr("Buildings"),
            "formats": tr("Export and import"),
            "scoring": tr("Scoring"),
            "setup": tr("Training and setup"),
        }
        return labels[self.GROUP]

    def icon(self) -> QIcon:
        return QIcon(ICON_PATH)

    def svgIconPath(self) -> str:
        return ICON_PATH

    def initAlgorithm(self, config: Any = None) -> None:
        for definition in self.create_definitions():
            if isinstance(definition, QgsProcessingOutputDefinition):
                self.addOutput(definition)
            else:
                self.addParameter(definition)

    def checkParameterValues(self, parameters: dict[str, Any], context: QgsProcessingContext) -> tuple[bool, str]:
        """Skip raster and point cloud files: QGIS would write an index beside one, and `execute` names the cause."""
        run_context = RunContext(self, parameters, context, None)
        for definition in self.parameterDefinitions():
            name = definition.name()
            value = parameters.get(name)
            if definition.type() in FILE_LAYER_TYPES and run_context.get_existing_file(name):
                continue
            if definition.checkValueIsAcceptable(value, context):
                continue
            if value and isinstance(value, str) and definition.type() in LAYER_TYPES:
                template = tr("{} cannot be read as a layer.") if Path(value).exists() else tr("{} does not exist.")
                return False, template.format(value)
            return False, tr("Incorrect parameter value for {}").format(name)
        return True, ""

    def prepareAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self._inputs: ResolvedInputs | None = None
        # `processAlgorithm` raises it. QGIS does not pass on the message of an exception that is raised here.
        self._error_message: str | None = None
        # The installer has no destinations, and must run where the engine cannot be imported.
        if not self.destinationParameterDefinitions():
            return True
        try:
            from ..adapters import inputs

            run_context = RunContext(self, parameters, context, feedback)
            self._inputs = inputs.ResolvedInputs(run_context, directory_suffixes=self.INPUT_DIRECTORY_SUFFIXES)
        except Exception as error:
            self._error_message = _get_error_message(error)
        return True

    def processAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Results:
        try:
            if not self._error_message:
                return self._execute_in_transaction(RunContext(self, parameters, context, feedback))
        except CanceledError:
            feedback.pushInfo(tr("Cancelled: no output was written or replaced."))
            context.setLayersToLoadOnCompletion({})
            return {}
        except Exception as error:
            self._error_message = _get_error_message(error)
        finally:
            self._inputs = None
        # QGIS never releases an exception. If it were chained to its cause, the run's files and memory would leak.
        raise QgsProcessingException(self._error_message)

    def _execute_in_transaction(self, run_context: RunContext) -> Results:
        if self._inputs is None:
            # The algorithm has no destinations.
            return self.execute(run_context)
        from ...engine.runtime.transaction import OutputTransaction
        from ..adapters.targets import declare_targets

        run_context.inputs = self._inputs
        self.set_default_destinations(run_context)
        with OutputTransaction(self._inputs.files.find_parameter) as transaction:
            run_context.transaction = transaction
            declare_targets(run_context)
            results = self.execute(run_context)
            if not self.KEEPS_RESULT_ON_CANCEL:
                run_context.progress.check_canceled()
        return results | run_context.deferred_results


def _get_error_message(error: Exception) -> str:
    """Return the message for the user. Re-raise an unexpected error, so that its traceback is shown."""
    if isinstance(error, MassingError | QgsProcessingException):
        return str(error)
    if isinstance(error, ImportError):
        return str(translate_import_error(error, error.name or "numpy"))
    if isinstance(error, MemoryError):
        return tr("Out of memory: use a smaller extent.")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return tr("The disk is full.")
    raise error
