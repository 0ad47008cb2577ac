"""JPEG XL."""

from __future__ import annotations

from typing import BinaryIO

import imagecodecs
import numpy as np

from halofuse.cli import colour
from halofuse.cli.errors import PairError
from halofuse.cli.readers.jxl_header import read_header
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions


def _frame(data: bytes, index: int) -> Pixels:
    pixels: Pixels = imagecodecs.jpegxl_decode(data, 0, keeporientation=True)
    if index:
        # Past the last frame the decoder writes nothing and says nothing, so noise must vanish.
        noise = np.random.default_rng(0).bytes(pixels.nbytes)
        pixels[:] = np.frombuffer(noise, pixels.dtype).reshape(pixels.shape)
        imagecodecs.jpegxl_decode(data, index, keeporientation=True, out=pixels)
        if pixels.tobytes() == noise:
            raise PairError(f"has no frame {index}")
    return pixels


def open_jxl(file: BinaryIO, options: ReadOptions) -> Header:
    header = read_header(file)
    channels = header.colours + header.extra_channels
    size = options.checked_size(header.width, header.height, channels)
    if header.is_cmyk:
        raise PairError("is CMYK, whose black its decoder drops; convert it to RGB")
    if header.is_lossy and header.encoding == colour.UNSEEN:
        raise PairError(
            "is lossy and has an ICC profile, to which its decoder cannot return its colours; "
            "convert it to PNG with djxl"
        )
    if header.is_animated and options.frame is None:
        raise PairError("is an animation; choose a frame with --frame, from 0")
    # imagecodecs labels whatever it writes in over 8 bits as linear. In under 16 that cannot be
    # meant, since linear light would band.
    is_mislabelled = header.encoding == colour.LINEAR and 8 < header.bits < 16

    def decode() -> Picture:
        file.seek(0)
        pixels = _frame(file.read(), (options.frame or 0) if header.is_animated else 0)
        if header.colours == 1 and header.extra_channels and not header.has_alpha:
            pixels = np.moveaxis(pixels, 0, 2)
        return Picture(
            pixels,
            header.has_alpha,
            white=2**header.bits - 1 if pixels.dtype.kind == "u" else None,
            is_premultiplied=header.is_premultiplied,
            is_lossy=header.is_lossy,
            orientation=header.orientation,
            encoding=None if is_mislabelled else header.encoding,
        )

    return Header(size, decode)
