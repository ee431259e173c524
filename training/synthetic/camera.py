"""Renders an off-nadir image of a surface: relief displacement, facades, cast shadows, blur and noise."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

# Ground sample distance by look angle, from Table 8 of the SpaceNet MVOI paper (Weir et al., 2019).
LOOK_ANGLES_DEG = (8, 21, 31, 40, 46, 51, 54)
GROUND_SAMPLE_DISTANCES_M = (0.48, 0.54, 0.62, 0.8, 1.03, 1.36, 1.67)
BLUR_SIGMA_PER_GSD = 0.55
COLUMN_BLUR_FACTOR = 0.8
MAX_HAZE = 0.08
NOISE_STD = 0.012
# A steeper gradient is a wall, and gets no slope shading.
MAX_ROOF_SLOPE = 1.5
SHADOW_TOLERANCE_M = 0.5
# A pixel shows a wall if it lies this far below the displaced roof edge.
MIN_WALL_OFFSET_PX = 1.2
FACADE_STYLE_COUNT = 5
MIXED_STYLES_PROBABILITY = 0.6
STOREY_HEIGHT_RANGE_M = (2.8, 3.4)
BAY_WIDTH_RANGE_M = (2.5, 6)


@dataclass(frozen=True)
class ViewGeometry:
    """Angles in degrees. Buildings lean towards the top of the image; rotate the image for other directions."""

    look_angle: float
    sun_elevation: float
    sun_azimuth: float

    @property
    def sun_direction(self) -> tuple[float, float]:
        """The (row, column) unit vector towards the sun."""
        azimuth = math.radians(self.sun_azimuth)
        return -math.cos(azimuth), math.sin(azimuth)


def _compute_shadow_height(surface: np.ndarray, view: ViewGeometry, cell_size: float) -> np.ndarray:
    """The height below which each cell is in shadow. Each pass doubles the maximum shadow length."""
    drop_per_cell = math.tan(math.radians(view.sun_elevation)) * cell_size
    shadow_height = surface.copy()
    size = len(surface)
    distance = 1
    while distance * drop_per_cell < surface.max() and distance < size:
        offsets = [round(distance * component) for component in view.sun_direction]
        target = tuple(slice(max(-offset, 0), size - max(offset, 0)) for offset in offsets)
        source = tuple(slice(max(offset, 0), size + min(offset, 0)) for offset in offsets)
        shadow_height[target] = np.maximum(shadow_height[target], shadow_height[source] - distance * drop_per_cell)
        distance *= 2
    return shadow_height


def _find_visible_rows(surface: np.ndarray, displacement_px_per_m: float) -> np.ndarray:
    """For each pixel, the row of the cell nearest to the camera that is tall enough to cover it."""
    rows, columns = np.indices(surface.shape)
    visible_rows = np.zeros(surface.shape, int)
    displaced_rows = np.maximum(np.rint(rows - surface * displacement_px_per_m), 0).astype(int)
    np.maximum.at(visible_rows.ravel(), (displaced_rows * surface.shape[1] + columns).ravel(), rows.ravel())
    return np.maximum.accumulate(visible_rows, axis=0)


def _generate_facade_colors(
    labels: np.ndarray, x: np.ndarray, z: np.ndarray, pixel_height_m: float, rng: np.random.Generator
) -> np.ndarray:
    """The (3, count) colors of wall points that lie `x` metres along and `z` metres up their walls."""
    styles = labels % FACADE_STYLE_COUNT if rng.random() < MIXED_STYLES_PROBABILITY else np.zeros_like(labels)

    def sample_by_style(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, FACADE_STYLE_COUNT)[styles]

    brightness = sample_by_style(0.4, 1)
    tint = rng.normal(0, 0.06, FACADE_STYLE_COUNT)[styles] * np.array([[1], [0], [-1.4]])
    storey_height = sample_by_style(*STOREY_HEIGHT_RANGE_M)
    bay_width = sample_by_style(*BAY_WIDTH_RANGE_M)
    # A pixel averages over the storeys that it spans.
    attenuation = np.sinc(np.minimum(pixel_height_m / storey_height, 1))
    storey_pattern = 0.5 + 0.6 * attenuation * np.sin(2 * np.pi * z / storey_height)
    is_window_column = x / bay_width % 1 < sample_by_style(0.45, 1.05)
    is_recess = np.sin(x * 4.1 / bay_width + labels) * np.sin(x * 1.3 / bay_width) > 0.45
    window_darkening = np.where(is_window_column, sample_by_style(0.4, 0.9) * storey_pattern, 0)
    recess_darkening = np.where(is_recess, sample_by_style(0, 0.5), 0)
    return brightness * (1 + tint) * (1 - window_darkening) * (1 - recess_darkening)


def _compute_surface_sunlight(
    surface: np.ndarray, shadow_height: np.ndarray, view: ViewGeometry, cell_size: float
) -> np.ndarray:
    """The direct light on each cell: 0 in shadow, and 1 on sunlit level ground."""
    sun_row, sun_column = view.sun_direction
    row_slope, column_slope = np.gradient(surface, cell_size)
    sunward_slope = row_slope * sun_row + column_slope * sun_column
    sunward_slope[np.hypot(row_slope, column_slope) > MAX_ROOF_SLOPE] = 0
    shading = np.clip(1 - 0.55 * sunward_slope / math.tan(math.radians(view.sun_elevation)), 0.2, 1.35)
    return np.where(shadow_height < surface + SHADOW_TOLERANCE_M, shading, 0)


def _compute_wall_sunlight(
    surface: np.ndarray,
    shadow_height: np.ndarray,
    view: ViewGeometry,
    rows: np.ndarray,
    columns: np.ndarray,
    z: np.ndarray,
) -> np.ndarray:
    """The direct light on the walls of the given cells, `z` metres above the ground."""
    sun_row, sun_column = view.sun_direction
    gradients = np.gradient(ndimage.gaussian_filter(surface, 2))
    normal_row, normal_column = (-gradient[rows, columns] for gradient in gradients)
    cosine = (normal_row * sun_row + normal_column * sun_column) / (np.hypot(normal_row, normal_column) + 1e-6)
    shading = np.clip(cosine * 1.7 * math.cos(math.radians(view.sun_elevation)), 0, 1.1)
    # The shadow is sampled in front of the wall, outside the building's own footprint.
    front_rows = np.minimum(rows + 2, len(surface) - 1)
    return np.where(z > shadow_height[front_rows, columns] - SHADOW_TOLERANCE_M, shading, 0)


def render_image(
    colors: np.ndarray,
    surface: np.ndarray,
    labels: np.ndarray,
    view: ViewGeometry,
    cell_size: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a (3, size, size) image in 0..1.

    `colors` is the sunlit nadir view, of that shape and range. `surface` is in metres above the ground, and cells whose
    `labels` are above 0 have walls.
    """
    shadow_height = _compute_shadow_height(surface, view, cell_size)
    sunlight = _compute_surface_sunlight(surface, shadow_height, view, cell_size)
    ambient_brightness = rng.uniform(0.15, 0.5)
    ambient_tint = rng.uniform(0, 0.25) * np.array([-1, 0, 1])
    ambient = (ambient_brightness * (1 + ambient_tint)).astype(np.float32)[:, None]

    displacement_px_per_m = math.tan(math.radians(view.look_angle)) / cell_size
    visible_rows = _find_visible_rows(surface, displacement_px_per_m)
    rows, columns = np.indices(surface.shape)
    light = ambient[..., None] + (1 - ambient[..., None]) * sunlight[visible_rows, columns].astype(np.float32)
    image = colors[:, visible_rows, columns] * light

    offset_below_roof_px = surface[visible_rows, columns] * displacement_px_per_m - (visible_rows - rows)
    is_wall = (labels[visible_rows, columns] > 0) & (offset_below_roof_px > MIN_WALL_OFFSET_PX)
    if is_wall.any():
        wall_rows = visible_rows[is_wall]
        wall_columns = columns[is_wall]
        z = (wall_rows - rows[is_wall]) / displacement_px_per_m
        wall_sunlight = _compute_wall_sunlight(surface, shadow_height, view, wall_rows, wall_columns, z)
        facade_colors = _generate_facade_colors(
            labels[wall_rows, wall_columns], wall_columns * cell_size, z, 1 / displacement_px_per_m, rng
        )
        image[:, is_wall] = facade_colors * (ambient + (1 - ambient) * wall_sunlight)

    sigma = BLUR_SIGMA_PER_GSD * np.interp(view.look_angle, LOOK_ANGLES_DEG, GROUND_SAMPLE_DISTANCES_M) / cell_size
    image = ndimage.gaussian_filter(image, (0, sigma, COLUMN_BLUR_FACTOR * sigma)) + rng.uniform(0, MAX_HAZE)
    return np.clip(image + NOISE_STD * rng.standard_normal(surface.shape, np.float32), 0, 1)
