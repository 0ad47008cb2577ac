"""PNG, TIFF, EXR and PNM at their full depth, through OpenImageIO."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import OpenImageIO as oiio  # noqa: N813 - its own convention

from halofuse.cli.errors import PairError
from halofuse.cli.readers import shallow
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions
from halofuse.cli.text import first_few

# TIFF's photometric interpretations.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_PNG_DEPTH_OFFSET = 24
# libjpeg's warnings that mean lost pixels. Its others, of padding and so on, come from sound files.
_JPEG_DAMAGE = re.compile(r"premature end of data segment|bad \w+ code|instead of RST")


def configure() -> None:
    """Pairs are decoded in parallel already, and the pixel limit is ours."""
    oiio.attribute("threads", 1)
    oiio.attribute("exr_threads", -1)
    oiio.attribute("imageinput:strict", 1)
    oiio.attribute("limits:imagesize_MB", 0)


def _opened(file: BinaryIO, format_name: str, resources: ExitStack) -> Any:
    try:
        name = os.fsencode(file.name).decode()
    except UnicodeDecodeError:  # OpenImageIO takes only UTF-8.
        name = f"/dev/fd/{file.fileno()}"
    as_stored = oiio.ImageSpec()
    as_stored["oiio:UnassociatedAlpha"] = 1
    as_stored["oiio:reorient"] = 0
    source = oiio.ImageInput.open(name, as_stored)
    if source is None:
        raise ValueError(oiio.geterror())
    resources.callback(source.geterror)  # Or it would print what is left when it is destroyed.
    resources.callback(source.close)
    if source.format_name() != format_name:
        raise ValueError("its header is not understood")
    return source


def _seek_frame(source: Any, options: ReadOptions) -> tuple[int, Any]:
    """The chosen page or part, and its header."""
    frames = 1
    while source.seek_subimage(frames, 0):
        frames += 1
    frame = options.chosen_frame(frames)
    source.seek_subimage(frame, 0)
    source.geterror()
    spec = source.spec()
    if spec.deep or spec.depth > 1:
        raise PairError("holds deep or volume data, not a flat image")
    return frame, spec


def _read(source: Any, frame: int, channels: range, dtype: str = "unknown") -> Pixels:
    pixels: Pixels | None = source.read_image(frame, 0, channels.start, channels.stop, dtype)
    # Some damage is reported beside an array that is only partly filled.
    if (message := source.geterror()) or pixels is None:
        raise ValueError(message or "its pixels cannot be decoded")
    return np.atleast_3d(pixels)


def _header(source: Any, frame: int, spec: Any, options: ReadOptions) -> Header:
    def decode() -> Picture:
        return Picture(
            _read(source, frame, range(spec.nchannels)),
            has_alpha=spec.nchannels == 4 or spec.alpha_channel == spec.nchannels - 1 > 0,
            orientation=spec.get_int_attribute("Orientation", 1),
        )

    return Header(options.checked_size(spec.width, spec.height, spec.nchannels), decode)


def open_png(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    # OpenImageIO would pass an animation off as its first frame.
    with shallow.opened(file, options) as image:
        options.checked_size(*image.size)
        is_animated = shallow.frames_of(image) > 1
    if is_animated:
        file.seek(_PNG_DEPTH_OFFSET)
        if file.read(1) == bytes([16]):
            raise PairError("is a 16-bit animation; save its frames as separate files")
        return shallow.open_image(file, options, resources)
    source = _opened(file, "png", resources)
    return _header(source, 0, source.spec(), options)


def open_jpeg(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    """Pillow's pixels. It fills a gap in the data without a word, so OpenImageIO looks for one."""
    header = shallow.open_image(file, options, resources)

    def decode() -> Picture:
        picture = header.decode()
        try:
            _read(_opened(file, "jpeg", resources), 0, range(picture.pixels.shape[2]))
        except ValueError as error:
            if damage := _JPEG_DAMAGE.search(str(error)):
                raise ValueError(damage[0]) from None
        return picture

    return Header(header.pixels, decode)


def open_pnm(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    source = _opened(file, "pnm", resources)
    return _header(source, 0, source.spec(), options)


def open_tiff(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    source = _opened(file, "tiff", resources)
    frame, spec = _seek_frame(source, options)
    photometric = spec.get_int_attribute("tiff:PhotometricInterpretation", _BLACK_IS_ZERO)
    if photometric == _PALETTE:
        # Its 16-bit entries are written as 256 k or as 257 k. Only Pillow gets k from both.
        return shallow.open_image(file, options, resources)
    if photometric == _WHITE_IS_ZERO and spec.channel_bytes() > 1:
        raise PairError("is a negative (white is zero) of more than 8 bits; save it as a positive")
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _CMYK, _YCBCR):
        space = spec.get_string_attribute("tiff:ColorSpace", f"number {photometric}")
        raise PairError(f"is in the colour space {space}; convert it to RGB")
    header = _header(source, frame, spec, options)
    is_associated = spec.alpha_channel > 0 and not spec.get_int_attribute("oiio:UnassociatedAlpha")

    def decode() -> Picture:
        picture = header.decode()
        # Alpha of no declared kind, as OpenCV writes it, is reported as associated too. But
        # integers that were multiplied by it cannot exceed it.
        is_premultiplied = is_associated and (
            picture.pixels.dtype.kind == "f" or (picture.colour <= picture.pixels[..., -1:]).all()
        )
        return replace(
            picture, is_premultiplied=bool(is_premultiplied), was_cmyk=photometric == _CMYK
        )

    return Header(header.pixels, decode)


def _exr_channels(names: Sequence[str], wanted: str | None) -> tuple[list[int], bool]:
    """The channels of one layer, in order, and whether the last is alpha."""
    layers: dict[str, dict[str, int]] = {}
    for index, name in enumerate(names):
        layer, _, channel = name.rpartition(".")
        layers.setdefault(layer, {})[channel.upper()] = index
    if wanted in names:
        return [names.index(wanted)], False
    if wanted is None and len(layers) == 1:
        wanted = next(iter(layers))
    channels = layers.get(wanted or "")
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


def _in_display_window(pixels: Pixels, spec: Any) -> Pixels:
    """EXR stores only its data window, which may be a crop of the image or overscan around it."""
    top, left = spec.y - spec.full_y, spec.x - spec.full_x
    if (top, left, spec.height, spec.width) == (0, 0, spec.full_height, spec.full_width):
        return pixels
    whole = np.zeros((spec.full_height, spec.full_width, pixels.shape[2]), pixels.dtype)
    target, stored = whole[max(top, 0) :, max(left, 0) :], pixels[max(-top, 0) :, max(-left, 0) :]
    rows, columns = map(min, target.shape[:2], stored.shape[:2])
    target[:rows, :columns] = stored[:rows, :columns]
    return whole


def open_exr(file: BinaryIO, options: ReadOptions, resources: ExitStack) -> Header:
    source = _opened(file, "openexr", resources)
    frame, spec = _seek_frame(source, options)
    channels, has_alpha = _exr_channels(spec.channelnames, options.layer)
    span = range(min(channels), max(channels) + 1)

    def decode() -> Picture:
        # Asked for floats, OpenImageIO would scale an integer channel, such as an ID, to [0, 1].
        are_integers = all(str(spec.channelformat(channel)) == "uint" for channel in channels)
        pixels = _read(source, frame, span, "uint" if are_integers else "float")
        if channels != list(span):
            pixels = pixels[..., [channel - span.start for channel in channels]]
        whole = _in_display_window(pixels, spec)
        return Picture(whole, has_alpha, is_premultiplied=True, is_linear=not are_integers)

    width, height = max(spec.width, spec.full_width), max(spec.height, spec.full_height)
    return Header(options.checked_size(width, height, len(span)), decode)
