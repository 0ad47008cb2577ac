"""The kinds of file that are read, by name."""

from __future__ import annotations

import mimetypes
import os

FORMATS = (
    "PNG, JPEG, TIFF, WebP, AVIF, JPEG XL, JPEG 2000, BMP, GIF, EXR, Radiance, PNM, NIfTI and .npy"
)
VIDEO = "is a video; write its frames to a folder first, as with `ffmpeg -i VIDEO frames/%05d.png`"
EXTENSIONS = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif"}
    | {".exr", ".hdr", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".npy", ".nii", ".nii.gz"}
    | {".avif", ".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"}
)
_UNREAD = frozenset(
    {".heic", ".heif", ".tga", ".dds", ".qoi", ".psd", ".dpx", ".dng", ".cr2", ".cr3", ".nef"}
    | {".arw", ".dcm", ".nrrd", ".mha", ".mhd", ".mgz", ".fits"}
)


def split(name: str) -> tuple[str, str]:
    """The stem, and the extension in lower case."""
    if name.lower().endswith(".nii.gz"):
        return name[: -len(".nii.gz")], ".nii.gz"
    stem, extension = os.path.splitext(name)
    return stem, extension.lower()


def is_image(name: str) -> bool:
    return split(name)[1] in EXTENSIONS


def is_unread_image(name: str) -> bool:
    return split(name)[1] in _UNREAD


def is_video(name: str) -> bool:
    return (mimetypes.guess_type(name)[0] or "").startswith("video/")
