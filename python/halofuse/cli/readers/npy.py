"""NumPy's .npy files."""

from __future__ import annotations

import math
import os
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, ReadOptions

PICKLED = "holds pickled objects, which could run code if loaded; save a plain array of numbers"


def _has_channels_first(shape: tuple[int, ...], options: ReadOptions) -> bool:
    """Of three axes, an end that is at most 4 long is the channels."""
    if options.channel_axis is not None:
        return options.channel_axis == "first"
    if (shape[0] <= 4) == (shape[2] <= 4):
        raise PairError(
            f"has the shape {shape}, which could be (C, H, W) or (H, W, C); "
            f"say which with --channel-axis first or last"
        )
    return shape[0] <= 4


def open_array(file: BinaryIO, options: ReadOptions, _resources: ExitStack) -> Header:
    is_first_version = npy_format.read_magic(file) == (1, 0)
    shape, is_fortran, dtype = (
        npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    )(file)
    if dtype.hasobject:
        raise PairError(PICKLED)
    if dtype.kind not in "buif":
        raise PairError(f"holds {dtype}, not real numbers")
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise PairError(f"has the shape {shape}, which is no image's")

    # (H, W) and (H, W, C) are views of (N, H, W, C), and (C, H, W) of (N, C, H, W).
    batch_shape = (1, *shape, 1) if len(shape) == 2 else (1, *shape)[-4:]
    channels_first = len(shape) > 2 and _has_channels_first(shape[-3:], options)
    axes = (1, 2, 0) if channels_first else (0, 1, 2)
    height, width, channels = (batch_shape[1 + axis] for axis in axes)
    pixels = options.checked_size(width, height, channels)
    frame = options.chosen_frame(batch_shape[0])
    start = file.tell()
    if os.fstat(file.fileno()).st_size < start + math.prod(shape) * dtype.itemsize:
        raise ValueError("it ends early")

    def decode() -> Picture:
        # Mapped, so that only the chosen frame is read.
        batch = np.memmap(file, dtype, "r", start, batch_shape, "F" if is_fortran else "C")
        image = np.array(batch[frame].transpose(axes), dtype.newbyteorder("="))
        return Picture(image * np.uint8(255) if dtype.kind == "b" else image, channels == 4)

    return Header(pixels, decode)
