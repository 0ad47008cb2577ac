"""Which stored values stand for black and for white. Where that is in doubt, a flag must say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from halofuse.cli.conventions import Range
from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Picture

FULL_SCALE = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0}
# Floats that leave [0, 1] by no more than this are taken to have been rounded there.
SLACK = 1 / 255
# By a type's white, the most that data of a narrower kind reaches in it: 12 bits in 16, labels of 0
# and 1 in bytes, and floats that were divided by 255 twice.
_NARROWER = {65535.0: 4095.0, 255.0: 1.0, 1.0: (1 + SLACK) / 255}


def full_scale(picture: Picture) -> float | None:
    """The white that the file states, or that its type implies."""
    return float(picture.white) if picture.white else FULL_SCALE.get(picture.pixels.dtype)


class _Levels:
    """The type and the extremes of a picture's colours."""

    def __init__(self, picture: Picture) -> None:
        self.picture, self.dtype = picture, picture.pixels.dtype
        self.full_scale = full_scale(picture)

    @cached_property
    def peak(self) -> float:
        return float(self.picture.colour.max())

    @cached_property
    def least(self) -> float:
        return 0 if self.dtype.kind == "u" else float(self.picture.colour.min())

    @property
    def is_unit(self) -> bool:
        return self.dtype.kind == "f" and self.least >= -SLACK and self.peak <= 1 + SLACK

    def is_underfilled(self, white: float) -> bool:
        return 0 < max(self.peak, -self.least) <= _NARROWER.get(white, 0)

    def refusal(self, doubt: str) -> PairError:
        values = f"{self.dtype} from {self.picture.colour.min():g} to {self.peak:g}"
        return PairError(f"{self.picture.name} holds {values}, {doubt}")


def check_finite(picture: Picture) -> None:
    if picture.pixels.dtype.kind != "f" or np.isfinite(picture.pixels).all():
        return
    bad = ~np.isfinite(picture.pixels)
    index = np.unravel_index(bad.argmax(), bad.shape)
    kind = "NaN" if math.isnan(picture.pixels[index]) else "infinity"
    axes = ("slice", "row", "column")[-len(picture.size) :]
    place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=False))
    raise PairError(
        f"{picture.name} holds {kind} at {place} (values that are not finite: {bad.sum():,})"
    )


def _implied(image: _Levels, other: _Levels, given: Range | None = None) -> Range:
    """By its type. Any `given` range is its partner's."""
    if image.full_scale is None and not image.is_unit:
        raise image.refusal(
            "so its range is unknown; give it as --data-range WHITE or BLACK..WHITE"
        )
    white, others = image.full_scale or 1.0, other.full_scale or (given.white if given else 1.0)
    # Only a dim partner shows that the scene is dark, and not one that overshoots a narrower range.
    is_dark = 2 * _NARROWER.get(others, 0) < other.peak <= others / 4
    if image.is_underfilled(white) and not is_dark:
        raise image.refusal(
            f"so its white may not be {white:g}; give it as --data-range WHITE, or that of A and "
            f"of B as in --data-range 4095:255"
        )
    return Range(white)


def _is_meant(image: _Levels, other: _Levels, given: Range) -> bool:
    """Whether one range, given for both, is this image's. It may be only for its partner."""
    if image.full_scale is None:
        return True
    same_type = image.full_scale == other.full_scale
    if given.white == 1:  # Integers are thought of as divided by their maximum, unless 0 and 1.
        return given.black is None and max(image.peak, other.peak * same_type) <= 1
    if same_type or given == Range(image.full_scale):
        return True
    if image.full_scale < 65535 and (other.dtype != np.uint8 or given.white == 255):
        return False
    if other.dtype == np.uint8:
        return True
    if given.black is None and image.peak > 2 * given.white:
        return False
    raise image.refusal(
        f"and its partner {other.dtype}, so its range could be {given} or 65535; give that of A "
        f"and of B, as in --data-range {given}:{given}"
    )


def _check_suits(image: _Levels, given: Range) -> None:
    """Floats may overshoot, light has no bound and a window clips, but not by a slip's factor."""
    span, is_float = given.white - (given.black or 0), image.dtype.kind == "f"
    if given.black is None and not is_float:
        is_past = image.peak - min(image.least, 0) > span
    else:
        mean = 0 if image.picture.is_light else image.picture.colour.mean(dtype=float)
        is_past = mean > given.white + span
    is_signed = given.black is None and min(-image.least, image.peak) > span * 3 / 4
    is_unit = is_float and 0 < image.peak <= 1 + SLACK and image.least >= -1 - SLACK and span >= 255
    is_out_of_reach = span > 2 * (image.full_scale or span)
    if is_past or is_signed or is_unit or is_out_of_reach:
        raise image.refusal(
            f"which does not suit --data-range {given}; give its white, a window to clip it to "
            f"as BLACK..WHITE, or {given}:{given} to score both as they are"
        )


def _check_black(image: _Levels, white: float, shares_units: bool) -> None:
    """Noise may carry the usual ranges far below their black of 0, but it widens them as it does.
    Other ranges may have another black."""
    if image.least >= -white / 20 or shares_units:
        return
    noise = white / (2 if image.peak - image.least > white else 4)
    if white not in _NARROWER or image.least < -noise:
        raise image.refusal(
            "so its black is in doubt; give it too, as in --data-range -1..1 for BLACK..WHITE"
        )


def _check_sign(image: _Levels, own: Range, other: _Levels, others: Range) -> None:
    """Floats in [0, 1] may not be signed at all, if their partner has shadows that they lack."""
    if (own.black or 0) >= 0 or not image.is_unit or image.peak == 0:
        return
    black = others.black or 0
    if other.picture.colour.min() < black + (others.white - black) / 4:
        raise image.refusal(
            f"so its black may be 0 and not {own.black:g}; give the range of A and of B, "
            f"as in --data-range {own}:1 or {own}:{others}"
        )


def ranges_of(a: Picture, b: Picture, given: Sequence[Range], needs_black: bool) -> list[Range]:
    """SSIM and PSNR of two images in the same units need only a span. Other steps need a black."""
    x, y = _Levels(a), _Levels(b)
    sides = ((x, y), (y, x))
    if not given:
        return [_implied(*side) for side in sides]
    is_outright = len(given) == 2 and given[0] == given[1]
    ranges = [
        stated if len(given) == 2 or _is_meant(*side, stated) else _implied(*side, stated)
        for side, stated in zip(sides, (given[0], given[-1]), strict=True)
    ]
    for (image, other), own, others in zip(sides, ranges, ranges[::-1], strict=True):
        if own.black is None:
            is_shared = is_outright or (ranges[0] == ranges[1] and other.least < -own.white / 20)
            _check_black(image, own.white, is_shared and not needs_black)
        if not is_outright:
            _check_suits(image, own)
        if len(given) == 1:
            _check_sign(image, own, other, others)
    return ranges
