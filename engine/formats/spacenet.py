"""Reads SpaceNet's CSV of building polygons."""

import csv
import io
import re

import shapely

from ..core.building import Building
from ..runtime.errors import InputError
from ..runtime.file_io import ReadablePath, read_bytes

# Column names after `_normalize_name`.
IMAGE_COLUMN = "imageid"
POLYGON_COLUMN = "polygonwktpix"
DELIMITERS = ",;\t|"
MAX_FIELD_SIZE = 2**30


def _normalize_name(text: str) -> str:
    return re.sub(r"[\s_]", "", text).lower()


def _is_header(line: str) -> bool:
    names = _normalize_name(line)
    return IMAGE_COLUMN in names and POLYGON_COLUMN in names


def read_spacenet(source: ReadablePath) -> dict[str, list[Building]]:
    """Return the buildings in pixel coordinates, by ImageId. Lines above the header are ignored.

    Raises InputError, which names the line of an invalid row.
    """
    try:
        lines = io.StringIO(read_bytes(source).decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{source.name} is not UTF-8 text: save it as CSV UTF-8.") from error
    csv.field_size_limit(MAX_FIELD_SIZE)
    header_index = next((index for index, line in enumerate(lines) if _is_header(line)), len(lines))
    try:
        delimiter = csv.Sniffer().sniff(lines[header_index], DELIMITERS).delimiter
        rows = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
        header = list(map(_normalize_name, next(rows)))
        image_index = header.index(IMAGE_COLUMN)
        polygon_index = header.index(POLYGON_COLUMN)
    except (csv.Error, IndexError, ValueError) as error:
        raise InputError(
            f"{source.name} is not a SpaceNet CSV: it lacks the columns ImageId and PolygonWKT_Pix."
        ) from error
    buildings_by_image: dict[str, list[Building]] = {}
    try:
        for row in rows:
            # Padding makes a missing column read as empty.
            cells = [cell.strip() for cell in row] + [""] * len(header)
            if any(cells):
                location = f"{source.name}, line {header_index + rows.line_num},"
                if not cells[image_index]:
                    raise InputError(f"{location} has no ImageId.")
                building = Building(_parse_polygon(cells[polygon_index], location))
                buildings_by_image.setdefault(cells[image_index], []).append(building)
    except csv.Error as error:
        raise InputError(f"{source.name}, line {header_index + rows.line_num}, is not valid CSV: {error}.") from error
    return buildings_by_image


def _parse_polygon(wkt: str, location: str) -> shapely.Geometry:
    error_message = (
        f"{location} has {wkt[:40]!r} in PolygonWKT_Pix, which is not a polygon in WKT. "
        "An image with no buildings has POLYGON EMPTY."
    )
    try:
        geometry = shapely.from_wkt(wkt.replace("\N{NO-BREAK SPACE}", " "))
    except (NotImplementedError, shapely.errors.ShapelyError) as error:
        raise InputError(error_message) from error
    if not geometry.is_empty and shapely.get_dimensions(geometry) < 2:
        raise InputError(error_message)
    return geometry
