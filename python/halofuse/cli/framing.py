"""Which pixels count: halves, a common size, a cropped border, and masks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from halofuse.cli.conventions import Recipe
from halofuse.cli.errors import PairError
from halofuse.cli.levels import check_finite, full_scale
from halofuse.cli.readers.picture import Picture, Pixels

_RINGING = 1 / 8  # of white: how far a lossy codec moves most pixels beside an edge
_AS_STORED = "or --ignore-orientation compares their voxels as stored"


class Framed(NamedTuple):
    """All of one size."""

    a: Picture
    b: Picture
    mask: Picture | None

    def within(self, sides: Iterable[slice]) -> Framed:
        part = tuple(sides)
        a, b = _part(self.a, part), _part(self.b, part)
        return Framed(a, b, self.mask and _part(self.mask, part))

    def cropped(self, border: int) -> Framed:
        if 2 * border >= min(self.a.size):
            raise PairError(f"--crop {border} leaves nothing of {_size(self.a)}")
        return self.within(slice(border, side - border) for side in self.a.size)


def _part(picture: Picture, sides: tuple[slice, ...]) -> Picture:
    index: Any = (..., *sides, slice(None))
    return replace(picture, pixels=picture.pixels[index])


def _size(picture: Picture) -> str:
    return "x".join(map(str, reversed(picture.size)))


def halves(picture: Picture) -> tuple[Picture, Picture]:
    """The render, from the right, and the truth."""
    middle, odd = divmod(picture.size[-1], 2)
    if odd:
        raise PairError(f"{picture.name} is {_size(picture)}, which has no two equal halves")
    return _part(picture, (np.s_[middle:],)), _part(picture, (np.s_[:middle],))


def _check_grids(a: Picture, b: Picture) -> None:
    if a.grid is None or b.grid is None:
        if a.grid or b.grid:
            placed, other = (a, b) if a.grid else (b, a)
            raise PairError(
                f"{placed.name} states its orientation and {other.name} does not; "
                f"save both with one affine, {_AS_STORED}"
            )
        return
    if a.grid.axes != b.grid.axes:
        raise PairError(
            f"orientations differ: {a.name} is {a.grid.axes}, {b.name} {b.grid.axes}; "
            f"reorient one, as nibabel.as_closest_canonical does, {_AS_STORED}"
        )
    # No voxel may be more than about a tenth of its size from its partner.
    drift = abs(a.grid.affine - b.grid.affine)[:3]
    steps = np.linalg.norm(a.grid.affine[:3, :3], axis=0)
    turned, moved = drift[:, :3] @ [*reversed(a.size), 1][:3], drift[:, 3]
    if (turned + moved).max() > steps.min() / 10:
        cause = "spacings or tilts" if turned.max() > moved.max() else "origins"
        raise PairError(
            f"{a.name} and {b.name} have different {cause}; "
            f"resample one to the other's grid, {_AS_STORED}"
        )


def _check_sizes(a: Picture, b: Picture, may_cut: bool) -> None:
    # Super-resolution drops a few pixels, to a multiple of its scale. More means another scale.
    is_near = len(a.size) == len(b.size) and all(
        min(sides) >= 0.8 * max(sides) for sides in zip(a.size, b.size, strict=True)
    )
    if a.size == b.size or (may_cut and is_near):
        return
    message = f"sizes differ: {a.name} is {_size(a)}, {b.name} {_size(b)}"
    if a.size == b.size[::-1] and (a.orientation > 4) != (b.orientation > 4):
        message += "; one was turned as its EXIF tag says, which --ignore-exif prevents"
    elif is_near:
        message += "; --common-size cuts both to the part that they share"
    elif may_cut:
        message += "; --common-size cuts off at most a fifth of a side, so resize or crop one"
    raise PairError(message)


def framed(a: Picture, b: Picture, mask: Picture | None, recipe: Recipe) -> Framed:
    _check_grids(a, b)
    _check_sizes(a, b, recipe.common_size)
    if mask:
        _check_grids(mask, b)
        if mask.size not in (a.size, b.size):
            raise PairError(f"the mask {mask.name} is {_size(mask)}, and {b.name} {_size(b)}")
    return Framed(a, b, mask).within(slice(min(s)) for s in zip(a.size, b.size, strict=True))


def _without_ringing(levels: Pixels, white: float) -> Pixels:
    """Of a lossy file: black and white, if its greys are no more than its edges explain."""
    kept = levels > white / 2
    edges = sum(np.count_nonzero(np.diff(kept, axis=axis)) for axis in range(kept.ndim))
    greys = np.count_nonzero((levels > white * _RINGING) & (levels < white * (1 - _RINGING)))
    return kept if greys <= 2 * edges else levels


def weights(mask: Picture) -> Pixels:
    """Without channels, from 0 to 1: the alpha of a cut-out, and otherwise the grey level."""
    check_finite(mask)
    white, colours = full_scale(mask) or 1.0, mask.colour
    if mask.has_alpha and mask.pixels[..., -1].min() < white:
        colours = mask.pixels[..., -1:]
    if colours.shape[-1] > 1 and np.ptp(colours, axis=-1).max() > white * _RINGING * mask.is_lossy:
        raise PairError(f"the mask {mask.name} is in colour; make it white where pixels count")
    levels = _without_ringing(colours[..., 0], white) if mask.is_lossy else colours[..., 0]
    least, peak = levels.min(), levels.max()
    if peak == 0 == least:
        raise PairError(f"the mask {mask.name} hides every pixel")
    # One level beside black is a plain mask, whether it is written as 1 or as 255.
    is_plain = ((levels == 0) | (levels == peak)).all()
    if least < 0 or peak > white:
        raise PairError(f"the mask {mask.name} runs from {least:g} to {peak:g}, not within 0 to 1")
    if not is_plain and white > 1 and peak < white * _RINGING:
        raise PairError(
            f"the mask {mask.name} has several levels up to {peak:g}, as labels do; "
            f"make it white where pixels count"
        )
    result: Pixels = levels > 0 if is_plain else levels / np.float32(white)
    return result
