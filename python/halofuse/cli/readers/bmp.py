"""BMP. Pillow reads all of it but the profile and bit fields, of which it knows a few layouts."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions
from halofuse.cli.readers.pillow import frame_of, opened, tagged

_BIT_FIELDS, _ALPHA_BIT_FIELDS = 3, 6
_FILE_HEADER = 14


def _profile(data: bytes) -> bytes | None:
    if data[_FILE_HEADER] < 124 or data[70:74] != b"DEBM":
        return None
    start, length = struct.unpack_from("<II", data, 126)
    return data[_FILE_HEADER + start :][:length]


def _unpacked(words: Pixels, masks: tuple[int, ...]) -> Pixels:
    """Fields of up to 8 bits are scaled to 255 as Pillow scales them, and wider ones to 65535."""
    dtype = np.uint8 if max(mask.bit_count() for mask in masks) <= 8 else np.uint16
    planes = [
        (words & mask).astype(np.uint64) * np.iinfo(dtype).max // (mask or 1) for mask in masks
    ]
    return np.dstack(planes).astype(dtype)


def open_bmp(file: BinaryIO, options: ReadOptions) -> Header:
    start, header, width, height, bits, compression = struct.unpack(
        "<10xIIii2xHI", file.read(34).ljust(34, b"\0")
    )
    has_fields = (
        header >= 40 and compression in (_BIT_FIELDS, _ALPHA_BIT_FIELDS) and bits in (16, 32)
    )
    image = None if has_fields else opened(file, "BMP", options)

    def fields(data: bytes) -> Pixels:
        *masks, alpha = struct.unpack_from("<4I", data, 54)
        if not any(masks):
            raise ValueError("its bit fields are empty")
        masks += [alpha] * bool(alpha and (header >= 56 or compression == _ALPHA_BIT_FIELDS))
        padded = -(-width * bits // 32) * 32 // bits  # A row is whole 32-bit words.
        words = np.frombuffer(data, f"<u{bits // 8}", padded * abs(height), start)
        rows = words.reshape(-1, padded)[:: -1 if height > 0 else 1, :width]
        return _unpacked(rows, tuple(masks))

    def decode() -> Picture:
        file.seek(0)
        data = file.read()
        pixels = fields(data) if image is None else frame_of(image, 0)
        return tagged(pixels, {"icc_profile": _profile(data)})

    size = (width, abs(height)) if image is None else image.size
    return Header(options.checked_size(*size), decode)
