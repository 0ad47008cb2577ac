"""PNM and .npy, which hold numbers and say nothing about them."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, ReadOptions


def open_pnm(file: BinaryIO, options: ReadOptions) -> Header:
    from netpbmfile import NetpbmFile

    pnm = NetpbmFile(file)

    def decode() -> Picture:
        # Whatever follows the first image is returned as further frames.
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[0]
        if pixels.dtype.kind == "f":  # PFM runs from the bottom up.
            return Picture(pixels[::-1] * abs(pnm.scale))
        return Picture(~pixels if pixels.dtype == bool else pixels, white=pnm.maxval)

    return Header(options.checked_size(pnm.width, pnm.height), decode)


def open_npy(file: BinaryIO, options: ReadOptions) -> Header:
    array = np.load(file.name, mmap_mode="r")  # Mapped, so that only the chosen frame is read.
    rank = 3 if options.volume and array.ndim > 2 else 2
    if not rank <= array.ndim <= rank + 2 or 0 in array.shape:
        raise PairError(f"has the shape {array.shape}, which is no image's")
    image = array[options.chosen_frame(len(array))] if array.ndim == rank + 2 else array
    if image.ndim == rank:
        image = image[..., None]
    elif options.channel_axis is None and (image.shape[0] <= 4) == (image.shape[-1] <= 4):
        sides = "D, H, W" if rank == 3 else "H, W"
        raise PairError(
            f"has the shape {image.shape}, which could be (C, {sides}) or ({sides}, C); say which "
            f"with --channel-axis first or last" + ", or give --volume" * (array.ndim == 3)
        )
    elif options.channel_axis == "first" or (options.channel_axis is None and len(image) <= 4):
        image = np.moveaxis(image, 0, -1)
    *depth, height, width, channels = image.shape
    size = options.checked_size(width, height, channels, *depth)
    return Header(size, lambda: Picture(np.array(image, order="C"), channels == 4))
