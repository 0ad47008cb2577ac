"""Files to pictures. A file's content decides its format, since extensions lie."""

from __future__ import annotations

import logging
import stat
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from halofuse.cli.errors import PairError, reason
from halofuse.cli.readers import formats
from halofuse.cli.readers.picture import Header, Picture, ReadOptions


@contextmanager
def configured(options: ReadOptions) -> Iterator[None]:
    """The libraries' process-wide settings, around all the reading."""
    with ExitStack() as restore, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL|tifffile")  # of sizes and odd metadata
        for owner, name, value in (
            (Image, "MAX_IMAGE_PIXELS", options.max_pixels),  # A GIF can outgrow its header.
            (PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY),
            (logging.getLogger("imagecodecs"), "disabled", True),
            (logging.getLogger("tifffile"), "disabled", True),
        ):
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def _blaming(name: str, failure: str = "is a corrupt or unsupported file") -> Iterator[None]:
    try:
        yield
    except PairError as error:
        raise PairError(f"{name} {error}") from None
    except MemoryError:
        raise PairError(f"{name} does not fit in memory") from None
    except ModuleNotFoundError as error:
        raise PairError(f"{name} needs the package {error.name}; pip can install it") from None
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise PairError(f"{name} {failure}: {reason(error)}") from None


def _finished(picture: Picture, name: str, options: ReadOptions) -> Picture:
    """Upright, with three axes and at least 8 bits."""
    pixels = np.atleast_3d(picture.pixels)
    if pixels.dtype.kind not in "buif":
        raise PairError(f"holds {pixels.dtype}, not real numbers")
    white = 1 if pixels.dtype == bool else picture.white
    if white and white < 255:
        pixels, white = np.rint(pixels * np.float32(255 / white)).astype(np.uint8), None
    is_turned = not options.ignore_exif and picture.orientation in range(2, 9)
    orientation = int(picture.orientation) if is_turned else 1
    pixels = np.ascontiguousarray(
        formats.upright(pixels, orientation), pixels.dtype.newbyteorder("=")
    )
    return replace(picture, pixels=pixels, white=white, orientation=orientation, name=name)


def open_picture(path: Path, name: str, options: ReadOptions, resources: ExitStack) -> Header:
    """Read the header. The file can be decoded until `resources` is closed."""
    with _blaming(name, "cannot be read"):
        if path.is_symlink() and not path.exists():
            raise PairError(f"is a broken link to {path.readlink()}")
        if not stat.S_ISREG(path.stat().st_mode):
            raise PairError("is not a regular file")
        file = resources.enter_context(path.open("rb"))
    with _blaming(name):
        header = formats.reader_for(file.peek())(file, options)

    def decode() -> Picture:
        with _blaming(name):
            return _finished(header.decode(), name, options)

    return Header(header.pixels, decode)
