"""The imagery detector's predictions, options and limits."""

import numpy as np
import pytest
import shapely
from osgeo import gdal, gdal_array

from massing.engine.core.building import get_geometries
from massing.engine.core.grid import Window
from massing.engine.formats.geojson import read_geojson
from massing.engine.imagery.detector import ImageryDetector, ImageryOptions
from massing.engine.imagery.raster import RasterFile
from massing.engine.runtime.errors import InputError
from massing.training.synthetic.writers import NORTH, WEST
from support.buildings import compute_metrics, compute_overlap_area
from support.scenes import extract_from_image, load_model


def test_baseline_matches_ground_truth(sample_files, baseline_buildings):
    assert compute_metrics(baseline_buildings, read_geojson(sample_files.ground_truth)[0])["F1"] > 0.8
    assert shapely.is_valid(get_geometries(baseline_buildings)).all()
    assert compute_overlap_area(baseline_buildings) < 1e-6
    assert all(
        building.attributes["height_low"] < building.height < building.attributes["height_high"]
        for building in baseline_buildings
    )


def test_open_water_has_no_buildings(data_directory, write_geotiff):
    water = gdal_array.LoadFile(str(data_directory / "imagery/check/spacenet/sn1_rio_img1.webp"))
    assert extract_from_image(write_geotiff(water[:3])) == []


@pytest.mark.parametrize("side", [1, 15, 40])
def test_tiny_or_blank_image_has_no_buildings(side, write_geotiff):
    assert extract_from_image(write_geotiff(np.full((3, side, side), 90, np.uint8))) == []


def test_area_over_limit_raises(tmp_path):
    band = '<VRTRasterBand dataType="Byte" band="1"/>'
    path = tmp_path / "a.vrt"
    path.write_text(f'<VRTDataset rasterXSize="9000000" rasterYSize="9000000">{band}</VRTDataset>')
    with pytest.raises(InputError, match="more than the limit"):
        extract_from_image(path, 0.5)


def test_augmentation_averages_four_orientations(sample_files, baseline_buildings):
    assert (
        compute_metrics(extract_from_image(sample_files.image, test_time_augmentation=True), baseline_buildings)[
            "JACCARD"
        ]
        > 0.85
    )
    detector = ImageryDetector.open(RasterFile(sample_files.image), load_model("imagery"))
    pixels, valid_mask = detector.scene.read(Window(0, 0, 128, 128))
    single = detector.predict(pixels, valid_mask)[0]
    # Pairs of a transform and its inverse.
    transforms = [
        (lambda image: image[..., ::-1],) * 2,
        (lambda image: image[:, ::-1],) * 2,
        (lambda image: np.rot90(image, 1, (1, 2)), lambda image: np.rot90(image, -1, (1, 2))),
    ]
    augmented = [invert(detector.predict(apply(pixels).copy(), valid_mask)[0]) for apply, invert in transforms]
    options = ImageryOptions(test_time_augmentation=True)
    augmenting_detector = ImageryDetector.open(RasterFile(sample_files.image), load_model("imagery"), options)
    averaged = augmenting_detector.predict(pixels, valid_mask)[0]
    assert averaged == pytest.approx(np.mean([single, *augmented], axis=0), abs=1e-4)
    assert np.abs(averaged - single).max() > 0.01


@pytest.mark.parametrize(("name", "distance_m"), [("sites.vrt", 30_000), ("sites.tif", 4_000)])
def test_sparse_mosaic_yields_buildings_at_both_sites(name, distance_m, pixels, write_geotiff, tmp_path):
    paths = []
    for offset in (0, distance_m):
        transform = (WEST + offset, 0.5, 0, NORTH - offset, 0, -0.5)
        paths.append(str(write_geotiff(pixels[:, :256, :256], transform=transform).rename(tmp_path / f"{offset}.tif")))
    gdal.BuildVRT(str(tmp_path / "sites.vrt"), paths)
    if name == "sites.tif":
        gdal.Translate(str(tmp_path / name), str(tmp_path / "sites.vrt"), options="-co TILED=YES -co SPARSE_OK=YES")
    single, both = extract_from_image(paths[0]), extract_from_image(tmp_path / name)
    assert single
    assert len(both) == pytest.approx(2 * len(single), abs=2)


def test_stretched_option_skips_stretch_fitting(sample_files):
    detector = ImageryDetector.open(
        RasterFile(sample_files.image), load_model("imagery"), ImageryOptions(is_stretched=True)
    )
    pixels, valid_mask = detector.scene.read(Window(0, 0, 64, 64))
    assert detector.stretch.apply(pixels, valid_mask) == pytest.approx(pixels / 255, abs=1e-3)
