"""Masking of declared and undeclared no-data pixels."""

import numpy as np
import pytest
from osgeo import gdal

from massing.engine.imagery.raster import RasterFile
from massing.engine.imagery.scene import ImageScene
from massing.training.synthetic.writers import NORTH, WEST, create_grid
from support.images import ALPHA, BLUE, GREEN, RED, assert_same_buildings
from support.scenes import extract_from_image


@pytest.mark.parametrize("case", ["no data", "NaN", "alpha", "mask", "black", "water", "cloud"])
def test_uniform_padding_does_not_change_buildings(case, pixels, write_geotiff, baseline_buildings):
    padding = [(0, 0), (0, 512), (0, 512)]
    fill_value = {"no data": 65535, "NaN": np.nan, "alpha": 255, "mask": 255, "black": 0, "water": 25, "cloud": 245}[
        case
    ]
    data_mask = np.pad(np.full_like(pixels[:1], 255), padding)
    image = np.where(data_mask, np.pad(pixels, padding), np.float32(fill_value))
    if case in ("water", "cloud"):
        image += np.where(data_mask, 0, np.random.default_rng(0).normal(0, 1, image.shape))
    if case == "alpha":
        path = write_geotiff(np.concatenate([image, data_mask]).astype(np.uint8), (RED, GREEN, BLUE, ALPHA))
    else:
        path = write_geotiff(image, no_data=fill_value if case == "no data" else None)
    if case == "mask":
        with gdal.Open(str(path), gdal.GA_Update) as dataset:
            dataset.CreateMaskBand(gdal.GMF_PER_DATASET)
            dataset.GetRasterBand(1).GetMaskBand().WriteArray(data_mask[0])
    assert_same_buildings(path, baseline_buildings, 0.88)


def pad_with_fill(pixels, fill, width=96):
    """Returns the padded pixels and their geotransform."""
    padded = np.empty((len(pixels), *(side + 2 * width for side in pixels.shape[1:])), pixels.dtype)
    padded[:] = np.reshape(fill, (-1, 1, 1))
    padded[:, width:-width, width:-width] = pixels
    return padded, (WEST - width / 2, 0.5, 0, NORTH + width / 2, 0, -0.5)


@pytest.mark.parametrize(
    ("dtype", "gain", "fill"),
    [
        (np.uint8, 1, 255),
        (np.uint8, 1, 128),
        (np.uint8, 1, (255, 0, 255)),
        (np.uint16, 8, 65535),
        (np.uint16, 8, 9999),
        (np.int16, 8, -9999),
        (np.int16, 8, -32768),
        (np.float32, 1, -1),
        (np.float32, 1, -3.4e38),
        (np.float64, 1, np.finfo(float).min),
    ],
)
def test_undeclared_fill_is_masked_like_a_declared_one(dtype, gain, fill, pixels, write_geotiff):
    image = pixels[:, :256, :256].clip(1, 250).astype(dtype) * gain
    padded, transform = pad_with_fill(image, 0, 48)
    expected = extract_from_image(write_geotiff(padded, transform=transform, no_data=0))
    assert expected
    assert extract_from_image(write_geotiff(pad_with_fill(image, fill, 48)[0], transform=transform)) == expected


def read_valid_mask(path, tile_side=768):
    scene = ImageScene(RasterFile(path), 0.5)
    valid_mask = np.zeros(scene.grid.window.shape, bool)
    for tile in scene.grid.window.split_into_tiles(tile_side):
        valid_mask[tile.to_slices(scene.grid.window)] = scene.read(tile)[1]
    return valid_mask


@pytest.mark.parametrize("tile_side", [310, 768])
@pytest.mark.parametrize(("dtype", "gain"), [(np.uint8, 1), (np.uint16, 8), (np.uint16, 257)])
def test_saturated_roofs_are_not_fill(dtype, gain, tile_side, pixels, write_geotiff):
    image = pixels.clip(1, 250).astype(dtype) * gain
    image[:, 100:400, 90:420] = 255 * gain
    with_collar = pad_with_fill(image, 255 * gain)[0]
    expected = np.pad(np.ones((512, 512), bool), 96)
    assert (read_valid_mask(write_geotiff(with_collar), tile_side) == expected).all()
    image[:, :60, :80] = image[:, -40:, 200:300] = 255 * gain
    assert read_valid_mask(write_geotiff(image), tile_side).all()


@pytest.mark.parametrize("fill", [65535, -9999, -3.4e38])
@pytest.mark.parametrize("pixel_size", [0.25, 1])
def test_resampling_does_not_spread_a_fill(fill, pixel_size, pixels, write_geotiff):
    image = pad_with_fill(pixels.astype(np.float32), fill, 31)[0]
    image[:, 201:251, 201:251] = fill
    scene = ImageScene(RasterFile(write_geotiff(image, transform=create_grid(0, pixel_size).transform)), 0.5)
    values, valid_mask = scene.read(scene.grid.window)
    assert np.abs(values).max() < 320
    assert valid_mask.mean() == pytest.approx(np.mean(image[0] != np.float32(fill)), abs=0.04)
