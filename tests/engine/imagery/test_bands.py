"""Band selection, bit depths and palettes."""

import numpy as np
import pytest
from osgeo import gdal

from massing.engine.imagery.raster import RasterFile
from support.images import ALPHA, BLUE, GREEN, RED, assert_same_buildings
from support.scenes import extract_from_image

BAND_LAYOUTS = {
    "11 bits in 16": lambda rgb: (rgb.astype(np.uint16) * 7 + 120, ()),
    "reflectance": lambda rgb: (rgb / np.float32(700), ()),
    "BGR": lambda rgb: (rgb[::-1], (BLUE, GREEN, RED)),
    "RGBN": lambda rgb: (rgb[[0, 1, 2, 1]], ()),
    "BGRN": lambda rgb: (rgb[[2, 1, 0, 1]].astype(np.uint16) * 8, ()),
    "16-bit RGBN": lambda rgb: (rgb[[0, 1, 2, 1]].astype(np.uint16) * 8, ()),
    "8 bands": lambda rgb: (np.insert(rgb[::-1], [0, 2, 3, 3, 3], 99, axis=0).astype(np.uint16), ()),
    "infrared as alpha": lambda rgb: (np.concatenate([rgb, rgb[1:2] * (rgb[1:2] < 140)]), (RED, GREEN, BLUE, ALPHA)),
}


@pytest.mark.parametrize("case", BAND_LAYOUTS)
def test_band_layout_and_bit_depth_match_baseline(case, pixels, write_geotiff, baseline_buildings):
    assert_same_buildings(write_geotiff(*BAND_LAYOUTS[case](pixels)), baseline_buildings)


@pytest.mark.xfail(strict=True, reason="without color, F1 against the color image's buildings is 0.87, not over 0.9")
def test_grayscale_matches_baseline(pixels, write_geotiff, baseline_buildings):
    assert_same_buildings(write_geotiff(pixels.mean(axis=0, keepdims=True).astype(np.uint8)), baseline_buildings, 0.8)


def test_palette_matches_baseline(sample_files, tmp_path, baseline_buildings):
    table = gdal.ColorTable()
    with (
        gdal.Open(str(sample_files.image)) as source,
        gdal.Translate(str(tmp_path / "a.tif"), source, bandList=[1]) as target,
    ):
        bands = [source.GetRasterBand(number) for number in (1, 2, 3)]
        gdal.ComputeMedianCutPCT(*bands, 256, table)
        target.GetRasterBand(1).SetColorTable(table)
        gdal.DitherRGB2PCT(*bands, target.GetRasterBand(1), table)
    assert_same_buildings(tmp_path / "a.tif", baseline_buildings, 0.88)


@pytest.mark.parametrize(
    ("name", "expected_bands", "min_building_count"),
    [
        ("atlanta_rgba.tif", (1, 2, 3), 5),
        ("rio_8band_u16_4326.tif", (5, 3, 2), 1),
        ("rotterdam_pan_u16.tif", (1, 1, 1), 5),
        ("vegas_rgb_u16_4326.tif", (1, 2, 3), 5),
    ],
)
def test_public_files_yield_buildings(name, expected_bands, min_building_count, data_directory):
    path = data_directory / "formats/rasters" / name
    assert RasterFile(path).bands == expected_bands
    assert len(extract_from_image(path)) >= min_building_count


@pytest.mark.parametrize("style", ["ENVI", "IMAGERY domain", "description"])
def test_bands_are_chosen_by_wavelength(style, write_geotiff):
    path = write_geotiff(np.ones((10, 32, 32), np.uint16))
    dataset = gdal.Open(str(path), gdal.GA_Update)
    for number, wavelength in enumerate((444, 475, 531, 560, 640, 660, 705, 717, 740, 842), start=1):
        band = dataset.GetRasterBand(number)
        if style == "ENVI":
            band.SetMetadata({"wavelength": str(wavelength), "wavelength_units": "Nanometers"})
        elif style == "description":
            band.SetDescription(f"B{number} ({wavelength} nm)")
        else:
            band.SetMetadataItem("CENTRAL_WAVELENGTH_UM", str(wavelength / 1000), "IMAGERY")
    del band, dataset
    assert RasterFile(path).bands == (6, 4, 2)
