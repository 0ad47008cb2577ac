"""Two pictures to two arrays that can be compared. Where that takes a guess, a flag must say."""

from __future__ import annotations

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from halofuse.cli.errors import PairError
from halofuse.cli.levels import FULL_SCALE, SLACK, check_finite, full_scale, whites_of
from halofuse.cli.readers.picture import Picture, Pixels

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_STUDIO_BLACK, _STUDIO_SPAN = 16 / 255, 219 / 255
_CONVERSIONS = ("rgb", "luma", "y")
_BACKGROUNDS = {"white": 1.0, "black": 0.0}


@dataclass(frozen=True)
class Choices:
    data_range: tuple[float, ...] = ()
    alpha: str | None = None
    channels: str | None = None
    exr: str | None = None


class Comparable(NamedTuple):
    """Both (H, W, C), with the same white."""

    x: Pixels
    y: Pixels
    white: float
    notes: list[str]

    def in_unit_range(self) -> tuple[Pixels, Pixels]:
        real = np.dtype(np.float32)
        x, y = (_Side(pixels, self.white).in_unit_range(real) for pixels in (self.x, self.y))
        return x, y


class _Side(NamedTuple):
    pixels: Pixels
    white: float

    def in_unit_range(self, real: np.dtype[np.floating]) -> Pixels:
        """A true division, so that 8-bit k, 16-bit 257 k and the float k / 255 come out equal."""
        if self.white == 1:
            return self.pixels.astype(real, copy=False)
        scaled: Pixels = np.divide(self.pixels, self.white, dtype=real)
        return scaled


def _check_colour_spaces(a: Picture, b: Picture, choices: Choices) -> None:
    for picture, other in ((a, b), (b, a)):
        if picture.is_cmyk and choices.channels not in _CONVERSIONS:
            raise PairError(
                f"{picture.name} is CMYK, whose colours depend on a printer's profile; "
                f"--channels rgb converts it without one"
            )
        if picture.is_linear and other.pixels.dtype in FULL_SCALE and choices.exr is None:
            raise PairError(
                f"{picture.name} is EXR, which usually holds linear light, while its partner is "
                f"probably sRGB; --exr srgb converts it, and --exr linear scores it as stored"
            )


def _profile_name(profile: bytes | None) -> str:
    if not profile:
        return "none"
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):
        return ImageCms.getProfileDescription(io.BytesIO(profile)).strip() or "unnamed"
    return "unreadable"


def _profile_notes(a: Picture, b: Picture) -> list[str]:
    """An image with no profile is taken for sRGB, of which there are many editions."""
    if a.profile == b.profile:
        return []
    names = [_profile_name(picture.profile) for picture in (a, b)]
    if all(n == "none" or ("sRGB" in n and "linear" not in n.lower()) for n in names):
        return []
    return [f"colour profiles differ ({names[0]} against {names[1]}), and neither is applied"]


def _without_inks(picture: Picture) -> Picture:
    """Each ink, and black, takes its share of the light."""
    white, stored = full_scale(picture) or 1.0, picture.pixels
    light = (white - stored[..., :3]) * (1 - stored[..., 3:4] / white)
    rgb = (light if stored.dtype.kind == "f" else np.rint(light)).astype(stored.dtype)
    return replace(picture, pixels=np.dstack([rgb, stored[..., 4:]]), is_cmyk=False)


def _straight(colour: Pixels, alpha: Pixels) -> Pixels:
    divided: Pixels = colour / np.where(alpha > 0, alpha, 1)
    return divided


def _as_srgb(picture: Picture) -> Picture:
    """IEC 61966-2-1, as a renderer encodes a PNG: clipped, and not multiplied by alpha."""
    pixels = picture.pixels.copy()
    light = _straight(picture.colour, pixels[..., -1:]) if picture.has_alpha else pixels
    light = light.clip(0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    pixels[..., : encoded.shape[2]] = encoded
    return replace(picture, pixels=pixels, is_premultiplied=False, is_linear=False)


def _flattened(
    side: _Side, picture: Picture, choices: Choices, real: np.dtype[np.floating]
) -> _Side:
    """Without an alpha channel."""
    if not picture.has_alpha or choices.channels == "all":
        return side
    colour, alpha = _Side(picture.colour, side.white), picture.pixels[..., -1:]
    opaque = full_scale(picture) or (1.0 if alpha.max() <= 1 + SLACK else side.white)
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


def _is_grey(pixels: Pixels) -> bool:
    return pixels.shape[2] == 1 or bool((pixels[..., 1:] == pixels[..., :1]).all())


def _in_channels(side: _Side, name: str, wanted: str, real: np.dtype[np.floating]) -> _Side:
    height, width, channels = side.pixels.shape
    if channels not in (1, 3):
        raise PairError(f"{name} has {channels} channels, which cannot be made {wanted}")
    if wanted == "rgb":
        return _Side(np.broadcast_to(side.pixels, (height, width, 3)), side.white)
    if _is_grey(side.pixels):
        luma = _Side(side.pixels[..., :1], side.white)
    else:
        planes = np.split(side.in_unit_range(real), 3, axis=2)
        luma = _Side(_LUMA[0] * planes[0] + _LUMA[1] * planes[1] + _LUMA[2] * planes[2], 1.0)
    if wanted == "luma":
        return luma
    return _Side(_STUDIO_BLACK + _STUDIO_SPAN * luma.in_unit_range(real), 1.0)


def _common_channels(sides: list[_Side], names: list[str], choice: str | None) -> str | None:
    """What both must be converted to, if anything."""
    counts = [side.pixels.shape[2] for side in sides]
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


def reconcile(a: Picture, b: Picture, choices: Choices) -> Comparable:
    """Of two pictures of one size."""
    _check_colour_spaces(a, b, choices)
    check_finite(a)
    check_finite(b)
    pictures = [_without_inks(p) if p.is_cmyk else p for p in (a, b)]
    pictures = [_as_srgb(p) if p.is_linear and choices.exr == "srgb" else p for p in pictures]
    whites, notes = whites_of(pictures[0], pictures[1], choices.data_range)
    notes += _profile_notes(a, b)
    is_wide = np.result_type(a.pixels.dtype, b.pixels.dtype, np.float32) != np.float32
    real: np.dtype[np.floating] = np.dtype(np.float64 if is_wide else np.float32)

    names = [a.name, b.name]
    sides = [
        _flattened(_Side(picture.pixels, white), picture, choices, real)
        for picture, white in zip(pictures, whites, strict=True)
    ]
    if wanted := _common_channels(sides, names, choices.channels):
        sides = [_in_channels(*named, wanted, real) for named in zip(sides, names, strict=True)]

    # The usual pair goes to the kernels as it was decoded. Their arithmetic is float32, which
    # the squares of an extreme white would overflow.
    x, y = sides
    dtype = x.pixels.dtype
    is_alike = (dtype, x.white) == (y.pixels.dtype, y.white)
    if is_alike and (dtype in FULL_SCALE or dtype == real) and 1 <= x.white <= 65535:
        return Comparable(x.pixels, y.pixels, x.white, notes)
    return Comparable(x.in_unit_range(real), y.in_unit_range(real), 1.0, notes)
