"""Converts between polygons in cell coordinates and label arrays, with GDAL."""

from collections.abc import Sequence

import numpy as np
import shapely
from osgeo import gdal, gdal_array, ogr
from shapely import Geometry

from .gdal_io import suppress_gdal_warnings
from .grid import Window

# GDAL 3.11 merged the vector driver "Memory" into "MEM".
MEMORY_DRIVER_NAME = "MEM" if int(gdal.VersionInfo()) >= 3110000 else "Memory"


def _wrap_array(labels: np.ndarray, window: Window) -> gdal.Dataset:
    dataset = gdal_array.OpenArray(labels)
    dataset.SetGeoTransform((window.left, 1, 0, window.top, 0, 1))
    return dataset


def _create_memory_layer() -> tuple[gdal.Dataset, ogr.Layer]:
    """The layer is valid only while the dataset is referenced."""
    dataset = gdal.GetDriverByName(MEMORY_DRIVER_NAME).Create("", 0, 0, 0, gdal.GDT_Unknown)
    layer = dataset.CreateLayer("shapes")
    layer.CreateField(ogr.FieldDefn("label", ogr.OFTInteger))
    return dataset, layer


def rasterize_polygons(polygons: Sequence[Geometry] | np.ndarray, window: Window) -> np.ndarray:
    """Return int32 labels of `window.shape`: n + 1 where a cell's center is in polygon n, else 0.

    Where polygons overlap, the later one takes precedence.
    """
    labels = np.zeros(window.shape, np.int32)
    _layer_dataset, layer = _create_memory_layer()
    for label, wkb in enumerate(shapely.to_wkb(polygons), start=1):
        feature = ogr.Feature(layer.GetLayerDefn())
        feature.SetField(0, label)
        feature.SetGeometryDirectly(ogr.CreateGeometryFromWkb(wkb))
        layer.CreateFeature(feature)
    with suppress_gdal_warnings():  # GDAL warns that cell coordinates have no CRS.
        gdal.RasterizeLayer(_wrap_array(labels, window), [1], layer, options=["ATTRIBUTE=label"])
    return labels


def polygonize_labels(labels: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygon along the cell edges of each 4-connected region of a non-zero label, and its label.

    `labels` has `window.shape`.
    """
    dataset = _wrap_array(np.ascontiguousarray(labels, np.int32), window)
    band = dataset.GetRasterBand(1)
    _layer_dataset, layer = _create_memory_layer()
    gdal.Polygonize(band, band, layer, 0)
    regions = [(bytes(feature.GetGeometryRef().ExportToWkb()), feature.GetField(0)) for feature in layer]
    return (
        shapely.from_wkb(np.array([wkb for wkb, _ in regions], dtype=object)),
        np.array([label for _, label in regions], dtype=int),
    )
