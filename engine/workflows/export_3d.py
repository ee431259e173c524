"""Assembles buildings, a DTM and an image into a 3D scene, and writes it in the format of the path's suffix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from ..core.building import Building, get_geometries, get_heights, get_solids
from ..core.crs import (
    compute_ground_jacobians,
    find_epsg_code,
    get_horizontal_crs,
    reproject_geometries,
)
from ..core.grid import Bounds
from ..core.polygons import repair_polygons
from ..dsm.elevation_raster import ElevationRaster
from ..formats.city_scene import CityScene, TerrainMesh
from ..formats.cityjson import MILLIMETERS_PER_METER, get_ground_elevations, quantize_footprints, select_metric_crs
from ..formats.gltf import write_glb
from ..formats.meshes import COORDINATE_DECIMALS, BuildingMeshes, extrude_footprints, merge_vertices, triangulate_shells
from ..formats.obj import write_obj
from ..reports.viewer import write_viewer
from ..runtime.errors import InputError, ParameterError
from ..runtime.progress import NULL_PROGRESS, Progress
from .scene_terrain import ImageSource, LocalFrame, interpolate_bases, open_image, render_texture, sample_dtm

WRITERS = {".glb": write_glb, ".obj": write_obj, ".html": write_viewer}
# Buildings per batch, which limits the memory of the per-corner arrays.
MESH_BATCH_SIZE = 10_000
# The terrain extends beyond the buildings by the larger of these.
MIN_MARGIN_M = 25
MARGIN_FRACTION = 0.05
# A larger median offset between the bases and the DTM means another vertical datum, or bases at zero.
MAX_DATUM_OFFSET_M = 2


@dataclass(frozen=True, kw_only=True)
class SceneOptions:
    title: str
    dtm: ElevationRaster | None = None
    image: ImageSource | None = None
    # Meters per unit of x and y, for buildings with no CRS.
    unit: float | None = None


def check_output_format(path: Path, *, has_image: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise ParameterError(f"OUTPUT={path.name} must end in one of {', '.join(WRITERS)}.")
    if has_image and suffix == ".obj":
        raise ParameterError(f"OUTPUT={path.name} cannot embed IMAGE: use .glb or .html.")


def export_scene(
    buildings: Sequence[Building],
    crs: str | None,
    path: Path,
    options: SceneOptions,
    progress: Progress = NULL_PROGRESS,
) -> CityScene:
    """Write each building's solid, or else its extruded footprint, and return the scene.

    Raises `InputError` if no building has either, or if the DTM or the image has no data under the buildings.
    """
    check_output_format(path, has_image=options.image is not None)
    suffix = path.suffix.lower()
    scene = build_scene(buildings, crs, options, progress.subrange(0, 0.6), requires_terrain=suffix == ".html")
    WRITERS[suffix](scene, path, progress.subrange(0.6, 1))
    return scene


def build_scene(
    buildings: Sequence[Building], crs: str | None, options: SceneOptions, progress: Progress, *, requires_terrain: bool
) -> CityScene:
    footprints = repair_polygons(shapely.force_2d(get_geometries(buildings)))
    if shapely.is_empty(footprints).all():
        raise InputError("INPUT has no polygons.")
    frame = _select_frame(footprints, crs, options.unit)
    meshes, building_indices = _create_meshes(buildings, footprints, crs, frame, progress.subrange(0, 0.7))
    if not len(building_indices):
        raise InputError("No building of INPUT is a solid or has a height above zero: set HEIGHT_FIELD.")
    if omitted_count := len(buildings) - len(building_indices):
        progress.warn(f"{omitted_count:,} of {len(buildings):,} buildings are omitted: they have no area or no height.")
    buildings = [buildings[index] for index in building_indices]
    minimums, maximums = meshes.compute_bounds()
    heights = get_heights(buildings)
    heights = np.where(heights > 0, heights, maximums[:, 2] - minimums[:, 2])

    terrain = None
    if options.dtm or options.image or requires_terrain:
        meshes, terrain = _add_terrain(meshes, buildings, crs, frame, options, progress.subrange(0.7, 1))
    origin_z = float(math.floor(meshes.vertices[:, 2].min()))
    origin_x, origin_y = frame.origin.tolist()
    return CityScene(
        title=options.title,
        crs=_describe_crs(frame),
        origin=(origin_x, origin_y, origin_z),
        north_angle_degrees=_compute_north_angle(frame),
        meshes=replace(meshes, vertices=meshes.vertices - (0, 0, origin_z)),
        names=[f"building-{index + 1}" for index in building_indices],
        heights=heights,
        attributes=[_get_attributes(building) for building in buildings],
        terrain=terrain and replace(terrain, elevations=terrain.elevations - origin_z),
    )


def _get_attributes(building: Building) -> dict[str, object]:
    has_height_field = building.height is None or any(name.lower() == "height" for name in building.attributes)
    return building.attributes if has_height_field else {**building.attributes, "height": building.height}


def _select_frame(footprints: np.ndarray, crs: str | None, unit: float | None) -> LocalFrame:
    """Return a frame whose origin is the center of `footprints`, in whole meters."""
    metric_crs = crs and select_metric_crs(footprints, crs)
    corners = shapely.points(shapely.bounds(footprints[~shapely.is_empty(footprints)]).reshape(-1, 2))
    if crs and metric_crs:
        corners = reproject_geometries(corners, crs, metric_crs)
        # Only an engineering CRS keeps a unit other than the meter.
        unit = get_horizontal_crs(metric_crs).GetLinearUnits()
    center = shapely.total_bounds(corners).reshape(2, 2).mean(axis=0)
    return LocalFrame(metric_crs, np.rint(center * (unit or 1)), unit or 1)


def _describe_crs(frame: LocalFrame) -> str | None:
    if not frame.crs or frame.meters_per_unit != 1:
        return None
    code = find_epsg_code(frame.crs)
    return f"EPSG:{code}" if code else get_horizontal_crs(frame.crs).ExportToWkt()


def _compute_north_angle(frame: LocalFrame) -> float:
    if not frame.crs:
        return 0.0
    (jacobian,) = compute_ground_jacobians(frame.crs, frame.origin[None])
    return math.degrees(math.atan2(*np.linalg.solve(jacobian, (0, 1))))


def _create_meshes(
    buildings: Sequence[Building], footprints: np.ndarray, crs: str | None, frame: LocalFrame, progress: Progress
) -> tuple[BuildingMeshes, np.ndarray]:
    """Return the meshes in local x and y and absolute z, and the index of each mesh's building."""
    solids = get_solids(buildings)
    heights = get_heights(buildings)
    is_prism = shapely.is_missing(solids) & (heights * MILLIMETERS_PER_METER >= 1)
    to_local = partial(frame.to_local, crs=crs)
    if is_prism.any():
        footprints = shapely.transform(footprints, to_local)
        floor_z = get_ground_elevations(buildings, footprints)

    def create_batch(start: int) -> tuple[BuildingMeshes, np.ndarray]:
        batch = slice(start, start + MESH_BATCH_SIZE)
        soups = [triangulate_shells(solids[batch], to_local, progress)]
        if is_prism[batch].any():
            quantized = quantize_footprints(
                np.where(is_prism[batch], footprints[batch], shapely.Polygon()), np.zeros(2)
            )
            outlines = shapely.transform(quantized, lambda points: points / MILLIMETERS_PER_METER)
            soups.append(extrude_footprints(outlines, floor_z[batch], floor_z[batch] + heights[batch], progress))
        meshes, indices = merge_vertices(soups)
        return meshes, start + indices

    starts = range(0, len(buildings), MESH_BATCH_SIZE)
    mesh_batches, index_batches = zip(*map(create_batch, progress.track(starts)), strict=True)
    return BuildingMeshes.concatenate(mesh_batches), np.concatenate(index_batches)


def _add_terrain(
    meshes: BuildingMeshes,
    buildings: Sequence[Building],
    crs: str | None,
    frame: LocalFrame,
    options: SceneOptions,
    progress: Progress,
) -> tuple[BuildingMeshes, TerrainMesh]:
    """Return the meshes, moved onto the DTM where necessary, and the terrain. A raster with no CRS is in `crs`."""
    minimums, maximums = meshes.compute_bounds()
    centers = (minimums + maximums)[:, :2] / 2
    lower = minimums[:, :2].min(axis=0)
    upper = maximums[:, :2].max(axis=0)
    margin = max(MIN_MARGIN_M, MARGIN_FRACTION * (upper - lower).max())
    outer_box = shapely.box(*(lower - margin), *(upper + margin))
    grids = {}
    image = None
    if options.image:
        image = open_image(replace(options.image, crs=options.image.crs or crs), frame, outer_box.bounds)
        grids[f"IMAGE={image.name}"] = image_grid = replace(image.grid, crs=image.grid.crs or crs)
    if dtm := options.dtm:
        dtm.crs = dtm.crs or crs
        grids[f"DTM={dtm.name}"] = dtm.grid
    extents = {label: frame.get_extent(grid, outer_box.bounds) for label, grid in grids.items()}
    # The margin is limited to the rasters, so that the scene has no blank border.
    covered = shapely.intersection_all([outer_box, *extents.values()])
    bounds: Bounds = tuple(shapely.total_bounds([covered, shapely.box(*lower, *upper)]).tolist())

    if dtm:
        terrain = sample_dtm(dtm, frame, bounds)
        meshes = _move_onto_terrain(meshes, buildings, terrain, progress)
    else:
        base_z = minimums[meshes.building_of_vertex, 2]
        terrain = interpolate_bases(meshes.vertices[meshes.vertices[:, 2] == base_z], bounds)
    if image:
        terrain = replace(terrain, texture_jpeg=render_texture(image, image_grid, frame, bounds, progress))
    for label, extent in extents.items():
        if outside_count := np.count_nonzero(~shapely.contains_xy(extent, centers)):
            progress.warn(f"{outside_count:,} of {len(centers):,} buildings lie outside {label}.")
    return meshes, terrain


def _move_onto_terrain(
    meshes: BuildingMeshes, buildings: Sequence[Building], terrain: TerrainMesh, progress: Progress
) -> BuildingMeshes:
    """Move each base to the mean elevation of `terrain` at the building's vertices, unless it has its own elevation."""
    building_of_vertex = meshes.building_of_vertex
    terrain_z = np.bincount(building_of_vertex, terrain.interpolate_elevations(meshes.vertices))
    offsets = terrain_z / np.diff(meshes.vertex_offsets) - meshes.compute_bounds()[0][:, 2]
    has_elevation = np.array(
        [building.solid is not None or building.attributes.get("ground_z") not in (None, "") for building in buildings]
    )
    median_offset = np.median(offsets[has_elevation]) if has_elevation.any() else 0
    if abs(median_offset) > MAX_DATUM_OFFSET_M:
        progress.warn(
            f"DTM minus the buildings' base elevation has a median of {median_offset:+.1f} m, so each building is "
            "moved onto DTM. Check their vertical datums and UNIT."
        )
    else:
        offsets[has_elevation] = 0
    vertices = meshes.vertices.copy()
    vertices[:, 2] += offsets.round(COORDINATE_DECIMALS)[building_of_vertex]
    return replace(meshes, vertices=vertices)
