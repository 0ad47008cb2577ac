"""JPEG, through simplejpeg: Pillow has the same libjpeg-turbo, but hides its reports of damage."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from typing import BinaryIO

from halofuse.cli.readers.picture import Header, Picture, ReadOptions
from halofuse.cli.readers.pillow import opened, tagged

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SEQUENTIAL_FRAMES, _SCAN, _JFIF, _FIRST_TAG, _ADOBE = (0xC0, 0xC1), 0xDA, 0xE0, 0xE1, 0xEE


def _segments(data: bytes) -> dict[int, list[bytes]]:
    """By marker, without any padding between them. The first scan runs to the end of the file."""
    segments: dict[int, list[bytes]] = {}
    end = 2
    while _SCAN not in segments:
        if not (found := _MARKER.search(data, end)):
            raise ValueError("it ends early")
        marker, end = found[1][0], found.start(2) + max(2, int.from_bytes(found[2], "big"))
        segment = data[found.start() : end]
        if marker == _JFIF and segment[4:9] == b"JFIF\0":
            segment = segment[:9] + b"\1" + segment[10:]  # Only this version passes without remark.
        if marker == _SCAN:
            if any(frame in segments for frame in _SEQUENTIAL_FRAMES):
                segment = segment[:-3] + b"\0\x3f\0"  # Some phones zero these constants.
            segment += data[end:]
        segments.setdefault(marker, []).append(segment)
    return segments


def _without_tags(data: bytes) -> bytes:
    """With nothing left for libjpeg to remark on but the pixels."""
    kept = (each for m, each in _segments(data).items() if m < _FIRST_TAG or m == _ADOBE)
    return data[:2] + b"".join(segment for each in kept for segment in each)


def open_jpeg(file: BinaryIO, options: ReadOptions) -> Header:
    data = file.read()
    # The previews and gain maps that trail a camera's picture are not frames of it.
    image = opened(io.BytesIO(data), "JPEG", options)

    def decode() -> Picture:
        import simplejpeg

        space = {"L": "GRAY"}.get(image.mode, image.mode)
        pixels = simplejpeg.decode_jpeg(_without_tags(data), space, strict=True)
        if space == "CMYK":  # Inks are stored as Photoshop began to: inverted.
            return replace(tagged(~pixels, image.info), has_alpha=False, is_cmyk=True)
        return replace(tagged(pixels, image.info), is_lossy=True)

    return Header(options.checked_size(*image.size), decode)
