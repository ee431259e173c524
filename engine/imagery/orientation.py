"""The EXIF orientation of an image file. LabelMe applies it; GDAL and QGIS do not."""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import shapely

ORIENTATION_TAG = 0x0112
EXIF_PREFIX = b"Exif\0\0"
DEFAULT_ORIENTATION_VALUE = 1
JPEG_SIGNATURE = b"\xff\xd8"
JPEG_APP1 = 0xFFE1
JPEG_START_OF_SCAN = 0xFFDA
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CRC_BYTES = 4
WEBP_HEADER_BYTES = 12


@dataclass(frozen=True)
class Orientation:
    """Maps stored pixels to displayed pixels: first the flips, then the transposition."""

    flips_x: bool = False
    flips_y: bool = False
    transposes: bool = False

    def get_displayed_shape(self, stored_shape: tuple[int, int]) -> tuple[int, int]:
        return (stored_shape[1], stored_shape[0]) if self.transposes else stored_shape

    def orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """`pixels` is (band, row, column)."""
        if self.flips_y:
            pixels = pixels[:, ::-1]
        if self.flips_x:
            pixels = pixels[:, :, ::-1]
        return pixels.swapaxes(1, 2) if self.transposes else pixels

    def to_displayed(self, geometries: np.ndarray, stored_shape: tuple[int, int]) -> np.ndarray:
        return shapely.transform(geometries, lambda points: self._transpose(self._flip(points, stored_shape)))

    def to_stored(self, geometries: np.ndarray, stored_shape: tuple[int, int]) -> np.ndarray:
        return shapely.transform(geometries, lambda points: self._flip(self._transpose(points), stored_shape))

    def _flip(self, points: np.ndarray, stored_shape: tuple[int, int]) -> np.ndarray:
        return np.where((self.flips_x, self.flips_y), stored_shape[::-1] - points, points)

    def _transpose(self, points: np.ndarray) -> np.ndarray:
        return points[:, ::-1] if self.transposes else points


ORIENTATIONS = {
    2: Orientation(flips_x=True),
    3: Orientation(flips_x=True, flips_y=True),
    4: Orientation(flips_y=True),
    5: Orientation(transposes=True),
    6: Orientation(flips_y=True, transposes=True),
    7: Orientation(flips_x=True, flips_y=True, transposes=True),
    8: Orientation(flips_x=True, transposes=True),
}


def read_orientation(path: str) -> Orientation:
    """The orientation of a JPEG, PNG, WebP or TIFF file; the identity if it has no readable one."""
    try:
        with open(path, "rb") as file:
            return ORIENTATIONS.get(_read_orientation_tag(file), Orientation())
    except (OSError, struct.error):
        # A GDAL connection string, or a file that ends with no EXIF block.
        return Orientation()


def _read_struct(file: BinaryIO, layout: str) -> tuple:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _read_orientation_tag(file: BinaryIO) -> int:
    _seek_tiff_header(file)
    header_offset = file.tell()
    byte_order = {b"II*\0": "<", b"MM\0*": ">"}.get(file.read(4))
    if not byte_order:
        return DEFAULT_ORIENTATION_VALUE
    (directory_offset,) = _read_struct(file, f"{byte_order}I")
    file.seek(header_offset + directory_offset)
    (entry_count,) = _read_struct(file, f"{byte_order}H")
    for _ in range(entry_count):
        tag, value = _read_struct(file, f"{byte_order}H6xH2x")
        if tag == ORIENTATION_TAG:
            return value
    return DEFAULT_ORIENTATION_VALUE


def _seek_tiff_header(file: BinaryIO) -> None:
    """EXIF data is a TIFF structure, which each container stores in a chunk of its own."""
    header = file.read(WEBP_HEADER_BYTES)
    if header.startswith(JPEG_SIGNATURE):
        _seek_jpeg_exif(file)
    elif header.startswith(PNG_SIGNATURE):
        _seek_png_exif(file)
    elif header.endswith(b"WEBP"):
        _seek_webp_exif(file)
    else:
        file.seek(0)


def _seek_jpeg_exif(file: BinaryIO) -> None:
    file.seek(len(JPEG_SIGNATURE))
    while True:
        marker, length = _read_struct(file, ">HH")
        if marker == JPEG_START_OF_SCAN:
            return
        # The length includes its own two bytes.
        segment_end = file.tell() + length - 2
        if marker == JPEG_APP1 and file.read(len(EXIF_PREFIX)) == EXIF_PREFIX:
            return
        file.seek(segment_end)


def _seek_png_exif(file: BinaryIO) -> None:
    file.seek(len(PNG_SIGNATURE))
    while True:
        length, chunk_type = _read_struct(file, ">I4s")
        if chunk_type == b"eXIf":
            return
        file.seek(length + PNG_CRC_BYTES, os.SEEK_CUR)


def _seek_webp_exif(file: BinaryIO) -> None:
    while True:
        chunk_type, length = _read_struct(file, "<4sI")
        if chunk_type == b"EXIF":
            break
        # Chunks are padded to an even length.
        file.seek(length + length % 2, os.SEEK_CUR)
    # The prefix is optional.
    if file.read(len(EXIF_PREFIX)) != EXIF_PREFIX:
        file.seek(-len(EXIF_PREFIX), os.SEEK_CUR)
