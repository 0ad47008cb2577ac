"""AVIF and JPEG 2000. Pillow reads their headers, but would cut their pixels to 8 bits.

Neither it nor imagecodecs reports their depth or colour tags, which are looked up here.
"""

from __future__ import annotations

import io
import re
import struct
from dataclasses import replace
from typing import BinaryIO

import imagecodecs

from halofuse.cli import colour
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, ReadOptions, is_last_alpha
from halofuse.cli.readers.pillow import opened, tagged

_CODESTREAM = b"\xff\x4f\xff\x51"
_SRGB, _GREY, _SYCC, _CMYK = 16, 17, 18, 12  # JPEG 2000's enumerated colour spaces


def open_avif(file: BinaryIO, options: ReadOptions) -> Header:
    # AVIF's own boxes give its turn, and libavif would stop at damaged EXIF, so that is hidden.
    data = re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", file.read())
    image = opened(io.BytesIO(data), "AVIF", options)
    frames = getattr(image, "n_frames", 1)
    frame = options.chosen_frame(frames)

    def decode() -> Picture:
        # Every frame: given an index, its releases up to 2026.1 write past their array.
        pixels = imagecodecs.avif_decode(data)
        picture = tagged(pixels[frame] if frames > 1 else pixels, image.info)
        if not picture.encoding and (nclx := re.search(rb"(?s)\0\x13colrnclx(....)", data)):
            picture = replace(picture, encoding=colour.of_codes(*struct.unpack(">HH", nclx[1])))
        # Two flags in the box av1C choose 8, 10 or 12 bits.
        bits = {0x40: 10, 0x60: 12}.get(data[data.index(b"av1C") + 6] & 0x60, 8)
        return replace(picture, white=2**bits - 1, is_lossy=True)

    return Header(options.checked_size(*image.size, depth=frames), decode)


def open_jpeg_2000(file: BinaryIO, options: ReadOptions) -> Header:
    image = opened(file, "JPEG2000", options)

    def decode() -> Picture:
        file.seek(0)
        data = bytearray(file.read())
        boxes, encoding = bytes(data[: data.index(_CODESTREAM)]), None
        if box := re.search(rb"(?s)(....)colr([\x01-\x03])..(....)", boxes):
            space = int.from_bytes(box[3], "big")
            if box[2] != b"\1":
                end = box.start() + int.from_bytes(box[1], "big")
                encoding = colour.of_profile(boxes[box.start(3) : end])
                # The decoder would apply the profile, so it is told of sRGB instead.
                data[box.start(2) : box.end()] = struct.pack(">B2xI", 1, _SRGB)
            elif space not in (0, _SRGB, _GREY, _SYCC, _CMYK):
                raise PairError(f"is in JPEG 2000's colour space {space}; convert it to RGB")
        pixels = imagecodecs.jpeg2k_decode(data)
        # The bits, less one, are those of any palette, and otherwise in the marker SIZ.
        palette = re.search(rb"(?s)\0...pclr...(.)", boxes)
        bits = 1 + (palette[1][0] if palette else data[len(boxes) + 42])
        is_cmyk = image.mode == "CMYK"
        return Picture(
            pixels,
            has_alpha=is_last_alpha(pixels) and not is_cmyk,
            white=2**bits - 1 if pixels.dtype.kind == "u" else None,
            is_cmyk=is_cmyk,
            is_lossy=True,
            encoding=encoding,
        )

    return Header(options.checked_size(*image.size), decode)
