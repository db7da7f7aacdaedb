"""Asks the Bloom filter of a Parquet column chunk about values. pyarrow writes these filters, but cannot read them.

A filter is a short Thrift header and an array of 32-byte blocks. The upper half of a value's XXH64 picks a block, and
the lower half one bit in each of its eight words. So a value costs one small read.
"""

from __future__ import annotations

import datetime as dt
import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

_SALTS = (0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D, 0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31)
_BLOCK = struct.Struct("<8I")
_SIZE_FIELD = 0x15
_USUAL_KIND = b"\x1c\x1c\x00\x00" * 3 + b"\x00"  # The rest of the header: split blocks, XXH64, no compression.
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_MASK = 2**64 - 1
_WIDTHS = {"INT32": 4, "INT64": 8}


def may_hold_any(stream: BinaryIO, chunk: Any, values: Iterable[Any]) -> bool:
    """False only if the chunk certainly has none of the values."""
    encoded = [_plain(value, chunk.physical_type) for value in values]
    if not chunk.bloom_filter_offset or None in encoded:
        return True
    stream.seek(chunk.bloom_filter_offset)
    header = stream.read(32)
    size = length = 0
    for length, byte in enumerate(header[1:6], 1):
        size |= (byte & 0x7F) << 7 * (length - 1)
        if byte < 0x80:
            break
    blocks = size // 2 // _BLOCK.size  # Thrift doubles a positive number.
    if header[:1] != bytes([_SIZE_FIELD]) or not header.startswith(_USUAL_KIND, 1 + length) or not blocks:
        return True
    start = chunk.bloom_filter_offset + 1 + length + len(_USUAL_KIND)
    for hashed in (xxh64(value) for value in encoded if value is not None):
        stream.seek(start + ((hashed >> 32) * blocks >> 32) * _BLOCK.size)
        words = _BLOCK.unpack(stream.read(_BLOCK.size))
        if all(word >> ((hashed * salt & 0xFFFFFFFF) >> 27) & 1 for word, salt in zip(words, _SALTS, strict=True)):
            return True
    return False


def _plain(value: Any, physical_type: str) -> bytes | None:
    if isinstance(value, str) and physical_type == "BYTE_ARRAY":
        return value.encode()
    if type(value) is dt.date and physical_type == "INT32":
        value = (value - dt.date(1970, 1, 1)).days
    if type(value) is int and (width := _WIDTHS.get(physical_type)):
        return int(value % 256**width).to_bytes(width, "little")
    return None


def xxh64(data: bytes) -> int:
    """With the seed 0."""
    stripes, total = len(data) // 32 * 32, _P5
    if stripes:
        lanes = [_P1 + _P2, _P2, 0, -_P1]
        for words in struct.iter_unpack("<4Q", data[:stripes]):
            lanes = list(map(_round, lanes, words))
        total = sum(map(_rotate, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            total = (total ^ _round(0, lane)) * _P1 + _P4
    total, rest = total + len(data), data[stripes:]
    while len(rest) >= 8:
        total, rest = _rotate(total ^ _round(0, int.from_bytes(rest[:8], "little")), 27) * _P1 + _P4, rest[8:]
    if len(rest) >= 4:
        total, rest = _rotate(total ^ int.from_bytes(rest[:4], "little") * _P1, 23) * _P2 + _P3, rest[4:]
    for byte in rest:
        total = _rotate(total ^ byte * _P5, 11) * _P1
    for shift, factor in ((33, _P2), (29, _P3), (32, 1)):
        total &= _MASK
        total = (total ^ total >> shift) * factor
    return total


def _round(lane: int, word: int) -> int:
    return _rotate(lane + word * _P2, 31) * _P1 & _MASK


def _rotate(value: int, bits: int) -> int:
    value &= _MASK
    return (value << bits | value >> 64 - bits) & _MASK
