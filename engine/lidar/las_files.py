"""Lists a point cloud's LAS and LAZ files, and decodes them in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.grid import Bounds
from ..runtime.dependencies import require_module
from ..runtime.errors import CorruptInputError, InputError, MassingError
from ..runtime.file_io import read_json
from .headers import open_las_stream
from .las_crs import read_header_crs, validate_wkt

CHUNK_POINT_COUNT = 500_000
# A COPC query returns all of its points at once, so a larger one is read in chunks from the whole file.
MAX_COPC_QUERY_POINTS = 10_000_000
SUFFIXES = (".las", ".laz")
MAX_ERROR_DETAIL_LENGTH = 120


def list_las_files(path: Path) -> list[Path]:
    """Return the files of a directory, a virtual point cloud or an EPT data set, or else `path` itself."""
    if path.name == "ept.json":
        path = path.parent / "ept-data"
    if path.is_dir():
        files = {file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")}
        # QGIS writes an indexed copy beside each file that it shows.
        files -= {file.with_suffix(".copc.laz") for file in files}
        if not files:
            raise InputError(f"{path.name} contains no LAS or LAZ files.")
        return sorted(files)
    if path.suffix.lower() == ".vpc":
        try:
            assets = [
                item["assets"].get("data") or next(iter(item["assets"].values()))
                for item in read_json(path)["features"]
            ]
            return [path.parent / asset["href"] for asset in assets]
        except (AttributeError, KeyError, StopIteration, TypeError) as error:
            raise InputError(f"{path.name} is not a valid virtual point cloud: it lists no asset paths.") from error
    return [path]


def read_ept_crs(path: Path) -> str | None:
    """Return the CRS in the ept.json that `path` is or contains. EPT data files need not repeat it."""
    metadata_path = find_ept_metadata(path)
    if not metadata_path:
        return None
    try:
        srs = read_json(metadata_path).get("srs") or {}
        codes = "+".join(str(int(srs[key])) for key in ("horizontal", "vertical") if srs.get(key))
        has_epsg_code = srs.get("authority", "").upper() == "EPSG" and srs.get("horizontal")
        return validate_wkt(srs.get("wkt", "")) or (f"EPSG:{codes}" if has_epsg_code else None)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f'{metadata_path.name} has an invalid "srs" member.') from error


def find_ept_metadata(path: Path) -> Path | None:
    metadata_path = path / "ept.json" if path.is_dir() else path
    return metadata_path if metadata_path.name == "ept.json" and metadata_path.is_file() else None


@dataclass(kw_only=True)
class LasFile:
    """The header fields of one LAS or LAZ file. Reading raises `CorruptInputError`, naming the file."""

    path: Path
    point_count: int
    bounds: Bounds
    crs: str | None
    meters_per_z_unit: float | None
    is_copc: bool

    @classmethod
    def open(cls, path: Path) -> "LasFile":
        """Read the header of `path`."""
        laspy = require_module("laspy")
        require_module("lazrs")
        with _translate_errors(path):
            with laspy.open(open_las_stream(path)) as reader:
                header = reader.header
            crs, meters_per_z_unit = read_header_crs(header)
            return cls(
                path=path,
                point_count=header.point_count,
                bounds=(*header.mins[:2], *header.maxs[:2]),
                crs=crs,
                meters_per_z_unit=meters_per_z_unit,
                is_copc=any(record.user_id == "copc" for record in header.vlrs),
            )

    def compute_overlap_fraction(self, bounds: Bounds) -> float:
        """Return the fraction of the header's bounding box that `bounds` covers."""
        fraction = 1.0
        for low, high, start, end in zip(self.bounds[:2], self.bounds[2:], bounds[:2], bounds[2:], strict=True):
            # A header with an empty range may be wrong, so it excludes nothing.
            if high > low:
                fraction *= max(min(high, end) - max(low, start), 0) / (high - low)
        return fraction

    def read_chunks(self, bounds: Bounds | None, *, all_attributes: bool = False) -> Iterator[Any]:
        """Yield laspy point records that include at least the points within `bounds`, or all points if it is None."""
        laspy = require_module("laspy")
        selection = laspy.DecompressionSelection
        fields = selection.XY_RETURNS_CHANNEL | selection.Z | selection.CLASSIFICATION | selection.FLAGS
        if all_attributes:
            fields = selection.all()
        with _translate_errors(self.path):
            if (
                bounds
                and self.is_copc
                and self.point_count * self.compute_overlap_fraction(bounds) < MAX_COPC_QUERY_POINTS
            ):
                with open_las_stream(self.path) as file:
                    reader = laspy.CopcReader(file, decompression_selection=fields)
                    yield reader.query(laspy.copc.Bounds(np.array(bounds[:2]), np.array(bounds[2:])))
                return
            with laspy.open(open_las_stream(self.path), decompression_selection=fields) as reader:
                remaining_count = self.point_count
                while remaining_count > 0:
                    chunk = reader.read_points(CHUNK_POINT_COUNT)
                    if len(chunk) < min(remaining_count, CHUNK_POINT_COUNT):
                        raise CorruptInputError(
                            f"{self.path.name} is truncated: its header declares {self.point_count:,} points."
                        )
                    remaining_count -= len(chunk)
                    yield chunk


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert the errors of laspy and lazrs to `CorruptInputError`."""
    try:
        yield
    except (MassingError, GeneratorExit, KeyboardInterrupt):
        raise
    except OSError as error:
        raise CorruptInputError(f"{path.name} cannot be read: {error.strerror or error}.") from error
    except BaseException as error:  # A Rust panic in lazrs is not a subclass of `Exception`.
        detail = str(error)[:MAX_ERROR_DETAIL_LENGTH] or type(error).__name__
        raise CorruptInputError(f"{path.name} is corrupt or truncated ({detail}).") from error
