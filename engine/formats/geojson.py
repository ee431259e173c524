"""Reads and writes GeoJSON: RFC 7946, or the 2008 form with a `crs` member that the GIS Cup requires.

The writer formats the text itself, because OGR's GeoJSON driver measured eight times slower.
"""

import json
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from ..core.antimeridian import cut_at_antimeridian
from ..core.building import Building, get_geometries
from ..core.crs import WGS84, create_spatial_reference, find_epsg_code, is_same_crs, reproject_geometries
from ..core.polygons import repair_polygons
from ..runtime.errors import InputError, OutputError
from ..runtime.file_io import ReadablePath, atomic_write, read_json, serialize_json
from .lengths import parse_height

FEATURE_BATCH_SIZE = 5000
# Both give a precision of about one millimetre.
GEOGRAPHIC_DECIMALS = 8
PROJECTED_DECIMALS = 3
# The CRS of RFC 7946: EPSG:4326 with longitude first.
CRS84 = "OGC:CRS84"
# The name of a compound CRS has two codes, and the horizontal one is first.
_CRS_NAME = re.compile(r"EPSG[:/]+(?:[\d.]+[:/])?(?P<code>\d+)|CRS:?84", re.IGNORECASE)


def read_geojson(source: ReadablePath) -> tuple[list[Building], str]:
    """Read a file and return the result of `read_features`."""
    return read_features(read_json(source), source.name)


def read_features(document: Any, name: str, height_field: str = "height") -> tuple[list[Building], str]:
    """Return the buildings and their horizontal CRS. Features with a null geometry are skipped.

    Attribute names are lowercased, and heights are in metres. Raises InputError, which names `name` and the feature.
    """
    try:
        features = [document] if document["type"] == "Feature" else list(document["features"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{name} is not a GeoJSON Feature or FeatureCollection.") from error
    buildings = []
    for number, feature in enumerate(features, start=1):
        location = f"{name}, feature {number},"
        try:
            if not feature["geometry"]:
                continue
            geometry = shapely.from_geojson(json.dumps(feature["geometry"]))
            attributes = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
        except (AttributeError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
            raise InputError(f"{location} has an invalid geometry or properties member: {error}") from error
        height = parse_height(attributes.pop(height_field.lower(), None), location)
        buildings.append(Building(geometry, height, attributes))
    return buildings, _parse_crs_member(document.get("crs"), name)


def _parse_crs_member(crs_member: Any, name: str) -> str:
    if not crs_member:
        return WGS84
    try:
        match = _CRS_NAME.search(crs_member["properties"]["name"])
    except (KeyError, TypeError):
        match = None
    if not match:
        raise InputError(f"{name} has a crs member that names no EPSG code: {json.dumps(crs_member)[:100]}.")
    return f"EPSG:{match['code']}" if match["code"] else WGS84


def write_geojson(buildings: Iterable[Building], source_crs: str, crs: str, path: Path) -> int:
    """Stream `buildings` to `path`, reprojected from `source_crs` to `crs`, and return their count.

    Raises OutputError if `crs` has no EPSG code or the file cannot be written.
    """
    header: dict[str, Any] = {"type": "FeatureCollection"}
    if not (is_same_crs(crs, WGS84) or is_same_crs(crs, CRS84)):
        epsg_code = find_epsg_code(crs)
        if not epsg_code:
            raise OutputError(f"{path.name} cannot be written in a CRS that has no EPSG code.")
        header["crs"] = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{epsg_code}"}}
    is_geographic = create_spatial_reference(crs).IsGeographic()
    building_iterator = iter(buildings)
    feature_count = 0
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        # The header's closing brace is written after the features.
        file.write(serialize_json(header)[:-1] + ',"features":[')
        while batch := list(islice(building_iterator, FEATURE_BATCH_SIZE)):
            geometries = reproject_geometries(shapely.force_2d(get_geometries(batch)), source_crs, crs)
            for building, geometry in zip(batch, _normalize_geometries(geometries, is_geographic), strict=True):
                separator = ",\n" if feature_count else "\n"
                file.write(separator + _serialize_feature(building, geometry))
                feature_count += 1
        file.write("\n]}\n")
    return feature_count


def _serialize_feature(building: Building, geometry: Geometry) -> str:
    properties = building.attributes
    if building.height is not None:
        properties = {"height": building.height, **properties}
    geometry_json = "null" if geometry.is_empty else shapely.to_geojson(geometry)
    return f'{{"type":"Feature","properties":{serialize_json(properties)},"geometry":{geometry_json}}}'


def _normalize_geometries(geometries: np.ndarray, is_geographic: bool) -> list[Geometry]:
    """Round, cut at the antimeridian, repair, and orient by the right-hand rule, as RFC 7946 specifies."""
    decimals = GEOGRAPHIC_DECIMALS if is_geographic else PROJECTED_DECIMALS
    geometries = shapely.transform(geometries, lambda points: np.round(points, decimals))
    if is_geographic:
        geometries = cut_at_antimeridian(geometries)
    # `shapely.normalize` orients exterior rings clockwise.
    return list(shapely.reverse(shapely.normalize(repair_polygons(geometries))))
