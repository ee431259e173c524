"""Writes one synthetic town as an image, a point cloud and its ground truth."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ...engine.core.building import Building
from ...engine.formats.geojson import write_geojson
from .camera import ViewGeometry, render_image
from .landscape import LANDSCAPE_CELL_SIZE_M, Landscape, add_clutter, build_landscape, generate_terrain
from .lidar_scan import simulate_scan
from .surfaces import compute_roof_heights
from .textures import apply_roof_textures, apply_tree_texture, generate_ground_texture, generate_roof_texture
from .town import BuildingSpec, DistrictSpec, generate_town
from .writers import CRS, create_grid, write_image, write_point_cloud

SCENE_SIZE_M = 256
PIXEL_SIZE_M = 0.5
TERRAIN_STEEPNESS = 0.03
TREE_COVER = 0.12
PULSE_DENSITY_PER_M2 = 5
MIXED_DISTRICT = DistrictSpec(
    length=(12, 42), depth=(10, 20), gap=(7, 16), street=(18, 30), eave_height=(3.5, 22), pitched_fraction=0.6
)
MORNING_VIEW = ViewGeometry(look_angle=14, sun_elevation=52, sun_azimuth=140)


class SampleFiles(NamedTuple):
    image: Path
    point_cloud: Path
    ground_truth: Path


def get_ground_truth(buildings: list[BuildingSpec], landscape: Landscape) -> list[Building]:
    """The footprints in `CRS`, with their heights in metres."""
    heights = compute_roof_heights(landscape.roofs, len(buildings))[1:].round(2).tolist()
    return [
        Building(create_grid(0).to_map(building.footprint), height)
        for building, height in zip(buildings, heights, strict=True)
    ]


def render_landscape(landscape: Landscape, view: ViewGeometry, rng: np.random.Generator) -> np.ndarray:
    """A (3, size, size) image in 0..1, with pixels of `PIXEL_SIZE_M`: every second landscape cell."""
    colors = generate_ground_texture(landscape.roofs.labels, rng)
    apply_roof_textures(colors, landscape.roofs, lambda _: generate_roof_texture(rng))
    apply_tree_texture(colors, landscape.canopy_height > landscape.roofs.height, rng)
    surface = np.maximum(landscape.roofs.height, landscape.canopy_height)
    return render_image(
        colors[:, ::2, ::2], surface[::2, ::2], landscape.roofs.labels[::2, ::2], view, PIXEL_SIZE_M, rng
    )


def write_sample(directory: Path, seed: int = 1) -> SampleFiles:
    """Write the three files to `directory`. The same `seed` gives the same town."""
    rng = np.random.default_rng(seed)
    interior = shapely.box(4, 8, SCENE_SIZE_M - 4, SCENE_SIZE_M - 4)
    buildings = [
        building
        for building in generate_town(SCENE_SIZE_M, MIXED_DISTRICT, rng)
        if interior.contains(building.footprint)
    ]
    terrain = generate_terrain(round(SCENE_SIZE_M / LANDSCAPE_CELL_SIZE_M), TERRAIN_STEEPNESS, rng)
    landscape = build_landscape(buildings, terrain, TREE_COVER, rng)
    sample = SampleFiles(*(directory / f"synthetic-{name}" for name in ("image.tif", "lidar.laz", "truth.geojson")))
    write_geojson(get_ground_truth(buildings, landscape), CRS, CRS, sample.ground_truth)
    write_image(render_landscape(landscape, MORNING_VIEW, rng), PIXEL_SIZE_M, sample.image)
    add_clutter(landscape, rng)
    write_point_cloud(simulate_scan(landscape, PULSE_DENSITY_PER_M2, rng), sample.point_cloud)
    return sample
