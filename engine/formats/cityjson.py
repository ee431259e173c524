"""Writes CityJSON 2.0 with one solid per building part: its own shell, or its extruded footprint."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from ..core.building import Building, get_geometries, get_heights, get_solids
from ..core.compound_crs import find_compound_crs
from ..core.crs import WGS84, compute_meters_per_unit, create_spatial_reference, find_epsg_code, reproject_geometries
from ..core.grouping import group_indices, label_connected_components
from ..core.polygons import repair_polygons
from ..core.shells import reproject_solids
from ..runtime.errors import InputError
from ..runtime.file_io import atomic_write, serialize_json
from ..runtime.progress import NULL_PROGRESS, Progress
from .cityjson_solids import SolidGeometries
from .lengths import parse_elevation

# CityJSON vertices are integers, which `transform.scale` converts to metres.
MILLIMETERS_PER_METER = 1000
VERTEX_BATCH_SIZE = 5000
# A CRS counts as metric if its scale factor differs from 1 by no more than this.
MAX_SCALE_ERROR = 0.005
# Separates rings that touch at a point, which would otherwise give a non-manifold edge.
RING_INSET_MM = 3
UTM_ZONE_WIDTH_DEGREES = 6
UTM_ZONE_1_NORTH_EPSG = 32601
UTM_ZONE_1_SOUTH_EPSG = 32701
# The number of nearest buildings whose median ground_z replaces a missing one.
GROUND_NEIGHBOR_COUNT = 3
EXTRUSION_LOD = "1"
# For a solid whose `lod` attribute is missing, or is none of the values that the schema allows.
DEFAULT_SOLID_LOD = "2.2"
LOD_PATTERN = re.compile(r"[0-3](\.[0-3])?")
# Parts of a block are adjacent if they are no further apart than this.
MAX_PART_GAP_M = 0.1


def select_metric_crs(footprints: np.ndarray, crs: str) -> str:
    """Return `crs` if its unit is a metre on the ground, like the heights; otherwise the local UTM zone."""
    center = np.nanmedian(shapely.bounds(footprints)[:, :2], axis=0)
    scales = compute_meters_per_unit(crs, center)
    reference = create_spatial_reference(crs)
    if np.allclose(scales, 1, atol=MAX_SCALE_ERROR) or not (reference.IsProjected() or reference.IsGeographic()):
        return crs
    center_wgs84 = reproject_geometries(shapely.points([center]), crs, WGS84)[0]
    first_zone_code = UTM_ZONE_1_NORTH_EPSG if center_wgs84.y >= 0 else UTM_ZONE_1_SOUTH_EPSG
    zone_index = int((center_wgs84.x + 180) % 360 // UTM_ZONE_WIDTH_DEGREES)
    return f"EPSG:{first_zone_code + zone_index}"


def quantize_footprints(footprints: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return valid polygons in whole millimetres from `origin`, with exteriors counterclockwise and holes clockwise."""
    scaled = shapely.transform(footprints, lambda points: (points - origin) * MILLIMETERS_PER_METER)
    has_multiple_rings = (shapely.get_num_interior_rings(scaled) > 0) | (shapely.get_num_geometries(scaled) > 1)
    scaled[has_multiple_rings] = shapely.buffer(scaled[has_multiple_rings], -RING_INSET_MM, join_style="mitre")
    rounded = shapely.transform(scaled, np.rint)
    is_invalid = ~shapely.is_valid(rounded)
    rounded[is_invalid] = shapely.set_precision(repair_polygons(scaled[is_invalid]), 1)
    return shapely.reverse(shapely.normalize(shapely.remove_repeated_points(rounded)))


def get_ground_elevations(buildings: Sequence[Building], footprints: np.ndarray) -> np.ndarray:
    """Return each `ground_z`. A missing one is the median of its nearest neighbours', or 0 if all are missing."""
    elevations = np.array(
        [
            parse_elevation(building.attributes.get("ground_z"), f"ground_z of building {number}")
            for number, building in enumerate(buildings, start=1)
        ],
        dtype=float,
    )
    centers = shapely.bounds(footprints).reshape(-1, 2, 2).mean(axis=1)
    has_geometry = np.isfinite(centers[:, 0])
    is_valid = has_geometry & np.isfinite(elevations)
    is_missing = has_geometry & np.isnan(elevations)
    if is_valid.any() and is_missing.any():
        ranks = list(range(1, min(GROUND_NEIGHBOR_COUNT, is_valid.sum()) + 1))
        _, neighbors = KDTree(centers[is_valid]).query(centers[is_missing], ranks)
        elevations[is_missing] = np.median(elevations[is_valid][neighbors], axis=1)
    return np.nan_to_num(elevations)


def write_cityjson(
    buildings: Sequence[Building], crs: str | None, path: Path, progress: Progress = NULL_PROGRESS
) -> int:
    """Write `buildings`, whose geometries are in `crs`, and return the number that have a solid.

    A footprint is extruded unless its building has a `solid`. A building with neither a solid nor a height keeps only
    its attributes. The file is in the local UTM zone if `crs` is not metric. Raises InputError if no building has a
    solid or a positive height, or if a `ground_z` is invalid, and OutputError on write failure.
    """
    footprints = repair_polygons(shapely.force_2d(get_geometries(buildings)))
    solids = get_solids(buildings)
    header: dict[str, Any] = {"type": "CityJSON", "version": "2.0"}
    origin = np.zeros(2)
    if not shapely.is_empty(footprints).all():
        if crs:
            metric_crs = select_metric_crs(footprints, crs)
            footprints = reproject_geometries(footprints, crs, metric_crs)
            solids = reproject_solids(solids, crs, metric_crs)
            compound_crs = find_compound_crs(metric_crs)
            epsg_code = compound_crs.removeprefix("EPSG:") if compound_crs else find_epsg_code(metric_crs)
            if epsg_code:
                header["metadata"] = {"referenceSystem": f"https://www.opengis.net/def/crs/EPSG/0/{epsg_code}"}
        origin = np.floor(shapely.total_bounds(footprints)[:2])
    header["transform"] = {"scale": [1 / MILLIMETERS_PER_METER] * 3, "translate": [*origin.tolist(), 0.0]}
    floor_z = _round_to_millimeters(get_ground_elevations(buildings, footprints))
    roof_z = floor_z + _round_to_millimeters(get_heights(buildings))
    is_extruded = shapely.is_missing(solids) & (roof_z > floor_z)
    geometries = SolidGeometries(
        shapely.transform(
            solids, lambda points: np.rint((points - (*origin, 0)) * MILLIMETERS_PER_METER), include_z=True
        ),
        np.where(is_extruded, quantize_footprints(footprints, origin), None),
        floor_z=floor_z,
        roof_z=roof_z,
    )
    if buildings and not geometries.building_count:
        raise InputError(f"{path.name} was not written: no building has a height above zero.")
    # The document is streamed, so each fragment is serialized and then stripped of its enclosing brackets.
    with atomic_write(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.write(serialize_json(header)[:-1] + ',"CityObjects":{')
        for index, block in enumerate(progress.track(_group_blocks(buildings, footprints))):
            if index:
                file.write(",")
            city_objects = _create_block_objects(block.tolist(), buildings, geometries)
            file.write(serialize_json(city_objects)[1:-1])
        file.write('},"vertices":[')
        for start in range(0, len(geometries.vertices), VERTEX_BATCH_SIZE):
            if start:
                file.write(",")
            file.write(serialize_json(geometries.vertices[start : start + VERTEX_BATCH_SIZE].tolist())[1:-1])
        file.write("]}")
    return geometries.building_count


def _round_to_millimeters(meters: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(meters) * MILLIMETERS_PER_METER)


def _get_lod(building: Building) -> str:
    if building.solid is None:
        return EXTRUSION_LOD
    lod = str(building.attributes.get("lod"))
    return lod if LOD_PATTERN.fullmatch(lod) else DEFAULT_SOLID_LOD


def _group_blocks(buildings: Sequence[Building], footprints: np.ndarray) -> list[np.ndarray]:
    """Return the building indices of each block, in input order. A block's parts are adjacent and share `block_id`.

    Adjacency is required because identifiers repeat in a layer that was merged from several runs.
    """
    block_ids = np.array([building.attributes.get("block_id") for building in buildings], dtype=object)
    parts = np.where([block_id is not None for block_id in block_ids], footprints, None)
    first, second = shapely.STRtree(parts).query(parts, "dwithin", MAX_PART_GAP_M)
    is_same_block = block_ids[first] == block_ids[second]
    return group_indices(label_connected_components(first[is_same_block], second[is_same_block], len(buildings)))


def _create_block_objects(
    indices: list[int], buildings: Sequence[Building], geometries: SolidGeometries
) -> dict[str, Any]:
    """Return the city objects of one block by id: a Building, with a BuildingPart per index if there are several."""
    block_object_id = f"block-{indices[0] + 1}"
    city_objects: dict[str, Any] = {}
    object_ids = [f"building-{index + 1}" for index in indices]
    for index, object_id in zip(indices, object_ids, strict=True):
        building = buildings[index]
        city_objects |= _create_building_objects(object_id, building, geometries.list_solids(index, _get_lod(building)))
    if len(indices) == 1:
        return city_objects
    for object_id in object_ids:
        city_objects[object_id] |= {"type": "BuildingPart", "parents": [block_object_id]}
    attributes = {"block_id": buildings[indices[0]].attributes["block_id"]}
    return {block_object_id: {"type": "Building", "attributes": attributes, "children": object_ids}} | city_objects


def _create_building_objects(object_id: str, building: Building, solids: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a Building by its id, and a BuildingPart per solid if there are several."""
    parent = {"type": "Building", "attributes": {**building.attributes, "measuredHeight": building.height}}
    if not solids:
        return {object_id: parent}
    if len(solids) == 1:
        return {object_id: parent | {"geometry": solids}}
    children = {
        f"{object_id}-{number}": {"type": "BuildingPart", "parents": [object_id], "geometry": [solid]}
        for number, solid in enumerate(solids, start=1)
    }
    return {object_id: parent | {"children": list(children)}} | children
