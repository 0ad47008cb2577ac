"""WebP and GIF, and what the other readers take from Pillow: headers, metadata and frames."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from halofuse.cli import colour
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions, is_last_alpha


def opened(file: BinaryIO, kind: str, options: ReadOptions) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = options.max_pixels  # A GIF's frames can outgrow its header.
    try:
        return Image.open(file, formats=[kind])
    except Image.DecompressionBombError:
        raise options.too_large() from None
    except UnidentifiedImageError:
        raise ValueError("its header cannot be read") from None


def frame_of(image: Image.Image, index: int) -> Pixels:
    """In 8 bits, composed with the frames before it."""
    image.seek(index)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image.convert(mode + "A" * image.has_transparency_data))


def tagged(pixels: Pixels, info: Mapping[Any, Any]) -> Picture:
    """With the profile and the orientation in an image's `info`. Damaged ones count as absent."""
    encoding, orientation = colour.of_profile(info.get("icc_profile")), 1
    holder = Image.Image()
    holder.info = dict(info)
    with suppress(Exception):  # Pillow's parser raises nearly every type.
        exif = holder.getexif()
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        # Cameras embed no profile for Adobe RGB, but name their standard's rule for it.
        if not encoding and exif.get_ifd(ExifTags.IFD.Interop).get(1) == "R03":
            encoding = colour.ADOBE_RGB
    return Picture(pixels, is_last_alpha(pixels), orientation=orientation, encoding=encoding)


def _open_frames(image: Image.Image, options: ReadOptions, is_lossy: bool) -> Header:
    size = options.checked_size(*image.size)
    frame = options.chosen_frame(getattr(image, "n_frames", 1))
    return Header(
        size, lambda: replace(tagged(frame_of(image, frame), image.info), is_lossy=is_lossy)
    )


def open_gif(file: BinaryIO, options: ReadOptions) -> Header:
    return _open_frames(opened(file, "GIF", options), options, is_lossy=False)


def open_webp(file: BinaryIO, options: ReadOptions) -> Header:
    is_lossy = b"VP8L" not in file.read()
    return _open_frames(opened(file, "WEBP", options), options, is_lossy)
