"""Writes the GIS Cup's Pinnacle CSV: one WKT multipolygon per tile."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import shapely

from ..core.building import Building, get_geometries
from ..core.polygons import get_polygon_parts, repair_polygons
from ..runtime.errors import InputError
from ..runtime.file_io import write_text

COORDINATE_DECIMALS = 3


def write_pinnacle(buildings: Sequence[Building], default_row_id: int, path: Path) -> None:
    """Write one row per `row_id` attribute. `buildings` are in EPSG:3857.

    With no buildings, `default_row_id` gets an empty row. Raises InputError if a `row_id` is not an integer >= 0.
    """
    buildings_by_row_id: dict[int, list[Building]] = {} if buildings else {default_row_id: []}
    for building in buildings:
        row_id = building.attributes.get("row_id", default_row_id)
        if not re.fullmatch(r"\d+(\.0*)?", str(row_id).strip()):
            raise InputError(f"The tile number (row_id) {str(row_id)[:40]!r} is not a non-negative integer.")
        buildings_by_row_id.setdefault(int(float(row_id)), []).append(building)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["row_id", "geometry"])
    for row_id, tile_buildings in sorted(buildings_by_row_id.items()):
        footprints = repair_polygons(get_geometries(tile_buildings))
        polygons = [polygon for footprint in footprints for polygon in get_polygon_parts(footprint)]
        wkt = shapely.to_wkt(shapely.MultiPolygon(polygons), rounding_precision=COORDINATE_DECIMALS, output_dimension=2)
        writer.writerow([row_id, wkt])
    write_text(path, text.getvalue())
