"""EXR and Radiance, which hold linear light."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from halofuse.cli import colour
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Header, Picture, ReadOptions, upright
from halofuse.cli.text import first_few

# The order in which a Radiance file's pixels run, as EXIF's codes from 1.
_RUNS = (b"-Y+X", b"-Y-X", b"+Y-X", b"+Y+X", b"+X-Y", b"-X-Y", b"-X+Y", b"+X+Y")


def _linear(red_to_white: Sequence[float] | None) -> colour.Encoding:
    """Both formats state the white last."""
    if red_to_white is None or len(red_to_white) != 8:
        return colour.LINEAR
    return colour.of_tags(tuple(map(float, (*red_to_white[6:], *red_to_white[:6]))), 1.0)


def _exr_encoding(header: Mapping[str, Any]) -> colour.Encoding:
    """Newer writers name a colour space in place of its chromaticities."""
    name = str(header.get("colorInteropID", "unknown"))
    if "chromaticities" in header or name.startswith(("lin_rec709", "data", "unknown")):
        return _linear(header.get("chromaticities"))
    return colour.Encoding(f"the colour space {name}", curve=name)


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


def open_exr(file: BinaryIO, options: ReadOptions) -> Header:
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
        encoding = _exr_encoding(header) if is_light else None
        return Picture(
            whole[within[1]], has_alpha, is_premultiplied=True, is_light=is_light, encoding=encoding
        )

    return Header(options.checked_size(width, height, len(names)), decode)


def open_radiance(file: BinaryIO, options: ReadOptions) -> Header:
    """As stored: EXPOSURE records a factor that the pixels already have."""
    import imagecodecs

    found = re.match(rb"(?s)(.*?)\n\n([-+][XY]) +(\d+) +([-+][XY]) +(\d+) *\n", file.read(2**16))
    if not found:
        raise ValueError("its header is damaged")
    lines, rows, columns = found[1], int(found[3]), int(found[5])
    if b"FORMAT=32-bit_rle_xyze" in lines:
        raise PairError("holds XYZ; convert it to RGB")
    primaries = re.search(rb"(?m)^PRIMARIES=([-\d. \t]+)$", lines)

    def decode() -> Picture:
        file.seek(found.end())
        pixels = np.empty((rows, columns, 3), np.float32)
        imagecodecs.rgbe_decode(file.read(), header=False, rle=True, out=pixels)
        encoding = _linear([*map(float, primaries[1].split())] if primaries else None)
        turn = _RUNS.index(found[2] + found[4]) + 1
        return Picture(upright(pixels, turn), is_light=True, encoding=encoding)

    return Header(options.checked_size(columns, rows), decode)
