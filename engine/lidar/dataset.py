"""One or more LAS or LAZ files read as one point cloud, in meters on one grid."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.compound_crs import find_compound_crs
from ..core.crs import compute_meters_per_unit, get_horizontal_crs, get_vertical_unit, is_same_crs
from ..core.grid import Bounds, Grid, Window
from ..elevation.resolution import CELL_SIZE_M
from ..runtime.dependencies import require_module
from ..runtime.errors import CorruptInputError, InputError, MassingError
from ..runtime.progress import NULL_PROGRESS, Progress
from .chunks import convert_chunk
from .las_crs import resolve_z_unit
from .las_files import LasFile, find_ept_metadata, list_las_files, read_ept_crs
from .overlaps import ElevationSample, find_overlapping_pairs
from .point_filter import Expression, evaluate_expression
from .point_store import BLOCK_SIZE_CELLS, Coverage, PointStore
from .points import Points

MAX_POINT_COUNT = 20_000_000_000
MIN_POINTS_PER_M2 = 0.1
# Read around an extent, to find the ground under the buildings at its edge.
EXTENT_MARGIN_M = 64
# A CRS's nominal unit is used if its scale error at the points is smaller.
MAX_SCALE_ERROR_FRACTION = 0.01
# The grid's origin is the median of this many first points, rounded to a multiple of `GRID_ALIGNMENT_CELLS`.
GRID_ANCHOR_POINT_COUNT = 99
GRID_ALIGNMENT_CELLS = 1024


@dataclass(frozen=True, kw_only=True)
class PointCloudOptions:
    # Overrides the CRS of the files.
    crs: str | None = None
    # Meters per unit of Z, and of X and Y if there is no CRS. Overrides the unit of the files.
    unit: float | None = None
    ignore_classes: bool = False
    point_filter: Expression | None = None


DEFAULT_OPTIONS = PointCloudOptions()


class ReadResult(NamedTuple):
    store: PointStore
    # One message per file that could not be decoded to its end.
    read_errors: tuple[str, ...]
    # For the files that overlap another.
    elevation_samples: dict[Path, ElevationSample]


class PointCloudDataset:
    """A file, a directory of files, a virtual point cloud or an EPT data set.

    A corrupt file among several does not stop the others from being read: its message is in `header_errors` or in
    the result of `read_points`.
    """

    @classmethod
    def open(cls, path: Path, options: PointCloudOptions = DEFAULT_OPTIONS) -> "PointCloudDataset":
        """Read the file headers. Raise `InputError` if there are no points, or the CRS or Z unit is ambiguous."""
        files, header_errors = _open_files(path)
        return cls(path.name, files, options, header_errors=header_errors, is_ept=bool(find_ept_metadata(path)))

    def __init__(
        self,
        name: str,
        files: list[LasFile],
        options: PointCloudOptions,
        *,
        header_errors: tuple[str, ...],
        is_ept: bool,
    ) -> None:
        self.name = name
        self.files = files
        self.options = options
        self.header_errors = header_errors
        full_crs = options.crs or _get_common_crs(self.files)
        self.crs = get_horizontal_crs(full_crs).ExportToWkt(["FORMAT=WKT2"]) if full_crs else None
        self.compound_crs = find_compound_crs(full_crs)

        override_unit = options.unit or get_vertical_unit(options.crs)
        # A file that declares no vertical unit takes that of the first file that does.
        default_unit = next((file.meters_per_z_unit for file in self.files if file.meters_per_z_unit), None)
        self._is_z_unit_assumed = not (override_unit or default_unit)
        for file in self.files:
            declared_unit = override_unit or file.meters_per_z_unit or default_unit
            file.meters_per_z_unit = resolve_z_unit(file.path.name, self.crs, declared_unit)
        self.meters_per_z_unit = self.files[0].meters_per_z_unit or 1.0

        self._is_single_file = len(self.files) == 1 and not self.header_errors
        # EPT nodes overlap by design, and each holds only a subset of the elevation range.
        self.overlapping_pairs = [] if is_ept else find_overlapping_pairs(self.files)
        self._overlapping_paths = {file_path for pair in self.overlapping_pairs for file_path in pair}
        self._grid: Grid | None = None
        self._read_bounds: Bounds | None = None
        self.extent: Bounds | None = None

    def crop(self, extent: Bounds) -> "PointCloudDataset":
        """Return a copy that reads only `extent`, in the CRS of the points, and a margin around it."""
        margin = EXTENT_MARGIN_M / self._compute_meters_per_unit(np.array(self.files[0].bounds[2:]))
        cropped = copy.copy(self)
        cropped.extent = extent
        cropped._read_bounds = (*(extent[:2] - margin), *(extent[2:] + margin))
        cropped.files = [file for file in self.files if file.compute_overlap_fraction(cropped._read_bounds)]
        return cropped

    def create_subset(self, files: list[LasFile], window: Window | None = None) -> "PointCloudDataset":
        """Return a copy on the same grid that reads only `files`, and only within `window` if it is given."""
        subset = copy.copy(self)
        subset.files = files
        subset._grid = self.grid
        subset.overlapping_pairs = []
        subset._overlapping_paths = set() if window else self._overlapping_paths & {file.path for file in files}
        if window:
            left, bottom, right, top = self.grid.get_bounds(window)
            west, south, east, north = self._read_bounds or (left, bottom, right, top)
            subset._read_bounds = max(left, west), max(bottom, south), min(right, east), min(top, north)
        return subset

    @property
    def grid(self) -> Grid:
        """The grid of `CELL_SIZE_M` cells. Its origin comes from the first points: a header's bounds may be wrong."""
        for file in self.files:
            if not self._grid:
                with suppress(CorruptInputError):
                    next(self._read_file(file), None)
        if not self._grid:
            raise self._create_no_points_error(self.header_errors)
        return self._grid

    def read_points(self, progress: Progress = NULL_PROGRESS) -> ReadResult:
        """Decode all files into a store. Raise `InputError` if the only file is corrupt."""
        store = PointStore()
        read_errors: list[str] = []
        elevation_samples: dict[Path, ElevationSample] = defaultdict(ElevationSample)
        total_count = sum(file.point_count for file in self.files)
        decoded_count = 0
        for file in self.files:
            with _collect_read_errors(read_errors):
                for points, chunk, _ in self._read_file(file):
                    store.add(points)
                    if file.path in self._overlapping_paths:
                        elevation_samples[file.path].add_points(points, np.asarray(chunk.classification))
                    decoded_count += len(chunk)
                    progress.update(min(decoded_count / total_count, 1))
        if read_errors and self._is_single_file:
            raise InputError(read_errors[0])
        return ReadResult(store, tuple(read_errors), dict(elevation_samples))

    def read_coordinates(self, progress: Progress = NULL_PROGRESS) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the valid points of each chunk, shape (points, 3) with x and y in the CRS, and their flags."""
        for file in progress.track(self.files):
            for points, chunk, is_valid in self._read_file(file):
                progress.check_canceled()
                x, y = np.asarray(chunk.x)[is_valid], np.asarray(chunk.y)[is_valid]
                yield np.column_stack([x, y, points.z]), points.flags

    def merge_coverage(
        self, coverages: Sequence[Coverage | None], read_errors: Sequence[str], progress: Progress
    ) -> Coverage:
        """Return the union of `coverages`, and log its point count and density.

        Raise `InputError` if it is too sparse, or empty: then with the first of `read_errors`, if any.
        """
        if not any(coverages):
            raise self._create_no_points_error(read_errors)
        coverage = Coverage.merge(list(filter(None, coverages)))
        cell_count = min(coverage.window.size, coverage.block_count * BLOCK_SIZE_CELLS**2)
        density = coverage.point_count / (cell_count * CELL_SIZE_M**2)
        if density < MIN_POINTS_PER_M2:
            raise InputError(
                f"{self.name} has {density:.2g} points per m2, "
                f"too few to resolve buildings (the minimum is {MIN_POINTS_PER_M2})."
            )
        progress.log(
            f"{coverage.point_count:,} points in {len(self.files):,} file{'' if len(self.files) == 1 else 's'}, "
            f"about {density:.1f} per m2; a unit of Z is {self.meters_per_z_unit:.4g} m."
        )
        if self._is_z_unit_assumed:
            progress.warn(
                f"{self.name} states no vertical unit, so Z is assumed to be in the unit of X and Y "
                f"({self.meters_per_z_unit:.4g} m). Set UNIT if it is not."
            )
        return coverage

    def _compute_meters_per_unit(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the meters per unit of X and of Y at `coordinates`."""
        if not self.crs:
            return np.full(2, self.options.unit or self.meters_per_z_unit)
        try:
            measured = compute_meters_per_unit(self.crs, coordinates)
        except MassingError as error:
            raise InputError(f"{self.name}: {error}") from error
        nominal = get_horizontal_crs(self.crs).GetLinearUnits()
        return np.full(2, nominal) if np.allclose(measured, nominal, rtol=MAX_SCALE_ERROR_FRACTION) else measured

    def _create_grid(self, chunk: Any) -> Grid:
        """Return a grid near `chunk`, aligned with the CRS's origin so that cells do not depend on the file layout."""
        first_points = chunk[:GRID_ANCHOR_POINT_COUNT]
        anchor = np.array([np.median(first_points.x), np.median(first_points.y)])
        cell_size = CELL_SIZE_M / self._compute_meters_per_unit(anchor)
        left, top = np.round(anchor / cell_size / GRID_ALIGNMENT_CELLS) * GRID_ALIGNMENT_CELLS * cell_size
        cell_width, cell_height = cell_size
        return Grid((left, cell_width, 0, top, 0, -cell_height), 0, 0, self.crs)

    def _read_file(self, file: LasFile) -> Iterator[tuple[Points, Any, np.ndarray]]:
        """Yield the valid points of each chunk, the unfiltered laspy record, and their mask in it."""
        point_filter = self.options.point_filter
        for chunk in file.read_chunks(self._read_bounds, all_attributes=point_filter is not None):
            if not len(chunk):
                continue
            self._grid = self._grid or self._create_grid(chunk)
            is_selected = np.asarray(chunk.withheld) == 0
            if point_filter is not None:
                is_selected &= evaluate_expression(point_filter, chunk) != 0
            points, is_valid = convert_chunk(
                chunk,
                self._grid,
                is_selected=is_selected,
                meters_per_z_unit=file.meters_per_z_unit or 1.0,
                bounds=self._read_bounds,
                ignore_classes=self.options.ignore_classes,
            )
            yield points, chunk, is_valid

    def _create_no_points_error(self, read_errors: Sequence[str]) -> InputError:
        if read_errors:
            return InputError(read_errors[0])
        extent_clause = " in the extent" if self.extent else ""
        filter_clause = " that match its filter" if self.options.point_filter else ""
        return InputError(f"{self.name} has no usable points{extent_clause}{filter_clause}.")


@contextmanager
def _collect_read_errors(read_errors: list[str]) -> Iterator[None]:
    try:
        yield
    except CorruptInputError as error:
        read_errors.append(str(error))


def _open_files(path: Path) -> tuple[list[LasFile], tuple[str, ...]]:
    """Return the readable, non-empty files of `path`, and an error message for each corrupt one."""
    require_module("laspy")
    files = []
    read_errors: list[str] = []
    for file_path in list_las_files(path):
        with _collect_read_errors(read_errors):
            files.append(LasFile.open(file_path))
    files = [file for file in files if file.point_count]
    if not files:
        raise InputError(read_errors[0] if read_errors else f"{path.name} has no points.")
    point_count = sum(file.point_count for file in files)
    if point_count > MAX_POINT_COUNT:
        raise InputError(f"{path.name} declares {point_count:,} points, more than the limit of {MAX_POINT_COUNT:,}.")
    ept_crs = read_ept_crs(path)
    for file in files:
        file.crs = file.crs or ept_crs
        file.meters_per_z_unit = file.meters_per_z_unit or get_vertical_unit(ept_crs)
    return files, tuple(read_errors)


def _get_common_crs(files: list[LasFile]) -> str | None:
    """Return the CRS of the files that declare one. Raise `InputError` if they differ."""
    georeferenced_files = [file for file in files if file.crs]
    if not georeferenced_files:
        return None
    first_file = georeferenced_files[0]
    for file in georeferenced_files:
        if not is_same_crs(file.crs, first_file.crs):
            raise InputError(f"{file.path.name} and {first_file.path.name} are in different CRSs.")
    return first_file.crs
