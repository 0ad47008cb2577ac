"""Which reader takes a file. Its content decides, since extensions lie."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from typing import BinaryIO

from halofuse.cli.errors import PairError
from halofuse.cli.kinds import FORMATS, VIDEO
from halofuse.cli.readers.picture import Header, ReadOptions

# Each format's first bytes, and its reader, which is imported with its libraries on first use.
_READERS = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", "png.open_png"),
    "JPEG": (rb"\xff\xd8\xff", "jpeg.open_jpeg"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "tiff.open_tiff"),
    "WebP": (rb"RIFF....WEBP", "pillow.open_webp"),
    "GIF": (rb"GIF8[79]a", "pillow.open_gif"),
    "BMP": (rb"BM", "bmp.open_bmp"),
    "AVIF": (rb"....ftyp(....){0,8}avi[fs]", "deep.open_avif"),
    "JPEG 2000": (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "deep.open_jpeg_2000"),
    "JPEG XL": (rb"\xff\x0a|\0\0\0\x0cJXL ", "jxl.open_jxl"),
    "EXR": (rb"v/1\x01", "light.open_exr"),
    "Radiance": (rb"#\?(RADIANCE|RGBE)", "light.open_radiance"),
    "PNM": (rb"P[1-6Ff]", "arrays.open_pnm"),
    "NumPy": (rb"\x93NUMPY", "arrays.open_npy"),
    "NIfTI": (rb".{344}n\+1\0|....n\+2\0|\x1f\x8b", "nifti.open_nifti"),
}
_NOT_IMAGES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the image; run `git lfs pull`",
    b"\x80": "holds pickled objects, which could run code if loaded; use numpy.save",
    b"PK\3\4": "is a zip archive, as from numpy.savez or torch.save; use numpy.save",
}


def _what_it_is(start: bytes) -> str:
    import filetype

    if not start:
        return "is empty"
    if filetype.is_video(start):
        return VIDEO
    hints = (hint for magic, hint in _NOT_IMAGES.items() if start.startswith(magic))
    kind = filetype.guess_extension(start)
    unread = f"is a corrupt or unsupported .{kind} file; halofuse reads {FORMATS}"
    return next(hints, unread if kind else f"is corrupt, or in a format other than {FORMATS}")


def identify(file: BinaryIO) -> tuple[str, Callable[[BinaryIO, ReadOptions], Header]]:
    start = file.read(8192)
    file.seek(0)
    for kind, (magic, reader) in _READERS.items():
        if re.match(magic, start, re.DOTALL):
            module, function = reader.split(".")
            return kind, getattr(import_module(f"{__package__}.{module}"), function)
    raise PairError(_what_it_is(start))
