"""Opens a LAS file as a stream whose variable-length record (VLR) headers laspy can parse."""

import io
import struct
from pathlib import Path
from typing import Any

from ..runtime.errors import CorruptInputError

LAS_14_HEADER_BYTES = 247
VLR_HEADER_BYTES = 54
MAX_RECORD_COUNT = 100_000
# The start of a record's header: reserved, user id, record id, payload length. A 32-byte description follows.
VLR_PREFIX = struct.Struct("<2x16s2xH")
EVLR_PREFIX = struct.Struct("<2x16s2xQ")
USER_ID_OFFSET = 2
DESCRIPTION_BYTES = 32
# Byte offsets in the file header.
MINOR_VERSION_OFFSET = 25
HEADER_SIZE_OFFSET = 94
EVLR_START_OFFSET = 235
MAX_ASCII_CODE = 127


class _MaskedFile(io.FileIO):
    """A read-only file in which the bytes at `masked_offsets` read as "?"."""

    masked_offsets: tuple[int, ...] = ()

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        byte_count = super().readinto(buffer) or 0
        for offset in self.masked_offsets:
            if start <= offset < start + byte_count:
                buffer[offset - start] = ord("?")
        return byte_count


def open_las_stream(path: Path) -> io.BufferedReader:
    """Open `path` with the non-ASCII bytes of its VLR user ids masked: laspy fails on ids that are not UTF-8."""
    with path.open("rb") as file:
        masked_offsets = _find_non_ascii_offsets(file, path)
    raw_file = _MaskedFile(path)
    raw_file.masked_offsets = tuple(masked_offsets)
    return io.BufferedReader(raw_file)


def _find_non_ascii_offsets(file: io.BufferedReader, path: Path) -> list[int]:
    header = file.read(LAS_14_HEADER_BYTES)
    file_size = path.stat().st_size
    if not header.startswith(b"LASF"):
        raise CorruptInputError(f"{path.name} is not a LAS or LAZ file.")
    vlr_start, vlr_count = struct.unpack_from("<H4xI", header, HEADER_SIZE_OFFSET)
    record_lists = [(VLR_PREFIX, vlr_start, vlr_count)]
    if header[MINOR_VERSION_OFFSET] >= 4:
        evlr_start, evlr_count = struct.unpack_from("<QI", header, EVLR_START_OFFSET)
        record_lists.append((EVLR_PREFIX, evlr_start, evlr_count))
    offsets = []
    for prefix, start, record_count in record_lists:
        # laspy would loop for minutes over the billions of records that a corrupt header claims.
        if record_count > min(file_size // VLR_HEADER_BYTES, MAX_RECORD_COUNT):
            raise CorruptInputError(
                f"{path.name} is corrupt: its header declares {record_count:,} VLRs in {file_size:,} bytes."
            )
        for _ in range(record_count):
            if start + prefix.size > file_size:
                break
            file.seek(start)
            user_id, payload_size = prefix.unpack(file.read(prefix.size))
            offsets += [start + USER_ID_OFFSET + index for index, byte in enumerate(user_id) if byte > MAX_ASCII_CODE]
            start += prefix.size + DESCRIPTION_BYTES + payload_size
    return offsets
