"""What every reader is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from halofuse.cli.errors import PairError

Pixels: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Picture:
    """(H, W, C) in the stored type, with any palette looked up."""

    pixels: Pixels
    has_alpha: bool = False  # as the last channel
    white: int | None = None  # of integers, if the file states it: 1023 for ten bits
    is_premultiplied: bool = False
    is_linear: bool = False
    is_cmyk: bool = False
    orientation: int = 1  # EXIF's code
    profile: bytes | None = None  # ICC
    name: str = ""

    @property
    def colour(self) -> Pixels:
        return self.pixels[..., :-1] if self.has_alpha else self.pixels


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
    ignore_exif: bool = False

    def checked_size(self, width: int, height: int, channels: int = 1) -> int:
        """The pixels that an image counts for: its own, for every four channels."""
        if min(width, height, channels) < 1:
            raise PairError("holds no pixels")
        pixels = width * height * -(-channels // 4)
        if pixels > self.max_pixels:
            depth = f" with {channels} channels" if channels > 4 else ""
            raise self.too_large(f"is {width}x{height}{depth},")
        return pixels

    def too_large(self, size: str = "is") -> PairError:
        return PairError(
            f"{size} past the limit of {self.max_pixels:,} pixels; raise it with --max-pixels"
        )

    def chosen_frame(self, frames: int) -> int:
        if frames == 1:
            return 0
        if self.frame is None or self.frame >= frames:
            raise PairError(f"holds {frames} frames; choose one with --frame 0 to {frames - 1}")
        return self.frame
