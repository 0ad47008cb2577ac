"""JPEG, WebP, BMP and GIF, through Pillow."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from halofuse.cli.readers.picture import Header, Picture, ReadOptions

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")


@contextmanager
def configured(options: ReadOptions) -> Iterator[None]:
    """Pillow's own limit stays on, because a later frame of a GIF can outgrow the header's size."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, options.max_pixels
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of large sizes, and of odd metadata
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def opened(file: BinaryIO, options: ReadOptions) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise options.too_large() from None
    except UnidentifiedImageError:
        raise ValueError("its header is not understood") from None


def frames_of(image: Image.Image) -> int:
    """A camera's JPEG may trail previews and gain maps, which Pillow counts as frames."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def open_image(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    image = resources.enter_context(opened(file, options))
    pixels = options.checked_size(*image.size)
    frame = options.chosen_frame(frames_of(image))

    def decode() -> Picture:
        image.seek(frame)
        image.load()
        has_alpha = image.has_transparency_data
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * has_alpha
        return Picture(
            np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))),
            has_alpha=has_alpha,
            was_cmyk=image.mode == "CMYK",
            orientation=image.getexif().get(ExifTags.Base.Orientation, 1),
        )

    return Header(pixels, decode)
