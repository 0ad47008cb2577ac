"""Which stored value stands for white."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from halofuse.cli.errors import PairError
from halofuse.cli.readers.picture import Picture

FULL_SCALE = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0}
# Floats that leave [0, 1] by no more than this are taken to have been rounded there.
SLACK = 1 / 255
_TWELVE_BITS = 4095


def full_scale(picture: Picture) -> float | None:
    """The white that the file states, or that its type implies."""
    return float(picture.white) if picture.white else FULL_SCALE.get(picture.pixels.dtype)


class Levels:
    """The type and the extremes of a picture's colours."""

    def __init__(self, picture: Picture) -> None:
        self.name, self.dtype = picture.name, picture.pixels.dtype
        self.full_scale = full_scale(picture)
        self._colour = picture.colour

    @cached_property
    def peak(self) -> float:
        return float(self._colour.max())

    @cached_property
    def least(self) -> float:
        return float(self._colour.min())

    @property
    def is_underfilled(self) -> bool:
        """Whether this might be 8 to 12 bits of data in a 16-bit file."""
        return self.full_scale == 65535 and 0 < self.peak <= _TWELVE_BITS


def check_finite(picture: Picture) -> None:
    if picture.pixels.dtype.kind != "f" or np.isfinite(picture.pixels).all():
        return
    bad = ~np.isfinite(picture.pixels)
    row, column, channel = np.unravel_index(bad.argmax(), bad.shape)
    kind = "NaN" if math.isnan(picture.pixels[row, column, channel]) else "infinity"
    raise PairError(
        f"{picture.name} holds {kind} at row {row}, column {column} "
        f"(values that are not finite: {bad.sum():,})"
    )


def _implied_white(image: Levels, other: Levels) -> float:
    if image.full_scale is None:
        if image.dtype.kind == "f" and image.least >= -SLACK and image.peak <= 1 + SLACK:
            return 1.0
        raise PairError(
            f"{image.name} holds {image.dtype} from {image.least:g} to {image.peak:g}, so its "
            f"range is unknown; give the value of white with --data-range"
        )
    if (
        other.full_scale != image.full_scale
        and image.is_underfilled
        and other.peak > _implied_white(other, image) / 4
    ):
        raise PairError(
            f"{image.name} has 16 bits but reaches only {image.peak:g}, while its partner is "
            f"bright; give the white of A and of B, as in --data-range 4095:255 or 65535:255"
        )
    return image.full_scale


def _given_white(image: Levels, other: Levels, white: float) -> float:
    """One value for both, which may be meant for only one of them."""
    if image.full_scale is None:
        return white
    same_type = image.full_scale == other.full_scale
    if white == 1 and not (same_type and max(image.peak, other.peak) <= 1):
        return image.full_scale  # Integers are thought of as divided by their maximum.
    if same_type or other.dtype == np.uint8:
        return white
    if image.full_scale < 65535 or white == image.full_scale or image.peak > white:
        return image.full_scale
    raise PairError(
        f"{image.name} has 16 bits and its partner is {other.dtype}, so its white could be "
        f"{white:g} or 65535; give that of A and of B, as in --data-range {white:g}:{white:g}"
    )


def whites_of(a: Picture, b: Picture, given: Sequence[float]) -> tuple[list[float], list[str]]:
    """The white of each, and any notes."""
    x, y = Levels(a), Levels(b)
    if len(given) == 2:
        whites = list(given)
    elif given:
        whites = [_given_white(x, y, given[0]), _given_white(y, x, given[0])]
    else:
        whites = [_implied_white(x, y), _implied_white(y, x)]

    if not given and x.is_underfilled and y.is_underfilled:
        return whites, ["16-bit values stay under 4096; if white is not 65535, give --data-range"]
    # Floats may be HDR, but integers past white suggest a slip.
    for image, white in zip((x, y), whites, strict=True):
        if given and image.full_scale and image.peak > white:
            return whites, [f"{image.dtype} values exceed --data-range {white:g}"]
    return whites, []
