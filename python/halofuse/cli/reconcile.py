"""Two pictures to two arrays that can be compared. Where that takes a guess, a flag must say."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from halofuse.cli.colour import LINEAR, SRGB, Encoding, in_srgb
from halofuse.cli.conventions import Range
from halofuse.cli.errors import PairError, missing_package
from halofuse.cli.levels import FULL_SCALE, SLACK, check_finite, full_scale, ranges_of
from halofuse.cli.readers.picture import Picture, Pixels

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_STUDIO_BLACK, _STUDIO_SPAN = 16 / 255, 219 / 255
_CONVERSIONS = ("rgb", "luma", "y")
_BACKGROUNDS = {"white": 1.0, "black": 0.0}

Real = np.dtype[np.floating]


@dataclass(frozen=True)
class Choices:
    data_range: tuple[Range, ...] = ()
    alpha: str | None = None
    channels: str | None = None
    colour: str | None = None  # "stored" or "srgb"
    colour_of_light: str | None = None  # the same, for a pair with an EXR or Radiance file
    needs_black: bool = False  # for what is done with the arrays


class Stencil(NamedTuple):
    """A mask that multiplies both images, and the grey level that shows where it is black."""

    cover: Pixels
    background: float


class Comparable(NamedTuple):
    """Both (H, W, C) or (D, H, W, C), with the same white."""

    x: Pixels
    y: Pixels
    white: float

    def in_unit_range(self) -> tuple[Pixels, Pixels]:
        real = np.dtype(np.float32)
        x, y = (_Side(pixels, self.white).in_unit_range(real) for pixels in (self.x, self.y))
        return x, y


class _Side(NamedTuple):
    pixels: Pixels
    white: float

    def in_unit_range(self, real: Real) -> Pixels:
        """A true division, so that 8-bit k, 16-bit 257 k and the float k / 255 come out equal."""
        if self.white == 1:
            return self.pixels.astype(real, copy=False)
        scaled: Pixels = np.divide(self.pixels, self.white, dtype=real)
        return scaled


def _without_inks(picture: Picture, choices: Choices) -> Picture:
    """Each ink, and black, takes its share of the light."""
    if choices.channels not in _CONVERSIONS or choices.colour == "srgb":
        raise PairError(
            f"{picture.name} is CMYK, whose colours depend on a printer's profile; "
            f"--channels rgb converts it without one, but not beside --color srgb"
        )
    white, stored = full_scale(picture) or 1.0, picture.pixels
    light = (white - stored[..., :3]) * (1 - stored[..., 3:4] / white)
    rgb = (light if stored.dtype.kind == "f" else np.rint(light)).astype(stored.dtype)
    pixels = np.concatenate([rgb, stored[..., 4:]], axis=-1)
    return replace(picture, pixels=pixels, is_cmyk=False, encoding=None)


def _encoding(picture: Picture, other: Picture) -> Encoding:
    """An untagged file is sRGB, but bare numbers beside a renderer's light are that too."""
    is_bare = picture.pixels.dtype not in FULL_SCALE
    return picture.encoding or (LINEAR if is_bare and other.is_light else SRGB)


def _check_encodings(a: Picture, b: Picture) -> None:
    of_a, of_b = _encoding(a, b), _encoding(b, a)
    if not of_a.agrees_with(of_b):
        converts = ", and --color srgb converts them" * (of_a.is_convertible & of_b.is_convertible)
        raise PairError(
            f"colours differ: {a.name} has {of_a.name}, {b.name} {of_b.name}; "
            f"--color stored compares their values as they are{converts}"
        )


def _opaque(picture: Picture, white: float) -> float:
    return full_scale(picture) or (1.0 if picture.pixels[..., -1].max() <= 1 + SLACK else white)


def _in_unit_range(picture: Picture, levels: Range, real: Real) -> Picture:
    """A range with a black is a window, to which the colours are clipped."""
    white, black = levels
    pixels = picture.pixels.astype(real)
    if picture.has_alpha:
        pixels[..., -1] /= _opaque(picture, white)
    unit = replace(picture, pixels=pixels, white=None)
    if black is None:
        unit.colour[:] /= white
    else:
        unit.colour[:] = ((unit.colour - black) / (white - black)).clip(0, 1)
    return unit


def _in_srgb(picture: Picture) -> Picture:
    """Of floats with white at 1. As in a PNG, the result is not multiplied by alpha."""
    if picture.encoding is None or picture.encoding == SRGB:
        return picture
    if not picture.encoding.is_convertible:
        raise PairError(
            f"{picture.name} has {picture.encoding.name}, which --color srgb cannot convert; "
            f"convert it first, or compare the values as they are with --color stored"
        )
    converted = replace(picture, pixels=picture.pixels.copy(), is_premultiplied=False)
    if picture.has_alpha and picture.is_premultiplied:
        alpha = picture.pixels[..., -1:]
        converted.colour[:] /= np.where(alpha > 0, alpha, 1)
    converted.colour[:] = in_srgb(converted.colour, picture.encoding)
    return replace(converted, encoding=SRGB, is_light=False)


def _levelled(a: Picture, b: Picture, choices: Choices, real: Real) -> list[tuple[Picture, float]]:
    """Each with black at 0 and colours that mean the same, beside its white."""
    choice = choices.colour_of_light if a.is_light or b.is_light else choices.colour
    if choice is None:
        _check_encodings(a, b)
    converts = choice == "srgb"
    # Light needs no range for this: what is past 1 is clipped, as a renderer does for a PNG.
    pictures = [_in_srgb(p) if converts and p.is_light else p for p in (a, b)]
    ranges = ranges_of(pictures[0], pictures[1], choices.data_range, choices.needs_black)
    levelled = []
    for picture, levels in zip(pictures, ranges, strict=True):
        if converts and picture.encoding not in (None, SRGB):
            levelled.append((_in_srgb(_in_unit_range(picture, levels, real)), 1.0))
        elif levels.black is not None:
            levelled.append((_in_unit_range(picture, levels, real), 1.0))
        else:
            levelled.append((picture, levels.white))
    return levelled


def _flattened(picture: Picture, white: float, choices: Choices, real: Real) -> _Side:
    """Without an alpha channel."""
    if not picture.has_alpha or choices.channels == "all":
        return _Side(picture.pixels, white)
    colour, alpha = _Side(picture.colour, white), picture.pixels[..., -1:]
    opaque = _opaque(picture, white)
    if choices.alpha == "ignore" or alpha.min() == alpha.max() == opaque:
        return colour
    if choices.alpha is None:
        raise PairError(
            f"{picture.name} has transparent pixels; choose a background with --alpha white or "
            f"black, drop alpha with --alpha ignore, or score it too with --channels all"
        )
    cover = _Side(alpha, opaque).in_unit_range(real)
    front = colour.in_unit_range(real) * (1 if picture.is_premultiplied else cover)
    return _Side(front + _BACKGROUNDS[choices.alpha] * (1 - cover), 1.0)


def _stencilled(side: _Side, stencil: Stencil, real: Real) -> _Side:
    cover = stencil.cover[..., None].astype(real)
    return _Side(side.in_unit_range(real) * cover + stencil.background * (1 - cover), 1.0)


def _is_grey(pixels: Pixels) -> bool:
    return pixels.shape[-1] == 1 or bool((pixels[..., 1:] == pixels[..., :1]).all())


def _in_channels(side: _Side, name: str, wanted: str, real: Real) -> _Side:
    *size, channels = side.pixels.shape
    if channels not in (1, 3):
        raise PairError(f"{name} has {channels} channels, which cannot be made {wanted}")
    if wanted == "rgb":
        return _Side(np.broadcast_to(side.pixels, (*size, 3)), side.white)
    if _is_grey(side.pixels):
        luma = _Side(side.pixels[..., :1], side.white)
    else:
        planes = np.split(side.in_unit_range(real), 3, axis=-1)
        luma = _Side(_LUMA[0] * planes[0] + _LUMA[1] * planes[1] + _LUMA[2] * planes[2], 1.0)
    if wanted == "luma":
        return luma
    return _Side(_STUDIO_BLACK + _STUDIO_SPAN * luma.in_unit_range(real), 1.0)


def _common_channels(sides: list[_Side], names: list[str], choice: str | None) -> str | None:
    """What both must be converted to, if anything."""
    counts = [side.pixels.shape[-1] for side in sides]
    if choice == "y" and counts == [1, 1]:
        return None  # BasicSR and the MATLAB scripts before it take two grey files for Y already.
    if choice in _CONVERSIONS:
        return choice
    if counts[0] == counts[1]:
        return None
    if sorted(counts) != [1, 3]:
        raise PairError(f"channels differ: {names[0]} has {counts[0]}, {names[1]} {counts[1]}")
    if all(_is_grey(side.pixels) for side in sides):
        return "luma"
    raise PairError(
        f"{names[counts.index(1)]} is grey and its partner is in colour; --channels luma compares "
        f"their brightness, and --channels rgb the grey with each colour"
    )


def reconcile(a: Picture, b: Picture, choices: Choices, stencil: Stencil | None) -> Comparable:
    """Of two pictures of one size."""
    check_finite(a)
    check_finite(b)
    a, b = (_without_inks(picture, choices) if picture.is_cmyk else picture for picture in (a, b))
    is_wide = np.result_type(a.pixels.dtype, b.pixels.dtype, np.float32) != np.float32
    real: Real = np.dtype(np.float64 if is_wide else np.float32)
    if stencil or choices.channels == "y" or choices.alpha in _BACKGROUNDS:
        choices = replace(choices, needs_black=True)
    try:
        sides = [_flattened(*each, choices, real) for each in _levelled(a, b, choices, real)]
    except ModuleNotFoundError as error:
        raise PairError(f"comparing their colours {missing_package(error)}") from None
    if stencil:
        sides = [_stencilled(side, stencil, real) for side in sides]
    names = [a.name, b.name]
    if wanted := _common_channels(sides, names, choices.channels):
        sides = [_in_channels(*named, wanted, real) for named in zip(sides, names, strict=True)]

    # The usual pair goes to the kernels as it was decoded. Their arithmetic is float32, which
    # the squares of an extreme white would overflow.
    x, y = sides
    dtype = x.pixels.dtype
    is_alike = (dtype, x.white) == (y.pixels.dtype, y.white)
    if is_alike and (dtype in FULL_SCALE or dtype == real) and 1 < x.white <= 65535:
        return Comparable(x.pixels, y.pixels, x.white)
    return Comparable(x.in_unit_range(real), y.in_unit_range(real), 1.0)
