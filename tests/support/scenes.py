"""Synthetic point clouds and images, and extraction from them with the bundled models."""

from functools import cache

import numpy as np
import shapely
from osgeo import gdal

from massing.engine.core.onnx_model import OnnxModel
from massing.engine.imagery.detector import ImageryDetector, ImageryOptions
from massing.engine.imagery.raster import RasterFile
from massing.engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from massing.engine.lidar.detector import LidarDetector, LidarOptions
from massing.engine.pipeline.extraction import extract_buildings
from massing.training.synthetic.landscape import build_landscape, generate_terrain
from massing.training.synthetic.town import BuildingSpec

TERRAIN_CELLS_PER_METER = 4

load_model = cache(OnnxModel)


def extract_from_point_cloud(path, split_at_steps=False, **options):
    dataset = PointCloudDataset.open(path, PointCloudOptions(**options))
    detector = LidarDetector.open(dataset, load_model("lidar"), LidarOptions(split_at_steps=split_at_steps))
    return list(extract_buildings(detector))


def extract_from_image(path, pixel_size=None, **options):
    detector = ImageryDetector.open(
        RasterFile(path), load_model("imagery"), ImageryOptions(pixel_size=pixel_size, **options)
    )
    return list(extract_buildings(detector))


def create_building_spec(left, top, right, bottom, eave, pitch=0.0):
    return BuildingSpec(shapely.box(left, top, right, bottom), eave, pitch)


def create_landscape(structures, size_m=96, steepness=0.02, tree_cover=0.0):
    random = np.random.default_rng(0)
    terrain = generate_terrain(TERRAIN_CELLS_PER_METER * size_m, steepness, random)
    return build_landscape(structures, terrain, tree_cover, random)


def write_mosaic(image, path, across, down):
    """Write `image`, repeated `across` x `down` times, as one tiled GeoTIFF."""
    with gdal.Open(str(image)) as source:
        pixels = np.tile(source.ReadAsArray(), (1, down, across))
        options = ["PHOTOMETRIC=RGB", "TILED=YES", "COMPRESS=DEFLATE", "ZLEVEL=1"]
        with gdal.GetDriverByName("GTiff").Create(str(path), *pixels.shape[::-1], gdal.GDT_Byte, options) as target:
            target.SetGeoTransform(source.GetGeoTransform())
            target.SetProjection(source.GetProjection())
            target.WriteArray(pixels)
    return path
