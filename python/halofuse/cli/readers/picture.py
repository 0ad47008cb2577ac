"""What every reader is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from halofuse.cli.colour import Encoding
from halofuse.cli.errors import PairError

Pixels: TypeAlias = NDArray[Any]


class Grid(NamedTuple):
    """Where a scan's voxels are in the patient."""

    axes: str  # the directions in which they run, such as RAS
    affine: Pixels


@dataclass(frozen=True)
class Picture:
    """(H, W, C), or (D, H, W, C) for a volume, in the stored type, with any palette looked up."""

    pixels: Pixels
    has_alpha: bool = False  # as the last channel
    white: int | None = None  # of integers, if the file states it: 1023 for ten bits
    is_premultiplied: bool = False
    is_light: bool = False  # a renderer's, which is not bounded by white
    is_cmyk: bool = False
    is_lossy: bool = False
    orientation: int = 1  # EXIF's code
    encoding: Encoding | None = None  # if the file states one
    grid: Grid | None = None
    name: str = ""

    @property
    def colour(self) -> Pixels:
        return self.pixels[..., :-1] if self.has_alpha else self.pixels

    @property
    def size(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]


class Header(NamedTuple):
    """A file that is within the limit, and has not been decoded yet."""

    pixels: int
    decode: Callable[[], Picture]


@dataclass(frozen=True)
class ReadOptions:
    max_pixels: int
    frame: int | None = None
    layer: str | None = None
    channel_axis: str | None = None
    volume: bool = False
    ignore_orientation: bool = False
    unturned: Collection[str] = ()  # the formats whose orientation the convention's tool ignores

    def checked_size(self, width: int, height: int, channels: int = 1, depth: int = 1) -> int:
        """The pixels that an image counts for: its own, for every four channels."""
        if min(width, height, channels, depth) < 1:
            raise PairError("holds no pixels")
        pixels = width * height * depth * -(-channels // 4)
        if pixels > self.max_pixels:
            size = f"{width}x{height}" + f"x{depth}" * (depth > 1)
            raise self.too_large(f"is {size}" + f" with {channels} channels" * (channels > 4) + ",")
        return pixels

    def too_large(self, size: str = "is") -> PairError:
        return PairError(
            f"{size} past the limit of {self.max_pixels:,} pixels; raise it with --max-pixels"
        )

    def chosen_frame(self, frames: int, otherwise: str = "") -> int:
        if frames == 1:
            return 0
        if self.frame is None or self.frame >= frames:
            raise PairError(
                f"holds {frames} frames; choose one with --frame 0 to {frames - 1}{otherwise}"
            )
        return self.frame


def is_last_alpha(pixels: Pixels) -> bool:
    """In a format whose only channels are colours and alpha."""
    return pixels.shape[2:] in ((2,), (4,))


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """EXIF's codes 5 to 8 are its codes 1 to 4, after a transposition."""
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return (pixels.swapaxes(-3, -2) if orientation > 4 else pixels)[..., ::down, ::across, :]
