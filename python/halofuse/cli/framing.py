"""Which pixels count: halves, a common size, a cropped border, and masks."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from halofuse.cli.conventions import Recipe
from halofuse.cli.errors import PairError
from halofuse.cli.levels import check_finite, full_scale
from halofuse.cli.readers.picture import Picture, Pixels


class Framed(NamedTuple):
    """All of one size."""

    a: Picture
    b: Picture
    mask: Picture | None
    notes: list[str]

    def within(self, rows: slice, columns: slice) -> Framed:
        a, b = _part(self.a, rows, columns), _part(self.b, rows, columns)
        return Framed(a, b, self.mask and _part(self.mask, rows, columns), self.notes)

    def cropped(self, border: int) -> Framed:
        if 2 * border >= min(self.a.pixels.shape[:2]):
            raise PairError(f"--crop {border} leaves nothing of {_size(self.a)}")
        return self.within(*[slice(border, -border)] * 2) if border else self


def _part(picture: Picture, rows: slice, columns: slice) -> Picture:
    return replace(picture, pixels=picture.pixels[rows, columns])


def _size(picture: Picture) -> str:
    return f"{picture.pixels.shape[1]}x{picture.pixels.shape[0]}"


def halves(picture: Picture) -> tuple[Picture, Picture]:
    """The render, from the right, and the truth."""
    middle, odd = divmod(picture.pixels.shape[1], 2)
    if odd:
        raise PairError(f"{picture.name} is {_size(picture)}, which has no two equal halves")
    return _part(picture, np.s_[:], np.s_[middle:]), _part(picture, np.s_[:], np.s_[:middle])


def _mismatch(a: Picture, b: Picture) -> PairError:
    message = f"sizes differ: {a.name} is {_size(a)}, {b.name} {_size(b)}"
    size_a, size_b = a.pixels.shape[:2], b.pixels.shape[:2]
    if size_a == size_b[::-1] and (a.orientation > 4) != (b.orientation > 4):
        message += "; one was turned as its EXIF tag says, which --ignore-exif prevents"
    elif np.allclose(size_a, size_b, rtol=0.1):
        message += "; --common-size cuts both to the part that they share"
    return PairError(message)


def framed(a: Picture, b: Picture, mask: Picture | None, recipe: Recipe) -> Framed:
    if _size(a) != _size(b) and not recipe.common_size:
        raise _mismatch(a, b)
    if mask and _size(mask) not in (_size(a), _size(b)):
        raise PairError(f"the mask {mask.name} is {_size(mask)}, and {b.name} {_size(b)}")
    shared = np.minimum(a.pixels.shape[:2], b.pixels.shape[:2])
    # Super-resolution drops a few pixels, to a multiple of its scale. More suggests a wrong folder.
    is_small = (shared < 0.8 * np.maximum(a.pixels.shape[:2], b.pixels.shape[:2])).any()
    notes = ["--common-size cut off over a fifth of a side; are they at one scale?"] * int(is_small)
    return Framed(a, b, mask, notes).within(np.s_[: shared[0]], np.s_[: shared[1]])


def weights(mask: Picture) -> Pixels:
    """(H, W) from 0 to 1: the alpha of a cut-out, and otherwise the grey level."""
    check_finite(mask)
    white, levels = full_scale(mask) or 1.0, mask.colour
    if mask.has_alpha and mask.pixels[..., -1].min() < white:
        levels = mask.pixels[..., -1:]
    if (levels != levels[..., :1]).any():
        raise PairError(f"the mask {mask.name} is in colour; make it white where pixels count")
    least, peak = levels.min(), levels.max()
    if least < 0 or peak > white:
        raise PairError(f"the mask {mask.name} runs from {least:g} to {peak:g}, not within 0 to 1")
    if peak == 0:
        raise PairError(f"the mask {mask.name} hides every pixel")
    # One level beside black is a plain mask, whether it is written as 1 or as 255.
    is_plain = ((levels == 0) | (levels == peak)).all()
    result: Pixels = levels[..., 0] > 0 if is_plain else levels[..., 0] / np.float32(white)
    return result
