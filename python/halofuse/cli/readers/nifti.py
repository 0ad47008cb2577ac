"""NIfTI, through nibabel."""

from __future__ import annotations

import gzip
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Grid, Header, Picture, ReadOptions


def open_nifti(file: BinaryIO, options: ReadOptions) -> Header:
    is_compressed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = gzip.GzipFile(fileobj=file) if is_compressed else file
    start = stream.read(348)
    stream.seek(0)
    if start[344:] != b"n+1\0" and start[4:8] != b"n+2\0":
        raise PairError("is compressed with gzip, and is no NIfTI file; unpack it")
    import nibabel

    kind = nibabel.Nifti1Image if start[344:] == b"n+1\0" else nibabel.Nifti2Image
    image = kind.from_stream(stream)
    shape: tuple[int, ...] = (*image.shape, 1, 1, 1)
    width, height, depth, frames, *rest = shape
    if max(rest, default=1) > 1:
        raise PairError(f"has the shape {image.shape}; save one component of it")
    frame = options.chosen_frame(frames)

    def decode() -> Picture:
        index = (*[slice(None)] * 3, frame, *[0] * len(rest))[: len(image.shape)]
        voxels = image.dataobj[index].reshape(width, height, depth).T  # with any slope and offset
        while is_compressed and stream.read(2**20):  # The checksum is at the end.
            pass
        if voxels.dtype.names:  # RGB
            voxels = structured_to_unstructured(voxels)
        elif voxels.dtype.kind == "u" and voxels.itemsize == 2:
            voxels = voxels.astype(np.float32)  # A scanner's units have no white at 65535.
        voxels = voxels.reshape(depth, height, width, -1)
        grid = None
        if image.header["sform_code"] or image.header["qform_code"]:
            axes = "".join(code or "?" for code in nibabel.aff2axcodes(image.affine))
            grid = Grid(axes, image.affine)
        return Picture(voxels, has_alpha=voxels.shape[-1] == 4, grid=grid)

    return Header(options.checked_size(width, height, depth=depth), decode)
