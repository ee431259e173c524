"""Distinguishing elevation rasters from panchromatic images."""

import numpy as np
import pytest

from massing.engine.imagery.detector import ImageryDetector
from massing.engine.imagery.raster import RasterFile
from massing.engine.runtime.errors import InputError
from support.images import assert_same_buildings
from support.scenes import extract_from_image, load_model


@pytest.mark.parametrize("case", ["meters", "whole meters", "centimeters", "level ground"])
def test_elevation_raster_raises(case, write_geotiff):
    random = np.random.default_rng(0)
    surface = 40 + np.linspace(0, 5, 256) + random.normal(0, 0.05, (1, 256, 256))
    for top, left, height in random.integers((0, 0, 3), (230, 230, 20), (20, 3)):
        surface[0, top : top + 25, left : left + 20] += height
    values = {
        "meters": surface.astype(np.float32),
        "whole meters": surface.astype(np.int16),
        "level ground": np.pad(np.full((1, 40, 40), 6, np.float32), [(0, 0), (90, 90), (90, 90)]),
        "centimeters": (surface * 100).astype(np.uint16),
    }[case]
    path = write_geotiff(values)
    with pytest.raises(InputError, match=r"elevation raster.* DSM .*addheights"):
        extract_from_image(path)
    assert (
        ImageryDetector.open(RasterFile(path, bands=[1]), load_model("imagery")).target_window.shape == values.shape[1:]
    )


@pytest.mark.parametrize(("dtype", "gain"), [(np.uint16, 8), (np.float32, 1), (np.float32, 1 / 700)])
def test_panchromatic_image_is_not_elevation(dtype, gain, pixels, write_geotiff):
    gray = pixels.mean(axis=0, keepdims=True).astype(np.uint8)
    expected = extract_from_image(write_geotiff(gray))
    assert len(expected) > 20
    assert_same_buildings(write_geotiff(gray.astype(dtype) * dtype(gain)), expected)
