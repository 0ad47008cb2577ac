"""PNG. Its chunks are sorted here, since each decoder stops at damaged metadata, or misses what
follows the pixels."""

from __future__ import annotations

import io
import struct
import zlib
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple

from halofuse.cli import colour
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions, is_last_alpha

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT")
_TAG_CHUNKS = (b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_SIGNATURE, _END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_HAS_LIBPNG = find_spec("imagecodecs") is not None


class _Chunk(NamedTuple):
    kind: bytes
    whole: memoryview

    @property
    def body(self) -> memoryview:
        return self.whole[8:-4]


def _chunks(data: bytes) -> list[_Chunk]:
    """Those that are sound, and of use."""
    chunks, start = [], len(_SIGNATURE)
    while start + 8 <= len(data) and data[start + 4 : start + 8] != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start)
        whole = memoryview(data)[start : (start := start + length + 12)]
        if zlib.crc32(whole[4:-4]) == int.from_bytes(whole[-4:], "big"):
            chunks += [_Chunk(kind, whole)] * (kind in _PIXEL_CHUNKS + _TAG_CHUNKS)
        elif kind in _PIXEL_CHUNKS:
            fault = "it ends early" if start > len(data) else f"{kind.decode()} fails its checksum"
            raise ValueError(fault)
    return chunks


def _encoding(info: dict[Any, Any], codes: bytes) -> colour.Encoding | None:
    """The tags outrank each other in this order."""
    if len(codes) == 4:
        return colour.of_codes(codes[0], codes[1])
    if encoding := colour.of_profile(info.get("icc_profile")):
        return encoding
    if "srgb" in info:
        return colour.SRGB
    gamma, chromaticities = info.get("gamma"), info.get("chromaticity", ())
    if not gamma and len(chromaticities) != 8:
        return None
    # The standard has writers of sRGB state a gamma of 1 / 2.2, for readers that know no better.
    curve = 1 / gamma if gamma and abs(gamma - 1 / 2.2) > 0.005 else "sRGB"
    return colour.of_tags(chromaticities if len(chromaticities) == 8 else colour.REC_709, curve)


def _tagged(pixels: Pixels, chunks: list[_Chunk]) -> Picture:
    if not (tags := [chunk for chunk in chunks if chunk.kind in _TAG_CHUNKS]):
        return Picture(pixels, is_last_alpha(pixels))
    from PIL import PngImagePlugin

    from halofuse.cli.readers.pillow import tagged

    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Profiles count as text.
    parser = PngImagePlugin.PngStream(io.BytesIO())
    for tag in sorted(tags, key=lambda tag: _TAG_CHUNKS.index(tag.kind)):
        parser.fp = io.BytesIO(tag.body)
        with suppress(Exception):  # It raises nearly every type, and knows no cICP.
            parser.call(tag.kind, 0, len(tag.body))
    # A text may have any key, even that of a tag.
    info = {key: value for key, value in parser.im_info.items() if not isinstance(value, str)}
    codes = next((bytes(tag.body) for tag in tags if tag.kind == b"cICP"), b"")
    return replace(tagged(pixels, parser.im_info), encoding=_encoding(info, codes))


def open_png(file: BinaryIO, options: ReadOptions) -> Header:
    first, width, height, bits, colour_type = struct.unpack(">12x4sIIBB", file.read(26))
    if first != b"IHDR":
        raise ValueError("it does not start with its header")

    def by_pillow(data: bytes, chunks: list[_Chunk]) -> Pixels:
        from halofuse.cli.readers.pillow import frame_of, opened

        # It would leave missing rows black.
        least = height * (1 + (width * bits * _SAMPLES[colour_type] + 7) // 8)
        deflated = b"".join(chunk.body for chunk in chunks if chunk.kind == b"IDAT")
        if len(zlib.decompressobj().decompress(deflated, least)) < least:
            raise ValueError("it ends early")
        image = opened(io.BytesIO(data), "PNG", options)
        return frame_of(image, options.chosen_frame(getattr(image, "n_frames", 1)))

    def decode() -> Picture:
        file.seek(0)
        chunks = _chunks(file.read())
        data = b"".join([_SIGNATURE, *(c.whole for c in chunks if c.kind in _PIXEL_CHUNKS), _END])
        is_animated = any(chunk.kind == b"fdAT" for chunk in chunks)
        if is_animated and bits == 16:
            raise PairError("is a 16-bit animation; save its frames as separate files")
        # Only Pillow composes frames, and it is on every machine; libpng keeps 16 bits, and takes
        # two thirds of the time.
        if is_animated or (bits <= 8 and not _HAS_LIBPNG):
            return _tagged(by_pillow(data, chunks), chunks)
        import imagecodecs

        return _tagged(imagecodecs.png_decode(data), chunks)

    return Header(options.checked_size(width, height), decode)
