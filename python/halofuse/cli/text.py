"""Names and numbers as people read them."""

from __future__ import annotations

import re

# Python holds each byte of a name that it cannot decode as a lone surrogate.
_UNDECODED = re.compile("[\ud800-\udfff]")
# Control characters, line separators, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def encodable(text: str) -> str:
    """Valid Unicode, in which an undecodable byte reads `\\xe9`."""
    return _UNDECODED.sub(_escape, text)


def printable(text: str) -> str:
    """One line that cannot steer a terminal, or reorder what stands beside it."""
    return _UNPRINTABLE.sub(_escape, encodable(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: list[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
