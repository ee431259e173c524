"""Resolves a raster parameter to its file or provider, and to its layer's CRS, no-data values and band order."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsMapLayerUtils,
    QgsMultiBandColorRenderer,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterDataProvider,
    QgsRasterLayer,
)

from ...engine.core.gdal_io import open_raster_dataset
from ...engine.imagery.layer_settings import BandNoData, LayerSettings, build_vrt
from ...engine.imagery.raster import DEFAULT_SETTINGS
from ...engine.runtime.errors import InputError
from ..framework.run_context import RunContext
from .conversions import get_assigned_crs, to_wkt
from .tile_requests import RequestMonitor


@dataclass(frozen=True)
class WebSource:
    """The means to read a layer that GDAL does not open, such as an XYZ, WMS or WMTS layer."""

    provider: QgsRasterDataProvider
    request_monitor: RequestMonitor
    is_openstreetmap: bool


@dataclass(frozen=True)
class RasterInput:
    """A snapshot of a raster layer or file. Exactly one of `path` and `web_source` is set."""

    name: str
    path: str = ""
    web_source: WebSource | None = None
    # For a file, set only if it overrides the file's CRS.
    layer_crs: str | None = None
    displayed_bands: tuple[int, ...] = ()
    settings: LayerSettings = DEFAULT_SETTINGS

    @property
    def has_custom_settings(self) -> bool:
        return bool(self.settings.open_options or self.settings.overrides_no_data)

    def check_is_file(self, parameter_name: str) -> None:
        if not self.path:
            raise InputError(f"{parameter_name} layer '{self.name}' is not a file: save it as a GeoTIFF first.")

    def get_dataset_name(self) -> Path | str:
        """Return what GDAL must open: the file, or the XML of a VRT that applies the layer's settings."""
        if self.layer_crs or self.has_custom_settings:
            return self.build_vrt(crs=self.layer_crs)
        return Path(self.path) if os.path.exists(self.path) else self.path

    def build_vrt(self, *, crs: str | None) -> str:
        return build_vrt(open_raster_dataset(self.path, self.settings.open_options), self.settings, crs)


def resolve_raster(run_context: RunContext, name: str) -> RasterInput:
    """Call on the main thread. Raise `InputError` if the value is neither an existing path nor a valid layer."""
    if path := run_context.get_existing_file(name):
        # Loading the file as a new layer would write its statistics beside it.
        layer = _find_project_layer(run_context.context.project(), path)
        if layer is None:
            return RasterInput(path.name, str(path))
    else:
        layer = run_context.get_raster_layer(name)
    if layer.providerType() != "gdal":
        web_source = WebSource(
            provider=layer.dataProvider().clone(),
            request_monitor=RequestMonitor(),
            is_openstreetmap=QgsMapLayerUtils.isOpenStreetMapLayer(layer),
        )
        return RasterInput(layer.name(), web_source=web_source, layer_crs=to_wkt(layer.crs()))
    return RasterInput(
        layer.name(),
        _get_gdal_path(layer),
        layer_crs=get_assigned_crs(layer),
        displayed_bands=_get_displayed_bands(layer),
        settings=_read_layer_settings(layer),
    )


def _get_gdal_path(layer: QgsRasterLayer) -> str:
    """Return the layer's source without its open options."""
    return layer.source().partition("|")[0]


def _find_project_layer(project: QgsProject | None, file: Path) -> QgsRasterLayer | None:
    """Return the project's layer for `file`, however either path is spelled. An identical source takes precedence."""
    layers = [
        layer
        for layer in (project.mapLayers().values() if project else ())
        if isinstance(layer, QgsRasterLayer)
        and layer.isValid()
        and os.path.exists(path := _get_gdal_path(layer))
        and os.path.samefile(path, file)
    ]
    return min(layers, key=lambda layer: layer.source() != str(file), default=None)


def _get_displayed_bands(layer: QgsRasterLayer) -> tuple[int, ...]:
    renderer = layer.renderer()
    if not isinstance(renderer, QgsMultiBandColorRenderer):
        return ()
    return tuple(band for band in (renderer.redBand(), renderer.greenBand(), renderer.blueBand()) if band > 0)


def _read_layer_settings(layer: QgsRasterLayer) -> LayerSettings:
    provider = layer.dataProvider()
    uri_parts = QgsProviderRegistry.instance().decodeUri("gdal", layer.source())
    return LayerSettings(
        open_options=tuple(uri_parts.get("openOptions") or ()),
        no_data=tuple(_read_band_no_data(provider, band) for band in range(1, provider.bandCount() + 1)),
    )


def _read_band_no_data(provider: QgsRasterDataProvider, band: int) -> BandNoData:
    ranges = []
    for value_range in provider.userNoDataValues(band):
        # QGIS marks an unbounded end of a range with NaN.
        has_minimum = not math.isnan(value_range.min())
        has_maximum = not math.isnan(value_range.max())
        if has_minimum or has_maximum:
            minimum = value_range.min() if has_minimum else -math.inf
            maximum = value_range.max() if has_maximum else math.inf
            ranges.append((minimum, maximum))
    ignores_file_value = provider.sourceHasNoDataValue(band) and not provider.useSourceNoDataValue(band)
    return BandNoData(ranges=tuple(ranges), ignores_file_value=ignores_file_value)
