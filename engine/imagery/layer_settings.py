"""The settings that a QGIS layer adds to a raster file, applied through a GDAL virtual raster."""

from dataclasses import dataclass
from xml.etree import ElementTree  # nosec B405

import numpy as np
from osgeo import gdal

FLOAT32_MAX = float(np.finfo(np.float32).max)
# Identity entries of a lookup table. Between the two extremes alone, interpolation would lose all precision.
LOOKUP_TABLE_KNOTS = (-FLOAT32_MAX, -1e6, 1e6, FLOAT32_MAX)
# The relative distance from the bound of a no-data range to the next identity entry: about one float32 step.
KNOT_SPACING = 1e-7


@dataclass(frozen=True)
class BandNoData:
    """`ranges` are the layer's additional no-data values, as inclusive (minimum, maximum) pairs."""

    ranges: tuple[tuple[float, float], ...] = ()
    ignores_file_value: bool = False


@dataclass(frozen=True)
class LayerSettings:
    """`no_data` has one item for each band, or none."""

    open_options: tuple[str, ...] = ()
    no_data: tuple[BandNoData, ...] = ()

    @property
    def overrides_no_data(self) -> bool:
        return any(band != BandNoData() for band in self.no_data)


def build_vrt(dataset: gdal.Dataset, settings: LayerSettings, crs: str | None = None) -> str:
    """The XML of a virtual copy of `dataset` with the no-data values of `settings`, and with `crs` if given."""
    vrt = gdal.Translate("", dataset, format="VRT", outputSRS=crs)
    for number, no_data in enumerate(settings.no_data, start=1):
        if no_data.ignores_file_value:
            vrt.GetRasterBand(number).DeleteNoDataValue()
    # GDAL generated this XML.
    root = ElementTree.fromstring(vrt.GetMetadata("xml:VRT")[0])  # nosec B314
    for number, (element, no_data) in enumerate(zip(root.findall("VRTRasterBand"), settings.no_data, strict=False), 1):
        if no_data.ranges:
            _add_no_data(element, dataset.GetRasterBand(number), no_data)
    if any(no_data.ranges for no_data in settings.no_data):
        # A mask band would take precedence over the no-data value; the sources apply it instead.
        for mask in root.findall("MaskBand"):
            root.remove(mask)
    return ElementTree.tostring(root, encoding="unicode")


def _set_child_text(parent: ElementTree.Element, tag: str, text: str) -> None:
    child = parent.find(tag)
    if child is None:
        child = ElementTree.SubElement(parent, tag)
    child.text = text


def _add_no_data(element: ElementTree.Element, band: gdal.Band, no_data: BandNoData) -> None:
    """Maps the file's own no-data pixels and all of `no_data.ranges` to one no-data value."""
    ranges = np.clip(sorted(no_data.ranges), -FLOAT32_MAX, FLOAT32_MAX).tolist()
    value = min(ranges[0], key=abs)
    _set_child_text(element, "NoDataValue", repr(value))
    flags = band.GetMaskFlags()
    uses_file_mask = flags == gdal.GMF_PER_DATASET or (flags == gdal.GMF_NODATA and not no_data.ignores_file_value)
    for source in [child for child in element if child.tag.endswith("Source")]:
        source.tag = "ComplexSource"
        if uses_file_mask:
            _set_child_text(source, "UseMaskBand", "true")
        if ranges != [[value, value]]:
            _set_child_text(source, "LUT", _format_lookup_table(ranges, value))


def _format_lookup_table(ranges: list[list[float]], no_data_value: float) -> str:
    """A piecewise linear table that maps `ranges` to `no_data_value`, and all else to itself."""
    bounds = [bound for pair in ranges for bound in pair]
    neighbors = [bound + sign * max(abs(bound), 1) * KNOT_SPACING for bound in bounds for sign in (-1, 1)]
    entries = []
    for knot in sorted({*LOOKUP_TABLE_KNOTS, *bounds, *neighbors}):
        is_no_data = any(low <= knot <= high for low, high in ranges)
        entries.append(f"{knot!r}:{no_data_value if is_no_data else knot!r}")
    return ",".join(entries)
