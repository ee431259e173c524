"""Renders off-nadir samples with exact heights: extruded buildings on real ground, textured with real roofs."""

import gzip
import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from shapely import affinity

from ...engine.core.grid import Window
from ...engine.core.polygons import get_largest_part
from ...engine.core.rasterization import polygonize_labels
from ...engine.imagery.stretch import ContrastStretch, extract_patches
from ..synthetic.camera import ViewGeometry, render_image
from ..synthetic.surfaces import compute_roof_heights, generate_canopy, get_oriented_box, rasterize_roofs
from ..synthetic.textures import apply_roof_textures, apply_tree_texture, create_hall_roof, draw_paved_areas, draw_pools
from ..synthetic.town import DISTRICTS, BuildingSpec, generate_town, sample_log_uniform
from .samples import CELL_SIZE_M, TrainingSample

SCENE_SIZE_PX = 512
SCENE_SIZE_M = SCENE_SIZE_PX * CELL_SIZE_M
CITY_BLOCK_RADIUS_M = 0.7 * SCENE_SIZE_M
DISTRICT_PROBABILITIES = {
    "slabs": 0.28,
    "towers": 0.24,
    "centre": 0.14,
    "downtown": 0.2,
    "industry": 0.08,
    "suburb": 0.06,
}
STEEP_VIEW_PROBABILITY = 0.25
EXTRUSION_PROBABILITY = 0.35
CITY_BLOCK_PROBABILITY = 0.15
HALL_PROBABILITY = 0.12
POOL_PROBABILITY = 0.5
MIN_BLOCK_BUILDING_AREA_M2 = 10
LOW_RISE_HEIGHT_RANGE_M = (3, 14)
MAX_PODIUM_OFFSET_M = 14
MAX_HOUSE_AREA_M2 = 300
MIN_RANDOM_HEIGHT_M = 3
CANOPY_HEIGHT_SCALE = 0.6

MAX_CROP_ATTEMPTS = 1000
# After this many attempts, any fully labelled crop is accepted.
MAX_FILTERED_CROP_ATTEMPTS = 60
CROP_TEST_STRIDE_PX = 8
MIN_EXTRUDED_BUILT_FRACTION = 0.1
MAX_GROUND_BUILT_FRACTION = 0.04

MIN_TEXTURE_COUNT = 50
MAX_TEXTURE_COUNT = 3000
MAX_TEXTURES_PER_SCENE = 40
TEXTURE_CANDIDATE_COUNT = 6
MIN_TEXTURE_AREA_PX = 400
REPEATED_TEXTURE_AREA_PX = 2000
MIN_TEXTURE_RECTANGULARITY = 0.8
# The central fraction of a roof's length and width that is copied.
TEXTURE_EXTENT = 0.92
MAX_TEXTURE_ROUGHNESS = 0.05
GREEN_BAND = 1

SampleSource = Callable[[], TrainingSample]


class _Scene(NamedTuple):
    # (3, rows, columns), the nadir view in 0..1.
    colors: np.ndarray
    # (rows, columns), metres above the ground.
    surface: np.ndarray
    sample: TrainingSample


def read_city_blocks(path: Path) -> list[list[BuildingSpec]]:
    """Read footprints and heights from gzipped GeoJSON in metres, grouped by its `block` field."""
    blocks = defaultdict(list)
    for feature in json.loads(gzip.decompress(path.read_bytes()))["features"]:
        footprint = get_largest_part(shapely.geometry.shape(feature["geometry"]))
        if footprint.area > MIN_BLOCK_BUILDING_AREA_M2:
            blocks[feature["properties"]["block"]].append(BuildingSpec(footprint, feature["properties"]["height"]))
    return list(blocks.values())


def _reflect_indices(indices: np.ndarray, length: int) -> np.ndarray:
    indices = indices % (2 * length)
    return np.minimum(indices, 2 * length - 1 - indices)


def sample_view(rng: np.random.Generator) -> ViewGeometry:
    # Steep look angles are the hardest, and no real data set has them.
    look_angle = rng.uniform(36, 54) if rng.random() < STEEP_VIEW_PROBABILITY else rng.triangular(0, 20, 42)
    sun_elevation = float(np.clip(rng.normal(51, 9), 27, 72))
    return ViewGeometry(look_angle, sun_elevation, sun_azimuth=rng.uniform(0, 360))


def _add_low_rise_buildings(buildings: list[BuildingSpec], rng: np.random.Generator) -> list[BuildingSpec]:
    """Mix shops and podiums among the towers, or the network would predict one height for a whole district."""
    low_rise_probability, podium_probability = rng.uniform(0, 0.45, 2)
    _, max_low_rise_height = LOW_RISE_HEIGHT_RANGE_M
    result = []
    for building in buildings:
        low_height = sample_log_uniform(LOW_RISE_HEIGHT_RANGE_M, rng)
        if building.eave_height > max_low_rise_height and rng.random() < low_rise_probability:
            building = replace(building, eave_height=low_height)
        elif building.eave_height > 2 * max_low_rise_height and rng.random() < podium_probability:
            offset = rng.uniform(-MAX_PODIUM_OFFSET_M, MAX_PODIUM_OFFSET_M, 2)
            podium = affinity.translate(shapely.oriented_envelope(building.footprint), *offset)
            # The podium comes first, so that the tower is rasterized over it.
            result.append(BuildingSpec(podium, low_height))
        result.append(building)
    return result


class SceneRenderer:
    def __init__(
        self,
        ground_source: SampleSource,
        roof_source: SampleSource,
        city_blocks: list[list[BuildingSpec]],
        rng: np.random.Generator,
    ) -> None:
        """Both sources return random samples. Those of `roof_source` must have labels that lie on the roofs."""
        self.ground_source = ground_source
        self.roof_source = roof_source
        self.city_blocks = city_blocks
        self.rng = rng
        self.textures: list[np.ndarray] = []

    def render(self, view: ViewGeometry | None = None) -> TrainingSample:
        """Render one sample of `SCENE_SIZE_PX` squared, by default from a random view."""
        view = view or sample_view(self.rng)
        if len(self.textures) < MIN_TEXTURE_COUNT or self.rng.random() < EXTRUSION_PROBABILITY:
            colors, surface, sample = self._extrude_real_scene()
        else:
            colors, surface, sample = self._generate_scene()
        image = render_image(colors, surface, sample.labels, view, CELL_SIZE_M, self.rng)
        valid_mask = np.ones_like(sample.label_mask)
        image = ContrastStretch.fit(extract_patches(image, valid_mask)).apply(image, valid_mask)
        sample.image = np.rint(image * 255).astype(np.uint8)
        return sample

    def _sample_crop(self, source: SampleSource, accepts_built_fraction: Callable[[float], bool]) -> TrainingSample:
        """A fully labelled square crop, preferably one whose fraction of building cells is accepted."""
        for attempt in range(MAX_CROP_ATTEMPTS):
            sample = source()
            rows, columns = (
                _reflect_indices(np.arange(SCENE_SIZE_PX) + self.rng.integers(max(length - SCENE_SIZE_PX, 1)), length)
                for length in sample.label_mask.shape
            )
            test_cells = np.ix_(rows[::CROP_TEST_STRIDE_PX], columns[::CROP_TEST_STRIDE_PX])
            if not sample.label_mask[test_cells].all():
                continue
            if attempt > MAX_FILTERED_CROP_ATTEMPTS or accepts_built_fraction(np.mean(sample.labels[test_cells] > 0)):
                break
        image, label_mask, labels = (
            array.take(rows, axis=-2).take(columns, axis=-1)
            for array in (sample.image, sample.label_mask, sample.labels)
        )
        return TrainingSample(image, label_mask, labels, sample.heights)

    def _extrude_real_scene(self) -> _Scene:
        """Extrude the buildings of a real crop. Those without a height get a random one."""
        sample = self._sample_crop(self.roof_source, lambda fraction: fraction > MIN_EXTRUDED_BUILT_FRACTION)
        colors = sample.image / np.float32(255)
        if len(self.textures) < MAX_TEXTURE_COUNT:
            self._collect_roof_textures(colors, sample.labels)
        if self.rng.random() < POOL_PROBABILITY:
            draw_pools(colors, sample.labels > 0, self.rng)
        areas_m2 = np.bincount(sample.labels.ravel(), minlength=len(sample.heights)) * CELL_SIZE_M**2
        is_house = areas_m2 < MAX_HOUSE_AREA_M2
        median_height_m = np.where(is_house, 6, 13)
        log_height_std = np.where(is_house, 0.25, 0.7)
        random_heights = (median_height_m * np.exp(self.rng.normal(0, log_height_std))).clip(MIN_RANDOM_HEIGHT_M)
        sample.heights = np.where(sample.heights > 0, sample.heights, random_heights).astype(np.float32)
        sample.heights[0] = np.nan
        return _Scene(colors, np.nan_to_num(sample.heights[sample.labels]), sample)

    def _collect_roof_textures(self, colors: np.ndarray, labels: np.ndarray) -> None:
        """Add the rectangular roofs, resampled along their axes, to `textures`."""
        footprints, _ = polygonize_labels(labels, Window(0, 0, SCENE_SIZE_PX, SCENE_SIZE_PX))
        for footprint in footprints[-MAX_TEXTURES_PER_SCENE:]:
            center, long_axis, short_axis = get_oriented_box(footprint)
            min_area = MIN_TEXTURE_RECTANGULARITY * 4 * np.hypot(*long_axis) * np.hypot(*short_axis)
            if footprint.area <= max(MIN_TEXTURE_AREA_PX, min_area):
                continue
            along, across = (
                np.linspace(-TEXTURE_EXTENT, TEXTURE_EXTENT, int(2 * np.hypot(*axis)))
                for axis in (long_axis, short_axis)
            )
            coordinates = center + along[None, :, None] * long_axis + across[:, None, None] * short_axis
            columns, rows = np.clip(coordinates, 0, SCENE_SIZE_PX - 1).astype(int).transpose(2, 0, 1)
            texture = colors[:, rows, columns]
            # A green or rough texture is a tree over the roof, or a stale label.
            is_green = texture.mean(axis=(1, 2)).argmax() == GREEN_BAND
            if not is_green and np.abs(np.diff(texture)).mean() < MAX_TEXTURE_ROUGHNESS:
                self.textures.append(texture)

    def _sample_texture(self, cell_count: int) -> np.ndarray:
        """The candidate texture nearest in size to `cell_count`, with color jitter."""
        indices = self.rng.integers(len(self.textures), size=TEXTURE_CANDIDATE_COUNT)
        candidates = [self.textures[index] for index in indices]
        texture = min(candidates, key=lambda candidate: abs(math.log(candidate[0].size / cell_count)))
        return texture * self.rng.uniform(0.8, 1.15) * (1 + self.rng.normal(0, 0.03, (3, 1, 1)))

    def _sample_city_block(self) -> list[BuildingSpec]:
        """A real block, randomly rotated, with one of its buildings at the center of the scene."""
        block = self.city_blocks[self.rng.integers(len(self.city_blocks))]
        center = block[self.rng.integers(len(block))].footprint.centroid
        angle = self.rng.uniform(0, 360)
        offset = (SCENE_SIZE_M / 2 - center.x, SCENE_SIZE_M / 2 - center.y)
        return [
            replace(building, footprint=affinity.translate(affinity.rotate(building.footprint, angle, center), *offset))
            for building in block
            if building.footprint.distance(center) < CITY_BLOCK_RADIUS_M
        ]

    def _generate_buildings(self) -> list[BuildingSpec]:
        rng = self.rng
        if self.city_blocks and rng.random() < CITY_BLOCK_PROBABILITY:
            return self._sample_city_block()
        district = DISTRICTS[rng.choice(list(DISTRICT_PROBABILITIES), p=list(DISTRICT_PROBABILITIES.values()))]
        buildings = generate_town(SCENE_SIZE_M, district, rng, built_fraction=rng.uniform(0.6, 1))
        return _add_low_rise_buildings(buildings, rng)

    def _generate_scene(self) -> _Scene:
        """Generate buildings and trees on a real crop of open ground."""
        rng = self.rng
        ground = self._sample_crop(self.ground_source, lambda fraction: fraction < MAX_GROUND_BUILT_FRACTION)
        has_halls = rng.random() < HALL_PROBABILITY
        buildings = (
            generate_town(SCENE_SIZE_M, DISTRICTS["logistics"], rng) if has_halls else self._generate_buildings()
        )
        roofs = rasterize_roofs(buildings, SCENE_SIZE_PX, CELL_SIZE_M, rng)
        is_building = roofs.labels > 0
        colors = ground.image / np.float32(255) * np.float32(rng.uniform(0.6, 0.95))
        repeated_texture = self._sample_texture(REPEATED_TEXTURE_AREA_PX)
        repeat_probability = rng.choice([0, 0.9])

        def create_texture(cell_count: int) -> np.ndarray:
            if has_halls:
                return create_hall_roof(cell_count, rng)
            return repeated_texture if rng.random() < repeat_probability else self._sample_texture(cell_count)

        if has_halls:
            draw_paved_areas(colors, is_building, rng)
        apply_roof_textures(colors, roofs, create_texture)
        tree_cover = rng.choice([0, 0.05, 0.2])
        canopy_height = generate_canopy(is_building, tree_cover, CELL_SIZE_M, rng) * CANOPY_HEIGHT_SCALE
        apply_tree_texture(colors, canopy_height > roofs.height, rng)
        heights = compute_roof_heights(roofs, len(buildings))
        # The real buildings in the ground crop get one further label, with an unknown height.
        labels = np.where(~is_building & (ground.labels > 0), len(heights), roofs.labels)
        sample = TrainingSample(ground.image, ground.label_mask, labels, np.array([*heights, np.nan], np.float32))
        return _Scene(colors, np.maximum(roofs.height, canopy_height), sample)
