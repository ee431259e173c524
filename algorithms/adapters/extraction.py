"""Runs a detector for an extraction algorithm: the executor, the checkpoint, the output layer and the summary."""

from array import array
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from qgis.core import Qgis

from ...engine.core.building import Building
from ...engine.pipeline.checkpoint import TileCheckpoint
from ...engine.pipeline.dask_executor import DaskExecutor
from ...engine.pipeline.detector import BuildingDetector
from ...engine.pipeline.extraction import TileExecutor, extract_buildings, run_on_threads
from ...engine.runtime.errors import IncompleteResultError, InputError
from ...engine.runtime.progress import Progress
from ...engine.runtime.schema import COMMON_FIELDS, STOREY_FIELDS
from ..framework import names
from ..framework.base import Results, get_profile_directory
from ..framework.run_context import RunContext
from .area_of_interest import AreaOfInterest
from .conversions import to_qgis_crs
from .features import create_building_features, create_fields
from .sinks import VectorOutput
from .styles import style_by_height

MAX_LOGGED_READ_ERRORS = 50


class ExtractionJob:
    """A context manager that holds the connection to the cluster, if SCHEDULER is set."""

    def __init__(self, run_context: RunContext, area: AreaOfInterest) -> None:
        self._run_context = run_context
        self._area = area
        self._cluster: DaskExecutor | None = None
        if run_context.has_value(names.SCHEDULER):
            self._cluster = DaskExecutor(run_context.get_string(names.SCHEDULER))
        self.distributed_map = self._cluster.map if self._cluster else None
        self._executor: TileExecutor = self._cluster.run_tiles if self._cluster else run_on_threads
        self._checkpoint: TileCheckpoint | None = None

    def __enter__(self) -> "ExtractionJob":
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster:
            self._cluster.close()

    def enable_checkpoint(self) -> None:
        self._checkpoint = TileCheckpoint(get_profile_directory() / "unfinished", self._executor)
        self._executor = self._checkpoint.run_tiles

    def write_buildings(
        self,
        detector: BuildingDetector,
        detector_fields: Sequence[str],
        progress: Progress,
        *,
        on_building: Callable[[Building], None] | None = None,
        output_crs: str | None = None,
    ) -> Results:
        """Write the buildings to OUTPUT, with the common fields, `detector_fields` and the storey fields.

        If part of the input is unreadable, write the partial result to a new file and raise `InputError`.
        """
        output = VectorOutput(
            self._run_context,
            names.OUTPUT,
            create_fields((*COMMON_FIELDS, *detector_fields, *STOREY_FIELDS)),
            Qgis.WkbType.Polygon,
            to_qgis_crs(output_crs or detector.grid.crs),
        )
        heights = array("d")
        areas = array("d")
        read_errors: list[str] = []

        def generate_buildings() -> Iterator[Building]:
            try:
                for building in extract_buildings(
                    detector,
                    progress,
                    region=self._area.region,
                    executor=self._executor,
                    storey_height_m=self._run_context.get_float(names.STOREY_HEIGHT),
                ):
                    heights.append(building.height or 0)
                    areas.append(building.attributes["area"])
                    if on_building:
                        on_building(building)
                    yield building
            except IncompleteResultError as error:
                read_errors.extend(error.read_errors)

        features = create_building_features(generate_buildings(), output.fields)
        destination = output.write(features, is_incomplete=lambda: bool(read_errors))
        if read_errors:
            # The partial result replaces no file. Any other output is still unfinished, and is discarded.
            self._run_context.transaction.commit()
            for error_message in read_errors[1:MAX_LOGGED_READ_ERRORS]:
                progress.warn(error_message)
            raise InputError(
                f"{read_errors[0].rstrip('.')}; the {len(heights):,} buildings found elsewhere are in {destination}."
            )
        if self._checkpoint:
            self._run_context.transaction.call_after_commit(self._checkpoint.discard)
        summary = f"{len(heights):,} buildings, {sum(areas):,.0f} m²"
        if heights:
            summary += f", median height {np.median(heights):.1f} m"
        self._run_context.log_summary(summary)
        return {names.OUTPUT: style_by_height(self._run_context, destination)}
