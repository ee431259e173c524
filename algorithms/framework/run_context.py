"""The state of one algorithm run: typed access to its parameters, its inputs, its outputs and its progress."""

import os
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    NULL,
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsFeatureSink,
    QgsFields,
    QgsMapLayer,
    QgsPointCloudLayer,
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsRasterLayer,
    QgsRectangle,
)

from ...engine.runtime.errors import InputError, OutputError

if TYPE_CHECKING:
    from ...engine.runtime.progress import Progress
    from ...engine.runtime.transaction import OutputTransaction
    from ..adapters.inputs import ResolvedInputs

# Each update is a signal to the dialog, and one signal per building would freeze it.
PROGRESS_STEP_COUNT = 200


@dataclass
class RunContext:
    algorithm: QgsProcessingAlgorithm
    parameters: dict[str, Any]
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback
    start_time: float = field(default_factory=time.monotonic)
    # Each output is resolved once, because QGIS generates a new temporary path on every request.
    destinations: dict[str, str] = field(default_factory=dict)
    # Layer sources by output name, for data providers that assign the source only when they write.
    deferred_results: dict[str, str] = field(default_factory=dict)
    # Both are set before `execute`, for an algorithm that has destination parameters.
    inputs: "ResolvedInputs" = field(init=False, repr=False)
    transaction: "OutputTransaction" = field(init=False, repr=False)

    def has_value(self, name: str) -> bool:
        value = self.parameters.get(name)
        return isinstance(value, QgsMapLayer) or value not in (None, NULL, "", [])

    def list_provided(self, *names: str) -> list[str]:
        """Return those of `names` that have a value."""
        return [name for name in names if self.has_value(name)]

    def get_bool(self, name: str) -> bool:
        return self.algorithm.parameterAsBoolean(self.parameters, name, self.context)

    def get_string(self, name: str) -> str:
        return self.algorithm.parameterAsString(self.parameters, name, self.context)

    def get_int(self, name: str) -> int:
        return self.algorithm.parameterAsInt(self.parameters, name, self.context)

    def get_int_list(self, name: str) -> list[int]:
        return self.algorithm.parameterAsInts(self.parameters, name, self.context)

    def get_enum_index(self, name: str) -> int:
        return self.algorithm.parameterAsEnum(self.parameters, name, self.context)

    def get_float(self, name: str) -> float:
        return self.algorithm.parameterAsDouble(self.parameters, name, self.context)

    def get_optional_float(self, name: str) -> float | None:
        return self.get_float(name) if self.has_value(name) else None

    def get_crs(self, name: str) -> QgsCoordinateReferenceSystem:
        return self.algorithm.parameterAsCrs(self.parameters, name, self.context)

    def get_extent(self, name: str, crs: QgsCoordinateReferenceSystem | None = None) -> QgsRectangle:
        """Return the extent in `crs`, or in its own CRS if `crs` is None."""
        if crs is None:
            crs = QgsCoordinateReferenceSystem()
        return self.algorithm.parameterAsExtent(self.parameters, name, self.context, crs)

    def get_path(self, name: str) -> Path:
        return Path(self.algorithm.parameterAsFile(self.parameters, name, self.context))

    def get_optional_path(self, name: str) -> Path | None:
        return self.get_path(name) if self.has_value(name) else None

    def get_existing_file(self, name: str) -> Path | None:
        """Return the value of a layer parameter if it is an existing path. No layer is loaded."""
        value = self.parameters.get(name)
        return Path(value) if isinstance(value, str) and os.path.exists(value) else None

    def get_feature_source(self, name: str) -> QgsProcessingFeatureSource:
        """Raise `InputError` if the layer cannot be loaded."""
        source = self.algorithm.parameterAsSource(self.parameters, name, self.context)
        if source is None:
            raise InputError(self.algorithm.invalidSourceError(self.parameters, name))
        return source

    def get_raster_layer(self, name: str) -> QgsRasterLayer:
        """Raise `InputError` if the layer cannot be loaded."""
        layer = self.algorithm.parameterAsRasterLayer(self.parameters, name, self.context)
        if layer is None or not layer.isValid():
            raise InputError(self.algorithm.invalidRasterError(self.parameters, name))
        return layer

    def get_point_cloud_layer(self, name: str) -> QgsPointCloudLayer | None:
        # Without this flag, QGIS writes an indexed copy beside the user's file.
        flags = QgsProcessing.LayerOptionsFlag.SkipIndexGeneration
        return self.algorithm.parameterAsPointCloudLayer(self.parameters, name, self.context, flags)

    def get_output_path(self, name: str) -> Path:
        """Return the path of a file destination."""
        if name not in self.destinations:
            self.destinations[name] = self.algorithm.parameterAsFileOutput(self.parameters, name, self.context)
        return Path(self.destinations[name])

    def get_layer_destination(self, name: str) -> str:
        """Return the path or provider URI of a vector or raster destination."""
        if name not in self.destinations:
            self.destinations[name] = self.algorithm.parameterAsOutputLayer(self.parameters, name, self.context)
        return self.destinations[name]

    def create_sink(
        self, name: str, fields: QgsFields, wkb_type: Qgis.WkbType, crs: QgsCoordinateReferenceSystem
    ) -> tuple[QgsFeatureSink, str]:
        """Return the sink and its layer source. Raise `OutputError` if it cannot be created."""
        flags = QgsFeatureSink.SinkFlag.RegeneratePrimaryKey
        sink, source = self.algorithm.parameterAsSink(self.parameters, name, self.context, fields, wkb_type, crs, flags)
        if sink is None:
            raise OutputError(self.algorithm.invalidSinkError(self.parameters, name))
        return sink, source

    @cached_property
    def progress(self) -> "Progress":
        from ...engine.runtime.progress import Progress

        feedback = self.feedback or QgsProcessingFeedback()
        last_step = -1

        def report_progress(fraction: float) -> None:
            nonlocal last_step
            step = int(PROGRESS_STEP_COUNT * fraction)
            if step != last_step:
                last_step = step
                feedback.setProgress(100 * step / PROGRESS_STEP_COUNT)

        return Progress(report_progress, feedback.isCanceled, feedback.pushInfo, feedback.pushWarning)

    def log_summary(self, summary: str) -> None:
        self.progress.log(f"{summary}, in {time.monotonic() - self.start_time:.1f} s.")
