"""JPEG, through simplejpeg: Pillow has the same libjpeg-turbo, but hides its reports of damage."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from typing import BinaryIO

import simplejpeg

from halofuse.cli.readers.picture import Header, Picture, ReadOptions
from halofuse.cli.readers.pillow import opened, tagged

_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SEQUENTIAL_FRAMES, _SCAN = (0xC0, 0xC1), 0xDA
_JFIF, _FIRST_TAG, _PROFILE, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_LEAST_LENGTHS = {_JFIF: 18, _ADOBE: 16}  # libjpeg passes over shorter ones.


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
        if len(segment) >= _LEAST_LENGTHS.get(marker, 0):
            segments.setdefault(marker, []).append(segment)
    return segments


def _tags(segments: dict[int, list[bytes]]) -> dict[str, bytes]:
    """As Pillow names them. Its own parser would stop at one that is damaged."""

    def bodies(marker: int, label: bytes) -> list[bytes]:
        found = (each for each in segments.get(marker, ()) if each.startswith(label, 4))
        return [each[4 + len(label) :] for each in found]

    # A profile's parts start with their number and their count.
    parts = sorted(bodies(_PROFILE, b"ICC_PROFILE\0"))
    tags = {
        "exif": b"".join(bodies(_FIRST_TAG, b"Exif\0\0")),
        "xmp": b"".join(bodies(_FIRST_TAG, b"http://ns.adobe.com/xap/1.0/\0")),
        "icc_profile": b"".join(part[2:] for part in parts),
    }
    return {key: value for key, value in tags.items() if value}


def open_jpeg(file: BinaryIO, options: ReadOptions) -> Header:
    """The previews and gain maps that trail a camera's picture are not frames of it."""
    segments = _segments(file.read())
    # With nothing left for libjpeg to remark on but the pixels.
    kept = (each for marker, each in segments.items() if marker < _FIRST_TAG or marker == _ADOBE)
    data = b"\xff\xd8" + b"".join(segment for each in kept for segment in each)
    image = opened(io.BytesIO(data), "JPEG", options)

    def decode() -> Picture:
        space = {"L": "GRAY"}.get(image.mode, image.mode)
        pixels = simplejpeg.decode_jpeg(data, space, strict=True)
        if space == "CMYK":  # Inks are stored as Photoshop began to: inverted.
            return replace(tagged(~pixels, _tags(segments)), has_alpha=False, is_cmyk=True)
        return replace(tagged(pixels, _tags(segments)), is_lossy=True)

    return Header(options.checked_size(*image.size), decode)
