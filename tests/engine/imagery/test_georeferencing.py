"""File formats, pixel sizes, CRSs and raw scenes."""

import numpy as np
import pytest
import shapely
from osgeo import gdal, gdal_array

from massing.engine.core.building import get_geometries, replace_geometries
from massing.engine.core.crs import WGS84, create_spatial_reference, reproject_geometries
from massing.engine.imagery.pixel_transform import PixelTransform
from massing.engine.imagery.raster import RasterFile
from massing.engine.imagery.scene import ImageScene
from massing.engine.runtime.errors import InputError, ParameterError
from massing.training.synthetic.writers import CRS, NORTH, WEST, create_grid
from support.buildings import compute_metrics
from support.images import assert_same_buildings
from support.scenes import extract_from_image


@pytest.mark.parametrize(
    ("name", "options", "min_jaccard"),
    [
        ("a.tif", "-of COG", 0.999),
        ("a.vrt", "", 0.999),
        ("a.jp2", "-co QUALITY=60", 0.93),
        ("a.jpg", "-co WORLDFILE=YES -co QUALITY=95", 0.9),
        ("a.tif", "-outsize 1000% 1000% -r cubic", 0.88),
        ("a.tif", "-outsize 250% 100% -r cubic", 0.9),
    ],
)
def test_file_format_and_pixel_size_match_baseline(
    name, options, min_jaccard, sample_files, tmp_path, baseline_buildings
):
    gdal.Translate(str(tmp_path / name), str(sample_files.image), options=options)
    assert_same_buildings(tmp_path / name, baseline_buildings, min_jaccard)


@pytest.mark.parametrize("crs", [WGS84, "EPSG:3857", "+proj=utm +zone=31 +datum=WGS84 +units=us-ft"])
def test_reprojected_image_matches_baseline(crs, sample_files, tmp_path, baseline_buildings):
    gdal.Warp(str(tmp_path / "a.tif"), str(sample_files.image), dstSRS=crs, resampleAlg="lanczos")
    assert_same_buildings(tmp_path / "a.tif", baseline_buildings, 0.85)


def test_south_up_grid_matches_baseline(pixels, write_geotiff, baseline_buildings):
    assert_same_buildings(
        write_geotiff(pixels[:, ::-1], transform=(WEST, 0.5, 0, NORTH - 256, 0, 0.5)), baseline_buildings, 0.8
    )


def test_rotated_grid_matches_baseline(pixels, write_geotiff, baseline_buildings):
    assert_same_buildings(
        write_geotiff(np.rot90(pixels, 1, (1, 2)), transform=(WEST + 256, 0, -0.5, NORTH, -0.5, 0)),
        baseline_buildings,
        0.8,
    )


@pytest.mark.parametrize("case", ["control points", "RPCs"])
def test_raw_scene_matches_baseline(case, pixels, write_geotiff, baseline_buildings):
    path = write_geotiff(pixels, transform=None)
    corners = [(x, y) for x in (0, 512) for y in (0, 512)]
    coordinates = shapely.get_coordinates(
        reproject_geometries(create_grid(0, 0.5).to_map(shapely.points(corners)), CRS, WGS84)
    )
    with gdal.Open(str(path), gdal.GA_Update) as dataset:
        if case == "RPCs":
            center = coordinates.mean(axis=0)
            half_extent = np.ptp(coordinates, axis=0) / 2
            terms = {"LINE_NUM": "0 0 -1", "SAMP_NUM": "0 1 0", "LINE_DEN": "1 0 0", "SAMP_DEN": "1 0 0"}
            rpc = {f"{name}_COEFF": text + " 0" * 17 for name, text in terms.items()}
            normalizations = {
                "LINE": (255.5, 256),
                "SAMP": (255.5, 256),
                "HEIGHT": (900, 500),
                "LONG": (center[0], half_extent[0]),
                "LAT": (center[1], half_extent[1]),
            }
            for name, (offset, scale) in normalizations.items():
                rpc |= {f"{name}_OFF": str(offset), f"{name}_SCALE": str(scale)}
            dataset.SetMetadata(rpc, "RPC")
        else:
            points = [gdal.GCP(*point, 0, *corner) for point, corner in zip(coordinates.tolist(), corners, strict=True)]
            dataset.SetGCPs(points, create_spatial_reference(WGS84).ExportToWkt())
    assert_same_buildings(path, baseline_buildings, 0.8)
    in_pixels = PixelTransform(RasterFile(path)).to_pixels(shapely.points(coordinates))
    assert shapely.get_coordinates(in_pixels) == pytest.approx(np.array(corners), abs=0.2)


def test_ungeoreferenced_image_requires_pixel_size_and_uses_qgis_frame(pixels, tmp_path, baseline_buildings):
    path = tmp_path / "a.png"
    gdal_array.SaveArray(pixels, str(path), "PNG")
    with pytest.raises(ParameterError, match=r"a\.png .* pixel size"):
        extract_from_image(path)
    predicted = extract_from_image(path, 0.5)
    map_geometries = shapely.transform(get_geometries(predicted), lambda xy: xy / 2 + (WEST, NORTH))
    assert compute_metrics(replace_geometries(predicted, map_geometries), baseline_buildings)["JACCARD"] > 0.99


def test_pixel_size_over_limit_raises(pixels, write_geotiff):
    with pytest.raises(InputError, match="pixels of 10 m, too coarse"):
        extract_from_image(write_geotiff(pixels, transform=create_grid(0, 10).transform))


def test_pixels_at_the_size_limit_are_accepted(pixels, write_geotiff):
    # On the central meridian, a UTM meter is 1.0004 m on the ground.
    assert ImageScene(RasterFile(write_geotiff(pixels, transform=create_grid(0, 2.5).transform)), 0.5).cell_size == 0.5
