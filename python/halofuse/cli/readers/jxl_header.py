"""The start of a JPEG XL codestream, as ISO/IEC 18181-1 lays it out.

imagecodecs decodes the pixels, but tells nothing beforehand, nor their depth and colours after.
"""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO

from halofuse.cli import colour

_LONGEST = 2**16  # Only hundreds of channels with long names could take more.
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ALPHA, _SPOT_COLOUR, _BLACK, _MOSAIC = 0, 2, 4, 5  # kinds of extra channel
_RGB, _GREY = 0, 1
_CUSTOM = 2
_WHITES = {1: colour.D65, 10: (1 / 3, 1 / 3), 11: colour.PRIMARIES[11][1][:2]}


@dataclass
class JxlHeader:
    width: int
    height: int
    orientation: int = 1
    is_animated: bool = False
    bits: int = 8
    colours: int = 3
    extra_channels: int = 0
    has_alpha: bool = False
    is_premultiplied: bool = False
    is_cmyk: bool = False
    is_lossy: bool = True  # as it is whenever it is coded in XYB
    encoding: colour.Encoding = colour.SRGB


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = int.from_bytes(data, "little"), 0
        self._end = 8 * len(data)

    def take(self, count: int = 1) -> int:
        start, self._position = self._position, self._position + count
        if self._position > self._end:
            raise ValueError("it ends early")
        return self._data >> start & (1 << count) - 1

    def number(self, *forms: int | tuple[int, int]) -> int:
        """Two bits choose its form: a constant, or a count of bits and what is added to them."""
        form = forms[self.take(2)]
        return form if isinstance(form, int) else self.take(form[0]) + form[1]

    def enum(self) -> int:
        return self.number(0, 1, (4, 2), (6, 18))

    def size(self) -> tuple[int, int]:
        is_small = self.take()

        def side() -> int:
            if is_small:
                return 8 * (self.take(5) + 1)
            return self.number((9, 1), (13, 1), (18, 1), (30, 1))

        height, ratio = side(), self.take(3)
        return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else side(), height

    def depth(self) -> int:
        if not self.take():
            return self.number(8, 10, 12, (6, 1))
        bits = self.number(32, 16, 24, (6, 1))
        self.take(4)  # of which so many are the exponent's
        return bits

    def chromaticities(self, points: int) -> colour.Chromaticities:
        forms = ((19, 0), (19, 2**19), (20, 2**20), (21, 2**21))
        folded = [self.number(*forms) for _ in range(2 * points)]  # The sign is the lowest bit.
        return tuple((value >> 1 ^ -(value & 1)) / 1e6 for value in folded)


def _codestream(file: BinaryIO) -> bytes:
    """Its start, which is the file's own, or is spread over a container's boxes."""
    if (start := file.read(_LONGEST)).startswith(b"\xff\x0a"):
        return start
    parts, position = b"", 0
    while len(parts) < _LONGEST and file.seek(position) == position and (box := file.read(8)):
        length, kind = struct.unpack(">I4s", box)
        if length == 1:
            (length,) = struct.unpack(">Q", file.read(8))
        end = position + max(8, length or _LONGEST)  # A length of 0 runs to the end of the file.
        if kind in (b"jxlc", b"jxlp"):
            file.seek(4 * (kind == b"jxlp"), io.SEEK_CUR)  # past a part's number
            parts += file.read(max(0, min(end - file.tell(), _LONGEST)))
        position = end
    return parts


def _read_presentation(bits: _Bits, header: JxlHeader) -> None:
    header.orientation = bits.take(3) + 1
    if bits.take():  # a size at which to show it
        bits.size()
    if bits.take():  # a preview's size
        in_eighths = (16, 32, (5, 1), (9, 33))
        forms = in_eighths if bits.take() else ((6, 1), (8, 65), (10, 321), (12, 1345))
        bits.number(*forms)
        if not bits.take(3):
            bits.number(*forms)
    if bits.take():  # ticks a second as a fraction, loops, and whether frames have time codes
        header.is_animated = True
        bits.number(100, 1000, (10, 1), (30, 1))
        bits.number(1, 1001, (8, 1), (10, 1))
        bits.number(0, (3, 0), (16, 0), (32, 0))
        bits.take()


def _read_extra_channel(bits: _Bits, header: JxlHeader) -> None:
    kind, is_premultiplied = _ALPHA, False
    if not bits.take():
        kind = bits.enum()
        bits.depth()
        bits.number(0, 3, 4, (3, 1))  # its subsampling
        bits.take(8 * bits.number(0, (4, 0), (5, 16), (10, 48)))  # its name
        is_premultiplied = kind == _ALPHA and bool(bits.take())
        bits.take(64 * (kind == _SPOT_COLOUR))
        if kind == _MOSAIC:
            bits.number(1, (2, 0), (4, 3), (8, 19))
    if kind == _ALPHA and not header.has_alpha:
        header.has_alpha, header.is_premultiplied = True, is_premultiplied
    header.is_cmyk |= kind == _BLACK


def _read_colours(bits: _Bits, header: JxlHeader) -> None:
    has_profile, space = bits.take(), bits.enum()
    header.colours = 1 if space == _GREY else 3
    if has_profile:
        header.encoding = colour.UNSEEN
        return
    if space not in (_RGB, _GREY):
        raise ValueError("its colours are neither RGB nor grey")
    white = bits.chromaticities(1) if (code := bits.enum()) == _CUSTOM else _WHITES[code]
    code = bits.enum() if space == _RGB else 1
    primaries = bits.chromaticities(3) if code == _CUSTOM else colour.PRIMARIES[code][1][2:]
    curve = 1e7 / bits.take(24) if bits.take() else colour.CURVES[bits.enum()]
    header.encoding = colour.of_tags((*white, *primaries), curve)


def read_header(file: BinaryIO) -> JxlHeader:
    bits = _Bits(_codestream(file)[2:])
    header = JxlHeader(*bits.size())
    # Each group of fields starts with a bit that says whether they all have their defaults.
    if bits.take():
        return header
    if bits.take():
        _read_presentation(bits, header)
    header.bits = bits.depth()
    bits.take()  # whether 16 bits suffice to decode it
    header.extra_channels = bits.number(0, 1, (4, 2), (12, 1))
    for _ in range(header.extra_channels):
        _read_extra_channel(bits, header)
    header.is_lossy = bool(bits.take())
    if not bits.take():
        _read_colours(bits, header)
    return header
