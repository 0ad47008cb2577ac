"""Files to pictures. The reader is chosen by a file's first bytes, since extensions lie.

Pillow reads the formats that have 8 bits, so that their pixels are those that other Python tools
see. It cuts deeper colour to 8 bits, so OpenImageIO reads the formats that can have more.
"""

from __future__ import annotations

import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from halofuse.cli.errors import PairError, reason
from halofuse.cli.pairing import FORMATS
from halofuse.cli.readers import deep, npy, shallow
from halofuse.cli.readers.picture import Header, Picture, Pixels, ReadOptions

Reader = Callable[[BinaryIO, ReadOptions, ExitStack], Header]

_READERS: list[tuple[bytes, str, Reader]] = [
    (rb"\x89PNG", "PNG", deep.open_png),
    (rb"II[*+]\0|MM\0[*+]", "TIFF", deep.open_tiff),
    (rb"v/1\x01", "EXR", deep.open_exr),
    (rb"P[1-6Ff]\s", "PNM", deep.open_pnm),
    (rb"\xff\xd8\xff", "JPEG", deep.open_jpeg),
    (rb"RIFF....WEBP", "WebP", shallow.open_image),
    (rb"BM", "BMP", shallow.open_image),
    (rb"GIF8[79]a", "GIF", shallow.open_image),
    (rb"\x93NUMPY", ".npy", npy.open_array),
]
_IMPOSTORS = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer, not the image; run `git lfs pull`",
    rb"\x80[\x02-\x05]": npy.PICKLED,
    rb"PK\x03\x04": "is a zip archive, as from numpy.savez or torch.save; use numpy.save",
}


@contextmanager
def configured(options: ReadOptions) -> Iterator[None]:
    """The libraries' process-wide settings, around all the reading."""
    deep.configure()
    with shallow.configured(options):
        yield


@contextmanager
def _blaming(path: Path, failure: str) -> Iterator[None]:
    try:
        yield
    except PairError as error:
        raise PairError(f"{path} {error}") from None
    except MemoryError:
        raise PairError(f"{path} does not fit in memory") from None
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise PairError(f"{path} {failure}: {reason(error)}") from None


def _reader_for(file: BinaryIO) -> tuple[str, Reader]:
    start = file.read(32)
    file.seek(0)
    for signature, name, reader in _READERS:
        if re.match(signature, start, re.DOTALL):
            return name, reader
    for signature, message in _IMPOSTORS.items():
        if re.match(signature, start):
            raise PairError(message)
    raise PairError(f"is corrupt, or in a format other than {FORMATS}")


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    """EXIF's codes 5 to 8 are its codes 1 to 4, after a transposition."""
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return turned if orientation == 1 else turned[::down, ::across].copy()


def open_picture(path: Path, options: ReadOptions, resources: ExitStack) -> Header:
    """Read the header. The file can be decoded until `resources` is closed."""
    with _blaming(path, "cannot be read"):
        if path.is_symlink() and not path.exists():
            raise PairError(f"is a broken link to {path.readlink()}")
        if not stat.S_ISREG(path.stat().st_mode):
            raise PairError("is not a regular file")
        file = resources.enter_context(path.open("rb"))
        format_name, reader = _reader_for(file)
    failure = f"is a corrupt or unsupported {format_name} file"
    with _blaming(path, failure):
        header = reader(file, options, resources)

    def decode() -> Picture:
        with _blaming(path, failure):
            picture = header.decode()
        obeyed = not options.ignore_exif and picture.orientation in range(1, 9)
        orientation = int(picture.orientation) if obeyed else 1
        pixels = _upright(picture.pixels, orientation)
        return replace(picture, pixels=pixels, orientation=orientation, name=str(path))

    return Header(header.pixels, decode)
