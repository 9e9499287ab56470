"""The freeGPS blocks of dashcams with Novatek chips: Viofo, Vantrue, 70mai, Rove and others."""

import re
import struct
from collections.abc import Iterator

from tsr_jax.geo.geodesy import is_valid_fix
from tsr_jax.geo.gps import mai70, nmea
from tsr_jax.geo.gps.records import GpsRecord, convert_degrees_minutes, make_timestamp

MAGIC, BLOCK_SIZE = b"freeGPS ", 512  # the rest of a block is padding
# Hour, minute, second, year, month and day as uint32, then the status and the hemispheres.
# Firmwares put these at different offsets.
_BINARY = re.compile(
    rb"((?:[\0-\x3c]\0\0\0){3}.[\0\x07]\0\0(?:[\0-\x1f]\0\0\0){2})([AV])([NS0\0])([EW0\0])\0",
    re.DOTALL,
)
_XOR_TABLE = bytes(byte ^ 0xAA for byte in range(256))
_OBFUSCATED = re.compile(
    rb"XKZD..(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d).{16}(?:([NS])(\d{8})([EW])(\d{9}))?", re.DOTALL
)


def parse_block(block: bytes) -> GpsRecord | None:
    """The record in a block that starts with MAGIC, or None if its layout is unknown."""
    return (
        next(nmea.parse_sentences(block), None)
        or parse_binary_record(block)
        or _parse_obfuscated_record(block)
        or mai70.parse_block(block)
    )


def parse_binary_record(block: bytes) -> GpsRecord | None:
    """Viofo's layout, which is also the payload of a private stream in MPEG-TS files."""
    if not (match := _BINARY.search(block)):
        return None
    if match[2] == b"V":
        return GpsRecord()
    hour, minute, second, year, month, day = struct.unpack("<6I", match[1])
    offset = match.start() - 8 if b"YOUQINGGPS" in block else match.end()
    latitude, longitude = struct.unpack_from("<2f", block, offset)
    if latitude == 0:  # another layout has four zero bytes here, and then encrypted doubles
        return None if any(block[offset + 4 : offset + 16]) else GpsRecord()
    # Some firmwares write decimal degrees. As DDDMM.MMMM, those would lie in the Gulf of Guinea.
    if is_valid_fix(latitude, longitude):
        latitude, longitude = (
            100 * (abs(x) // 1) + 60 * (abs(x) % 1) for x in (latitude, longitude)
        )
    return GpsRecord(
        convert_degrees_minutes(latitude, match[3]),
        convert_degrees_minutes(longitude, match[4]),
        make_timestamp(year, month, day, hour, minute, second),
        is_utc=False,
    )


def parse_box(payload: bytes) -> Iterator[GpsRecord]:
    """The 32-byte records of the top-level gps0 box that Navitel and iBOX dashcams write."""
    for offset in range(0, len(payload) - 31, 32):
        latitude, longitude, *time = struct.unpack_from("<2d6x6B", payload, offset)
        latitude, longitude = convert_degrees_minutes(latitude), convert_degrees_minutes(longitude)
        yield GpsRecord(latitude, longitude, make_timestamp(*time))


def _parse_obfuscated_record(block: bytes) -> GpsRecord | None:
    """Azdome and Rove write text, with each byte XORed with 0xAA."""
    if not (match := _OBFUSCATED.search(block.translate(_XOR_TABLE))):
        return None
    if not match[7]:
        return GpsRecord()
    return GpsRecord(
        convert_degrees_minutes(int(match[8]) / 1e4, match[7]),
        convert_degrees_minutes(int(match[10]) / 1e4, match[9]),
        make_timestamp(*map(int, match.groups()[:6])),
        is_utc=False,
    )
