"""TIFF: one page, or all of them as a volume."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from halofuse.cli import colour
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, ReadOptions, upright

_LOSSY = ("JPEG", "WEBP")  # within the names of compressions


def _check(page: Any) -> None:
    space = PHOTOMETRIC(page.photometric)
    if space > PHOTOMETRIC.YCBCR:
        raise PairError(f"is in the colour space {space.name}; convert it to RGB")
    if space == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8:
        raise PairError("is a negative (white is zero) of more than 8 bits; save it as a positive")
    if page.imagedepth > 1:
        raise PairError("holds a volume in one page; save it with a page for each slice")
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > page.parent.filehandle.size:
        raise ValueError("it ends early")


def _encoding(page: Any) -> colour.Encoding | None:
    if encoding := colour.of_profile(page.iccprofile):
        return encoding
    with suppress(TypeError, ValueError):  # They are absent or damaged.
        tags = page.tags.valueof("WhitePoint") + page.tags.valueof("PrimaryChromaticities")
        fractions = np.reshape(tags, (8, 2))
        return colour.of_tags(tuple((fractions[:, 0] / fractions[:, 1]).tolist()), "sRGB")
    return None


def _rendered(page: Any, data: bytes, turn: int) -> Picture:
    """By libtiff, which also mirrors the image as its orientation says. That is undone."""
    rgba = imagecodecs.tiff_decode(data, page.index, asrgb=True)
    return Picture(upright(rgba[..., : page.samplesperpixel], (turn - 1) % 4 + 1))


def _check_jpeg(page: Any) -> None:
    """tifffile's decoder hides libjpeg's reports of damage, as Pillow's does."""
    import simplejpeg

    start = (page.jpegtables or b"\xff\xd8").removesuffix(b"\xff\xd9")
    space = "CMYK" if page.shaped[-1] == 4 else "GRAY"
    for part, _ in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if part:
            simplejpeg.decode_jpeg(start + part[2:], space, strict=True)


def _stored(page: Any, data: bytes | None) -> Picture:
    """Without the file's `data` it is not for libtiff, which seeks each page from the first."""
    space, extra = page.photometric, (0, *page.extrasamples)[-1]
    is_cmyk = space == PHOTOMETRIC.SEPARATED
    if page.compression == COMPRESSION.JPEG and page.bitspersample == 8 and page.shaped[-1] != 2:
        _check_jpeg(page)
    # libtiff is twice as fast on LZW. It would refuse or render these, and skip Deflate's checksum.
    if data is None or page.bitspersample % 8 or is_cmyk or page.compression != COMPRESSION.LZW:
        samples = page.asarray(maxworkers=1)
    else:
        samples = imagecodecs.tiff_decode(data, page.index)
    planes = samples.reshape(page.shaped)[:, 0]  # (planes, H, W, interleaved channels)
    pixels = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
    white = 2**page.bitspersample - 1 if pixels.dtype.kind in "bu" else 0
    if space == PHOTOMETRIC.MINISWHITE:
        pixels = np.uint8(white) - pixels
    if space == PHOTOMETRIC.PALETTE:  # Its entries are 256 k or 257 k or, as libtiff allows, all k.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        colours = palette.astype(np.uint8).take(pixels[..., 0], axis=0)
        pixels, white = np.dstack([colours, pixels[..., 1:].astype(np.uint8)]), 255
    return Picture(
        pixels,
        has_alpha=pixels.shape[2] == 4 + is_cmyk or (extra > 0 and pixels.shape[2] > 1),
        white=white if 0 < white < 2**16 else None,
        is_premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
        is_cmyk=is_cmyk,
    )


def _slices(tiff: Any, pages: list[Any], options: ReadOptions) -> Any:
    """The numbers of a volume's pages, as (slices, channels)."""
    if len({(page.shape, page.dtype, page.photometric) for page in pages}) > 1:
        raise PairError("has pages of different sizes or types, which make no volume")
    series = tiff.series[0]
    sides = zip(series.axes, series.shape, strict=True)
    axes = {axis: side for axis, side in sides if axis not in "YXS"}
    numbers = np.arange(len(pages))
    if len(tiff.series) > 1 and axes:
        raise PairError(f"holds {len(tiff.series)} stacks; save each as a file")
    if len(series.shape) - len(pages[0].shape) < 2:
        return numbers[:, None]
    if "Z" not in axes or axes.keys() - set("TZC"):
        raise PairError(f"has the axes {series.axes}, so its depth is in doubt; save one stack")
    order = [list(axes).index(axis) for axis in "TZC" if axis in axes]
    numbers = numbers.reshape(*axes.values()).transpose(order)
    numbers = numbers.reshape([axes.get(axis, 1) for axis in "TZC"])
    return numbers[options.chosen_frame(len(numbers))]


def open_tiff(file: BinaryIO, options: ReadOptions) -> Header:
    tiff = TiffFile(file)
    every_page = [page.aspage() for page in tiff.pages]
    pages = [p for p in every_page if not (p.is_reduced or p.is_mask)] or every_page[:1]
    if tiff.is_imagej and (count := tiff.imagej_metadata.get("images", 1)) > len(pages):
        raise PairError(f"lists {len(pages)} of its {count} pages; save it as a BigTIFF")
    is_stack = options.volume and len(pages) > 1
    if is_stack:
        numbers = _slices(tiff, pages, options)
    else:
        numbers = np.array([[options.chosen_frame(len(pages) or 1, ", or all with --volume")]])
    chosen = [pages[number] for number in numbers.flat]
    first, (depth, planes) = chosen[0], numbers.shape
    channels, turn = planes * first.samplesperpixel, first.tags.valueof("Orientation", 1)
    size = options.checked_size(first.imagewidth, first.imagelength, channels, depth)
    for page in chosen:
        _check(page)
    is_ycbcr = first.photometric == PHOTOMETRIC.YCBCR and first.compression != COMPRESSION.JPEG
    is_fax = COMPRESSION.CCITTRLE <= first.compression <= COMPRESSION.CCITT_T6

    def decode() -> Picture:
        file.seek(0)
        if is_ycbcr or is_fax:
            data = file.read()
            parts = [_rendered(page, data, turn) for page in chosen]
        else:
            parts = [_stored(page, None if is_stack else file.read()) for page in chosen]
        stack = np.stack([part.pixels for part in parts]) if is_stack else parts[0].pixels
        shaped = stack.reshape(depth, planes, *parts[0].pixels.shape).transpose(0, 2, 3, 1, 4)
        return replace(
            parts[0],
            pixels=shaped.reshape(*shaped.shape[:3], math.prod(shaped.shape[3:])),
            is_lossy=any(kind in COMPRESSION(first.compression).name for kind in _LOSSY),
            orientation=turn,
            encoding=_encoding(first),
        )

    return Header(size, decode)
