"""A decoding process: requests on standard input, and pictures or refusals on standard output."""

from __future__ import annotations

import os
import pickle
import stat
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from halofuse.cli.errors import PairError, missing_package, reason
from halofuse.cli.readers.formats import identify
from halofuse.cli.readers.picture import Picture, ReadOptions, upright


def _finished(picture: Picture, name: str, is_turned: bool) -> Picture:
    """Upright, with an axis for channels and at least 8 bits."""
    pixels = np.atleast_3d(picture.pixels)
    if pixels.dtype.kind not in "buif":
        raise PairError(f"holds {pixels.dtype}, not real numbers")
    if pixels.ndim > 3 and len(pixels) == 1:
        pixels = pixels[0]
    white = 1 if pixels.dtype == bool else picture.white
    if white and white < 255:
        pixels, white = np.rint(pixels * np.float32(255 / white)).astype(np.uint8), None
    turn = int(picture.orientation) if is_turned and picture.orientation in range(2, 9) else 1
    pixels = np.ascontiguousarray(upright(pixels, turn), pixels.dtype.newbyteorder("="))
    grid = picture.grid if is_turned else None
    return replace(picture, pixels=pixels, white=white, orientation=turn, grid=grid, name=name)


def _read(path: Path, name: str, options: ReadOptions, wants_pixels: bool) -> Picture | int:
    try:
        if path.is_symlink() and not path.exists():
            raise PairError(f"is a broken link to {path.readlink()}")
        if not stat.S_ISREG(path.stat().st_mode):
            raise PairError("is not a regular file")
        file = path.open("rb")
    except OSError as error:
        raise PairError(f"cannot be read: {reason(error)}") from None
    with file:
        kind, reader = identify(file)
        header = reader(file, options)
        if not wants_pixels:
            return header.pixels
        is_turned = not options.ignore_orientation and kind not in options.unturned
        return _finished(header.decode(), name, is_turned)


def _answer(request: tuple[Path, str, ReadOptions, bool]) -> Picture | int | PairError:
    try:
        return _read(*request)
    except PairError as error:
        return error
    except MemoryError:
        return PairError("does not fit in memory")
    except ModuleNotFoundError as error:
        return PairError(missing_package(error))
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        return PairError(f"is a corrupt or unsupported file: {reason(error)}")


def serve() -> None:
    warnings.simplefilter("ignore")  # PYTHONWARNINGS must not turn odd metadata into an error.
    bytes(30 << 20)  # Once it has freed so large a block, glibc stops unmapping each image's.
    with open(0, "rb") as requests, open(os.dup(1), "wb") as answers, suppress(EOFError):
        os.dup2(2, 1)  # What a library prints must not land among the answers.
        while True:
            pickle.dump(_answer(pickle.load(requests)), answers, protocol=5)
            answers.flush()
