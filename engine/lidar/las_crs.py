"""Reads a LAS file's CRS and vertical unit from its WKT record or GeoTIFF keys."""

import struct
import uuid
from typing import Any, NamedTuple

from osgeo import gdal, osr

from ..core.crs import get_horizontal_crs, get_vertical_unit
from ..core.gdal_io import suppress_gdal_warnings
from ..runtime.errors import InputError, MassingError
from ..runtime.units import METERS_PER_EPSG_UNIT

# LAS record ids. The GeoTIFF ones are also TIFF tag numbers.
WKT_RECORD_ID = 2112
GEO_KEY_DIRECTORY_TAG = 34735
GEO_DOUBLE_PARAMS_TAG = 34736
GEO_ASCII_PARAMS_TAG = 34737
VERTICAL_CRS_KEY = 4096
VERTICAL_UNIT_KEY = 4099
GEO_KEY_STRUCT = struct.Struct("<4H")
# With the header of GeoTIFF 1.0, GDAL would drop the vertical CRS.
GEOTIFF_1_1_VERSION = (1, 1, 1)

# The tags of a TIFF with one 8-bit pixel.
SINGLE_PIXEL_TAGS = {
    256: 1,  # ImageWidth
    257: 1,  # ImageLength
    258: 8,  # BitsPerSample
    262: 1,  # PhotometricInterpretation
    273: 8,  # StripOffsets
    279: 1,  # StripByteCounts
}
TIFF_HEADER = b"II*\0" + struct.pack("<I", 8)
TIFF_ENTRY_BYTES = 12
TIFF_OFFSET_BYTES = 4


class TiffType(NamedTuple):
    code: int
    item_bytes: int


TIFF_ASCII = TiffType(code=2, item_bytes=1)
TIFF_SHORT = TiffType(code=3, item_bytes=2)
TIFF_DOUBLE = TiffType(code=12, item_bytes=8)


class GeoKey(NamedTuple):
    key_id: int
    tag_location: int
    value_count: int
    value: int


def read_header_crs(header: Any) -> tuple[str | None, float | None]:
    """Return the CRS as WKT and the meters per unit of Z, each None if the laspy `header` does not declare it.

    laspy's own `parse_crs` misses the vertical unit and user-defined projections.
    """
    records = {
        record.record_id: record.record_data_bytes()
        for record in (*header.vlrs, *(header.evlrs or ()))
        if record.user_id == "LASF_Projection"
    }
    wkt = validate_wkt(records.get(WKT_RECORD_ID, b"").rstrip(b"\0").decode(errors="replace"))
    keys = _parse_geo_keys(records.get(GEO_KEY_DIRECTORY_TAG, b""))
    wkt_unit = get_vertical_unit(wkt)
    key_unit = _get_key_vertical_unit(keys)
    has_wkt_precedence = wkt and header.global_encoding.wkt
    if keys and not has_wkt_precedence and (key_crs := validate_wkt(_convert_keys_to_wkt(keys, records))):
        return key_crs, key_unit or wkt_unit
    return wkt, wkt_unit or key_unit


def validate_wkt(wkt: str) -> str | None:
    """Return `wkt` if it is a projected, geographic or geocentric CRS, else None."""
    # Only WKT: GDAL would also take a path or a URL here, and open it.
    reference = osr.SpatialReference()
    try:
        with suppress_gdal_warnings():
            reference.ImportFromWkt(wkt)
    except RuntimeError:
        return None
    return wkt if reference.IsProjected() or reference.IsGeographic() or reference.IsGeocentric() else None


def _parse_geo_keys(directory: bytes) -> list[GeoKey]:
    """Return the keys of a GeoKeyDirectory, without its header entry and any zero padding."""
    complete_size = len(directory) - len(directory) % GEO_KEY_STRUCT.size
    entries = [GeoKey(*fields) for fields in GEO_KEY_STRUCT.iter_unpack(directory[:complete_size])]
    return [entry for entry in entries[1:] if entry.key_id]


def _get_key_vertical_unit(keys: list[GeoKey]) -> float | None:
    values = {key.key_id: key.value for key in keys}
    if values.get(VERTICAL_UNIT_KEY) in METERS_PER_EPSG_UNIT:
        return METERS_PER_EPSG_UNIT[values[VERTICAL_UNIT_KEY]]
    try:
        return get_vertical_unit(f"EPSG:{values[VERTICAL_CRS_KEY]}")
    except (KeyError, MassingError):
        return None


def _convert_keys_to_wkt(keys: list[GeoKey], records: dict[int, bytes]) -> str:
    """Return the CRS of `keys`, or "". GDAL reads GeoTIFF keys only from a TIFF, so they are wrapped in one."""
    directory_header = (*GEOTIFF_1_1_VERSION, len(keys))
    directory = b"".join(GEO_KEY_STRUCT.pack(*entry) for entry in [directory_header, *keys])
    tags = [(tag, TIFF_SHORT, struct.pack("<H", value)) for tag, value in SINGLE_PIXEL_TAGS.items()]
    tags.append((GEO_KEY_DIRECTORY_TAG, TIFF_SHORT, directory))
    if double_params := records.get(GEO_DOUBLE_PARAMS_TAG):
        tags.append((GEO_DOUBLE_PARAMS_TAG, TIFF_DOUBLE, double_params))
    ascii_params = records.get(GEO_ASCII_PARAMS_TAG, b"").replace(b"\0", b"|") + b"\0"
    tags.append((GEO_ASCII_PARAMS_TAG, TIFF_ASCII, ascii_params))
    virtual_path = f"/vsimem/{uuid.uuid4().hex}.tif"
    gdal.FileFromMemBuffer(virtual_path, _encode_tiff(tags))
    try:
        with suppress_gdal_warnings():
            return gdal.Open(virtual_path).GetProjection()
    except RuntimeError:
        return ""
    finally:
        gdal.Unlink(virtual_path)


def _encode_tiff(tags: list[tuple[int, TiffType, bytes]]) -> bytes:
    """Return a little-endian TIFF with one image file directory (IFD), followed by the values too long for it."""
    content = TIFF_HEADER + struct.pack("<H", len(tags))
    next_ifd_offset = bytes(TIFF_OFFSET_BYTES)
    values_start = len(content) + TIFF_ENTRY_BYTES * len(tags) + len(next_ifd_offset)
    values = b""
    for tag, tiff_type, data in tags:
        content += struct.pack("<HHI", tag, tiff_type.code, len(data) // tiff_type.item_bytes)
        if len(data) <= TIFF_OFFSET_BYTES:
            content += data.ljust(TIFF_OFFSET_BYTES, b"\0")
        else:
            content += struct.pack("<I", values_start + len(values))
        values += data
    return content + next_ifd_offset + values


def resolve_z_unit(file_name: str, crs: str | None, declared_unit: float | None) -> float:
    """Return the meters per unit of Z: `declared_unit`, or else the linear unit of a projected `crs`.

    Raise `InputError` if there is neither, or if `crs` is geocentric.
    """
    reference = get_horizontal_crs(crs) if crs else None
    if reference and reference.IsGeocentric():
        raise InputError(
            f"{file_name} has the geocentric CRS '{reference.GetName()}': reproject it to a projected CRS."
        )
    if declared_unit:
        return declared_unit
    if not reference:
        raise InputError(f"{file_name} has no CRS: set one on the layer, or set UNIT to metres or feet.")
    if reference.IsGeographic():
        raise InputError(f"{file_name} has a geographic CRS and no vertical unit: set UNIT to metres or feet.")
    return reference.GetLinearUnits()
