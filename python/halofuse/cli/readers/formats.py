"""One library call decodes each format, to its stored pixels. A library is loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

import filetype
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from halofuse.cli.errors import PairError
from halofuse.cli.pairing import FORMATS, VIDEO
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions
from halofuse.cli.text import first_few

_NOT_IMAGES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the image; run `git lfs pull`",
    b"\x80": "holds pickled objects, which could run code if loaded; use numpy.save",
    b"PK\3\4": "is a zip archive, as from numpy.savez or torch.save; use numpy.save",
}


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """EXIF's codes 5 to 8 are its codes 1 to 4, after a transposition."""
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across]


def _contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _is_last_alpha(pixels: Pixels) -> bool:
    return pixels.shape[2:] in ((2,), (4,))


def _what_it_is(file: BinaryIO) -> str:
    file.seek(0)
    if not (start := file.read(8192)):
        return "is empty"
    if filetype.is_video(start):
        return VIDEO
    hints = (hint for magic, hint in _NOT_IMAGES.items() if start.startswith(magic))
    kind = filetype.guess_extension(start)
    unread = f"is a corrupt or unsupported .{kind} file; halofuse reads {FORMATS}"
    return next(hints, unread if kind else f"is corrupt, or in a format other than {FORMATS}")


def _deep_pixels(kind: str | None, data: bytes) -> tuple[Pixels, int | None]:
    """With their white, which the decoders do not report."""
    import imagecodecs

    if kind == "PNG":
        return imagecodecs.png_decode(data), None
    if kind == "AVIF":  # Two flags in the box av1C choose 8, 10 or 12 bits.
        bits = {0x40: 10, 0x60: 12}.get(data[data.index(b"av1C") + 6] & 0x60, 8)
        # Every frame: given an index, its releases up to 2026.1 write past their array.
        return imagecodecs.avif_decode(data), 2**bits - 1
    pixels = imagecodecs.jpeg2k_decode(data)  # The marker SIZ has the bits, less one.
    bits = data[data.index(b"\xff\x4f\xff\x51") + 42] + 1
    return pixels, 2**bits - 1 if pixels.dtype.kind == "u" else None


def _open_common(file: BinaryIO, options: ReadOptions) -> Header:
    """Pillow reads these headers, and the pixels of the 8-bit formats. It would cut deeper ones."""
    try:
        image = Image.open(file, formats=("PNG", "JPEG", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000"))
    except Image.DecompressionBombError:
        raise options.too_large() from None
    except UnidentifiedImageError:
        raise PairError(_what_it_is(file)) from None
    size = options.checked_size(*image.size)
    # A camera's JPEG may trail previews and gain maps, which Pillow counts as frames.
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    frame = options.chosen_frame(frames)
    is_apng = image.format == "PNG" and frames > 1  # Only Pillow composes its frames.
    if is_apng and "16" in str(image.tile[0].args):
        raise PairError("is a 16-bit animation; save its frames as separate files")

    def decode() -> Picture:
        with image:
            if image.format in ("PNG", "AVIF", "JPEG2000") and not is_apng:
                pixels, white = _deep_pixels(image.format, _contents(file))
                pixels = pixels[frame] if frames > 1 else pixels
            else:
                image.seek(frame)
                mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
                pixels = np.asarray(image.convert(mode + "A" * image.has_transparency_data))
                white = None
            # A PNG's own getexif would decode it again.
            turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        is_cmyk, profile = image.mode == "CMYK", image.info.get("icc_profile")
        has_alpha = _is_last_alpha(pixels) and not is_cmyk
        return Picture(pixels, has_alpha, white, is_cmyk=is_cmyk, orientation=turn, profile=profile)

    return Header(size * (frames if image.format == "AVIF" else 1), decode)


def _open_jxl(file: BinaryIO, options: ReadOptions) -> Header:
    """The decoder has no call for the header alone, and turns the image itself."""
    import imagecodecs

    pixels = imagecodecs.jpegxl_decode(_contents(file), keeporientation=options.ignore_exif)
    frames = pixels if pixels.ndim > 3 or (pixels.shape[2:] or (1,))[0] > 4 else pixels[None]
    image = frames[options.chosen_frame(len(frames))]
    size = options.checked_size(image.shape[1], image.shape[0])
    return Header(size, lambda: Picture(image, _is_last_alpha(image)))


def _open_tiff(file: BinaryIO, options: ReadOptions) -> Header:
    import imagecodecs
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

    every_page = [page.aspage() for page in TiffFile(file).pages]
    pages = [p for p in every_page if not (p.is_reduced or p.is_mask)] or every_page[:1]
    page = pages[options.chosen_frame(len(pages) or 1)]
    size = options.checked_size(page.imagewidth, page.imagelength, page.samplesperpixel)
    space, turn = PHOTOMETRIC(page.photometric), page.tags.valueof("Orientation", 1)
    is_cmyk, extra = space == PHOTOMETRIC.SEPARATED, (0, *page.extrasamples)[-1]
    if space > PHOTOMETRIC.YCBCR:
        raise PairError(f"is in the colour space {space.name}; convert it to RGB")
    if space == PHOTOMETRIC.MINISWHITE and page.bitspersample > 8:
        raise PairError("is a negative (white is zero) of more than 8 bits; save it as a positive")
    if page.imagedepth > 1:
        raise PairError("holds a volume, not a flat image")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > (
        os.fstat(file.fileno()).st_size
    ):
        raise ValueError("it ends early")

    def rendered() -> Picture:
        """By libtiff, which also mirrors the image as its orientation says. That is undone."""
        rgba = imagecodecs.tiff_decode(_contents(file), page.index, asrgb=True)
        pixels = upright(rgba[..., : page.samplesperpixel], (turn - 1) % 4 + 1)
        return Picture(pixels, orientation=turn, profile=page.iccprofile)

    def stored() -> Picture:
        # libtiff is twice as fast on LZW, but its binding would refuse or render these.
        if page.bitspersample % 8 or is_cmyk or page.compression == COMPRESSION.JPEG:
            samples = page.asarray(maxworkers=1)
        else:
            samples = imagecodecs.tiff_decode(_contents(file), page.index)
        planes = samples.reshape(page.shaped)[:, 0]  # (planes, H, W, interleaved channels)
        pixels = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        white = 2**page.bitspersample - 1 if pixels.dtype.kind in "bu" else 0
        if space == PHOTOMETRIC.MINISWHITE:
            pixels = np.uint8(white) - pixels
        if space == PHOTOMETRIC.PALETTE:  # Its entries are written as 256 k or as 257 k.
            colours = (page.colormap.T >> 8).astype(np.uint8).take(pixels[..., 0], axis=0)
            pixels, white = np.dstack([colours, pixels[..., 1:].astype(np.uint8)]), 255
        return Picture(
            pixels,
            has_alpha=pixels.shape[2] == 4 + is_cmyk or (extra > 0 and pixels.shape[2] > 1),
            white=white if 0 < white < 2**16 else None,
            is_premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
            is_cmyk=is_cmyk,
            orientation=turn,
            profile=page.iccprofile,
        )

    is_ycbcr = space == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    is_fax = COMPRESSION.CCITTRLE <= page.compression <= COMPRESSION.CCITT_T6
    return Header(size, rendered if is_ycbcr or is_fax else stored)


def _open_pnm(file: BinaryIO, options: ReadOptions) -> Header:
    from netpbmfile import NetpbmFile

    pnm = NetpbmFile(file)

    def decode() -> Picture:
        # Whatever follows the first image is returned as further frames.
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[0]
        if pixels.dtype.kind == "f":  # PFM runs from the bottom up.
            return Picture(pixels[::-1] * abs(pnm.scale))
        return Picture(~pixels if pixels.dtype == bool else pixels, white=pnm.maxval)

    return Header(options.checked_size(pnm.width, pnm.height), decode)


def _exr_channels(names: Sequence[str], wanted: str | None) -> tuple[list[str], bool]:
    """The channels of one layer, in order, and whether the last is alpha."""
    if wanted and wanted in names:
        return [wanted], False
    layers: dict[str, dict[str, str]] = {}
    for name in names:
        layer, _, channel = name.rpartition(".")
        layers.setdefault(layer, {})[channel.upper()] = name
    channels = layers.get(wanted or (next(iter(layers)) if len(layers) == 1 else ""))
    if channels is None:
        choices = first_few([layer for layer in layers if layer] or list(names), 8)
        problem = "has several layers" if wanted is None else f"has no layer {wanted}"
        raise PairError(f"{problem}; choose with --layer from {choices}")
    if "RY" in channels:
        raise PairError("holds luminance and chroma; convert it to RGB")
    alpha = [channels.pop("A")] if "A" in channels and len(channels) > 1 else []
    # Depth may stand beside the colours, and is not one of them.
    order = next((kind for kind in ("RGB", "XYZ") if channels.keys() >= set(kind)), None)
    return [channels[name] for name in order or sorted(channels)] + alpha, bool(alpha)


def _open_exr(file: BinaryIO, options: ReadOptions) -> Header:
    import OpenEXR

    parts = OpenEXR.File(file, header_only=True).parts
    header = parts[frame := options.chosen_frame(len(parts))].header
    if header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
        raise PairError("holds deep data, not a flat image")
    names, has_alpha = _exr_channels([each.name for each in header["channels"]], options.layer)
    # The stored window may be a crop of the displayed one, or overscan around it. Both are (x, y).
    stored, shown = (np.array(header[key], np.int64) for key in ("dataWindow", "displayWindow"))
    first, last = np.minimum(stored[0], shown[0]), np.maximum(stored[1], shown[1])
    width, height = map(int, last - first + 1)

    def decode() -> Picture:
        file.seek(0)
        read = OpenEXR.File(file, separate_channels=True).parts
        if len(read) < len(parts):
            raise ValueError("its pixels cannot be decoded")
        pixels = np.dstack([read[frame].channels[name].pixels for name in names])
        is_light = pixels.dtype.kind == "f"
        whole = np.zeros((height, width, len(names)), np.float32 if is_light else pixels.dtype)
        within = [np.s_[a[1] : b[1] + 1, a[0] : b[0] + 1] for a, b in (stored, shown) - first]
        whole[within[0]] = pixels
        return Picture(whole[within[1]], has_alpha, is_premultiplied=True, is_linear=is_light)

    return Header(options.checked_size(width, height, len(names)), decode)


def _open_npy(file: BinaryIO, options: ReadOptions) -> Header:
    array = np.load(file.name, mmap_mode="r")  # Mapped, so that only the chosen frame is read.
    shape = array.shape
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise PairError(f"has the shape {shape}, which is no image's")
    image = array[options.chosen_frame(shape[0])] if len(shape) == 4 else np.atleast_3d(array)
    if len(shape) > 2:
        if options.channel_axis is None and (shape[-3] <= 4) == (shape[-1] <= 4):
            raise PairError(
                f"has the shape {shape[-3:]}, which could be (C, H, W) or (H, W, C); "
                f"say which with --channel-axis first or last"
            )
        if options.channel_axis == "first" or (options.channel_axis is None and shape[-3] <= 4):
            image = image.transpose(1, 2, 0)
    height, width, channels = image.shape
    size = options.checked_size(width, height, channels)
    return Header(size, lambda: Picture(np.array(image, order="C"), channels == 4))


_READERS = {
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): _open_tiff,
    (b"\xff\x0a", b"\0\0\0\x0cJXL "): _open_jxl,
    (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6", b"PF", b"Pf"): _open_pnm,
    (b"v/1\1",): _open_exr,
    (b"\x93NUMPY",): _open_npy,
}


def reader_for(start: bytes) -> Callable[[BinaryIO, ReadOptions], Header]:
    return next((read for magic, read in _READERS.items() if start.startswith(magic)), _open_common)
