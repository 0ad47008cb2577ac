"""conv2d's arguments other than its tensors, as the core takes them."""

from __future__ import annotations

from typing import NamedTuple

from halofuse import _arguments

_OP = "conv2d"
_NAMED_PADDINGS = {"valid": 0, "same": 1}
_BACKENDS = {"auto": 0, "native": 1}


class ConvOptions(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int] | None  # None is "same".
    dilation: tuple[int, int]
    groups: int


def _pair(name: str, value: object) -> tuple[int, int]:
    values = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(values) <= 2:
        raise ValueError(f"{_OP}: {name} must be an integer or a pair of them; got {value!r}")
    return _integer(name, values[0]), _integer(name, values[-1])


def _integer(name: str, value: object) -> int:
    return (
        value if type(value) is int and abs(value) < 2**63 else _arguments.integer(_OP, name, value)
    )


def options_of(stride: object, padding: object, dilation: object, groups: object) -> ConvOptions:
    if isinstance(padding, str):
        zeros = None if _arguments.choice(_OP, "padding", padding, _NAMED_PADDINGS) else (0, 0)
    else:
        zeros = _pair("padding", padding)
    return ConvOptions(
        _pair("stride", stride), zeros, _pair("dilation", dilation), _integer("groups", groups)
    )


def is_native(op: str, backend: object) -> bool:
    return bool(_arguments.choice(op, "backend", backend, _BACKENDS))
