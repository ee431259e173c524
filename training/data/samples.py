"""Training samples: a stretched image with its rasterized labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from ...engine.core.building import Building, get_geometries, get_heights, replace_geometries
from ...engine.core.grid import Window
from ...engine.core.rasterization import rasterize_polygons
from ...engine.formats.labelme import read_shapes
from ...engine.imagery.pixel_transform import PixelTransform
from ...engine.imagery.raster import RasterFile
from ...engine.imagery.scene import ImageScene
from ...engine.runtime.file_io import read_json

CELL_SIZE_M = 0.5


@dataclass
class TrainingSample:
    """An image and its labels on one grid of `cell_size` metres."""

    # (3, rows, columns), uint8.
    image: np.ndarray
    # (rows, columns), bool: where the labels are complete.
    label_mask: np.ndarray
    # (rows, columns), integer: 0 for the background, and from 1 for the buildings.
    labels: np.ndarray
    # Metres, float32, indexed by label. NaN if unknown.
    heights: np.ndarray
    cell_size: float = CELL_SIZE_M
    # The standard deviation of each predicted log height; zero for a measured height.
    log_height_std: np.ndarray | float = 0.0

    def crop(self, window: Window) -> "TrainingSample":
        rows, columns = window.to_slices(Window(0, 0, *self.label_mask.shape))
        return replace(
            self,
            image=self.image[:, rows, columns],
            label_mask=self.label_mask[rows, columns],
            labels=self.labels[rows, columns],
        )

    @property
    def building_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.labels[self.label_mask])[1:]))

    @classmethod
    def from_buildings(
        cls, image: np.ndarray, label_mask: np.ndarray, buildings: Sequence[Building], cell_size: float = CELL_SIZE_M
    ) -> "TrainingSample":
        """`image` is stretched to 0..1, and `buildings` are in its cell coordinates."""
        # Where footprints overlap, the taller one is rasterized last.
        buildings = sorted(buildings, key=lambda building: building.height or 0)
        labels = rasterize_polygons(get_geometries(buildings), Window(0, 0, *label_mask.shape))
        return cls(
            np.rint(image * 255).astype(np.uint8),
            label_mask,
            labels.astype(np.min_scalar_type(len(buildings))),
            np.concatenate([[np.nan], get_heights(buildings)]).astype(np.float32),
            cell_size,
        )


def read_labelme_sample(
    image_path: Path, pixel_size: float | None = None, labels_path: Path | None = None
) -> TrainingSample:
    """Read an image and its LabelMe file, which by default has the same stem. `pixel_size` is in metres."""
    labels_path = labels_path or image_path.with_suffix(".json")
    document = read_json(labels_path)
    buildings = read_shapes(document, labels_path.name)
    pixel_transform = PixelTransform(RasterFile(image_path))
    buildings = replace_geometries(buildings, pixel_transform.to_raster_cells(get_geometries(buildings)))
    return create_sample(pixel_transform.raster, buildings, pixel_size or document.get("pixel_size"))


def create_sample(raster: RasterFile, buildings: Sequence[Building], pixel_size: float | None) -> TrainingSample:
    """`buildings` are in the raster's pixel coordinates. Raises `CorruptInputError` if a block is unreadable."""
    scene = ImageScene(raster, CELL_SIZE_M, pixel_size)
    pixels, valid_mask = scene.read(scene.grid.window)
    stretch = scene.fit_stretch(scene.grid.window)
    image = stretch.apply(pixels, valid_mask) if stretch else np.zeros(pixels.shape, np.float32)
    scale = (scene.grid.column_count / raster.grid.column_count, scene.grid.row_count / raster.grid.row_count)
    buildings = [
        replace(building, geometry=shapely.transform(building.geometry, lambda xy: xy * scale))
        for building in buildings
    ]
    return TrainingSample.from_buildings(image, valid_mask, buildings, scene.cell_size)


def save_sample(sample: TrainingSample, path: Path) -> None:
    np.savez(path, **asdict(sample))


def load_sample(path: Path) -> TrainingSample:
    with np.load(path) as arrays:
        return TrainingSample(**{name: value if value.ndim else float(value) for name, value in arrays.items()})
