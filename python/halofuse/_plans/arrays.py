"""Calls on NumPy's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halofuse._base import core
from halofuse._base.arguments import check_array, errors_named, type_name
from halofuse._plans.plan import Allocator, Arrays, Library, Options, Plan

_DTYPES = {np.dtype(code.name): code for code in core.DType if code is not core.DType.bfloat16}


class _NumPy:
    def spec(self, array: NDArray[Any]) -> core.TensorSpec:
        return core.TensorSpec(_DTYPES[array.dtype], array.shape)

    def allocator(self, like: NDArray[Any], dtype: core.DType, shape: Sequence[int]) -> Allocator:
        return functools.partial(np.empty_like, like, dtype.name, shape=shape)


def _accepted(op: str, name: str, value: object, is_first: bool) -> NDArray[Any]:
    if not isinstance(value, np.ndarray):
        due = "a tensor or a NumPy array" if is_first else "a NumPy array, as the first argument is"
        raise TypeError(f"{op}: {name} must be {due}; got {type_name(value)}")
    if type(value).__name__ == "MaskedArray":
        raise TypeError(
            f"{op}: {name} must be a plain array, because a MaskedArray's mask would be "
            f"ignored; pass its data, and the inverse of its mask as mask="
        )
    dtype = value.dtype.newbyteorder("=")
    check_array(op, name, dtype, value.ndim, _DTYPES)
    # Byte-swapped and unaligned arrays, as from raw files, are the only ones that are copied.
    in_place = value.dtype.isnative and value.flags.aligned
    return np.asarray(value) if in_place else np.array(value, dtype)


class OnArrays(NamedTuple):
    """An operator for NumPy, called as PyTorch's are. Arrays past `required` may be None."""

    names: Sequence[str]
    required: int
    options_of: Callable[[str, Arrays, Any], Options]
    plan: Callable[[Library, Arrays, Any], Plan]

    def __call__(self, values: Arrays, arguments: Any, op: str) -> Arrays:
        arrays = tuple(
            None if value is None and at >= self.required else _accepted(op, name, value, at == 0)
            for at, (name, value) in enumerate(zip(self.names, values, strict=True))
        )
        with errors_named(op):
            outputs = self.plan(_NumPy(), arrays, self.options_of(op, arrays, arguments)).run(
                *arrays
            )
        return tuple(output if output is None or output.ndim else output[()] for output in outputs)
