"""Image files for the command line's tests, and the scores that they should get."""

import struct
import zlib
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import skimage.data
import tifffile
import torch
from PIL import Image

from support import reference


def photograph(height=40, width=56):
    return skimage.data.astronaut()[60 : 60 + height, 150 : 150 + width].copy()


def noisy(image, sigma=0.04, seed=0):
    """A copy with noise of that share of its range."""
    white = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    noise = sigma * white * np.random.RandomState(seed).randn(*image.shape)
    return np.clip(image + noise, 0, white).astype(image.dtype)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_bytes(pixels, claimed_size=None, extra=b"", late=b""):
    """With `extra` chunks before its pixels, and `late` ones after them."""
    pixels = np.atleast_3d(pixels)
    height, width, channels = pixels.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    size = claimed_size or (width, height)
    header = struct.pack(">IIBBBBB", *size, 8 * pixels.itemsize, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(pixels.dtype.newbyteorder(">")))
    chunks = png_chunk(b"IHDR", header) + extra + png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunks + late + png_chunk(b"IEND", b"")


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def truth(pixels):
    return save("truth.npy", np.asarray(pixels))


def save_exr(path, channels, **header):
    planes = {name: np.ascontiguousarray(plane) for name, plane in channels.items()}
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION, **header}, planes).write(str(path))
    return path


_ENCODERS = {
    ".avif": partial(imagecodecs.avif_encode, level=100, speed=10),
    ".jxl": partial(imagecodecs.jpegxl_encode, lossless=True, effort=1),
    ".hdr": imagecodecs.rgbe_encode,
    ".jp2": imagecodecs.jpeg2k_encode,
    ".j2k": partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
}


def save(path, image, **options):
    """An array or a Pillow image, in the format of the extension; without loss if it can."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = path.suffix.lower()
    if isinstance(image, bytes):
        path.write_bytes(image)
    elif isinstance(image, Image.Image):
        image.save(path, lossless=True, exact=True, **options)
    elif kind == ".npy":
        np.save(path, image, **options)
    elif kind == ".png":
        path.write_bytes(png_bytes(image, **options))
    elif kind == ".tif":
        tifffile.imwrite(
            path, image, **{"photometric": "rgb" if image.ndim > 2 else None} | options
        )
    elif kind in _ENCODERS:
        path.write_bytes(_ENCODERS[kind](np.ascontiguousarray(image), **options))
    elif kind == ".exr":
        planes = np.atleast_3d(image).transpose(2, 0, 1)
        save_exr(path, dict(zip("RGBA" if image.ndim > 2 else "Y", planes, strict=False)))
    else:
        save(path, Image.fromarray(image), **options)
    return path


def as_batch(image):
    return torch.from_numpy(np.atleast_3d(image).astype(np.float64)).movedim(-1, 0)[None]


def assert_scores(record, x, y, white, mask=None):
    """A pair's record in the JSON, against the textbook formulas in float64."""
    x, y = as_batch(x) / white, as_batch(y) / white
    mask = None if mask is None else as_batch(mask)
    squares = (x - y).square().numpy()
    error = np.average(squares, weights=None if mask is None else mask.expand_as(x).numpy())
    assert record["error"] is None
    assert record["ssim"] == pytest.approx(reference.ssim(x, y, mask=mask).item(), abs=2e-6)
    assert record["psnr"] == pytest.approx(-10 * np.log10(error), abs=1e-3)
    if min(x.shape[2:]) > 160:
        assert record["ms_ssim"] == pytest.approx(
            reference.ms_ssim(x, y, mask=mask).item(), abs=2e-6
        )
    else:
        assert record["ms_ssim"] is None
