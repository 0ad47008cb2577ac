"""One call into the core: its tensors as views, its outputs, and the context that it runs in."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from halofuse import _core, _torch
from halofuse._arguments import is_tensor, type_name
from halofuse._backends import forced

# Dtypes and devices are the values of the core's enumerations.
DTYPE_NAMES = ("float32", "float16", "bfloat16", "float64", "uint8", "uint16", "bool")
CPU, CUDA, METAL = range(3)

Spec: TypeAlias = tuple[int, tuple[int, ...]]
"""Dtype and shape."""
View: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...]]
"""Address, dtype, shape, and strides in elements."""
Context: TypeAlias = tuple[int, Callable[[int], int] | None, int, int, int | None]
"""Device and allocator; then threads, parallel_for and instruction set on the CPU, or ordinal,
stream and whether to force the general kernels on CUDA."""
Launch: TypeAlias = tuple[str, int, list[int], list[int]]
"""A Metal kernel's name, its groups, its parameters as words, and the handles of its buffers."""

Array = TypeVar("Array")


class Process:
    is_forked = False
    """A forked child inherits OpenMP's record of torch's thread pool, but none of its threads."""


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Process, "is_forked", True))


class Call(ABC, Generic[Array]):
    """What differs between NumPy and each of PyTorch's devices. Use an instance for one call."""

    direct = True
    """Whether the core may be called straight away, rather than through PyTorch's dispatcher."""

    def __init__(self, op: str) -> None:
        self.op = op

    @abstractmethod
    def accept(self, name: str, value: object) -> Array:
        """Check that an argument can join this call, and return it as the core can read it."""

    @abstractmethod
    def spec(self, array: Array) -> Spec: ...

    @abstractmethod
    def view(self, array: Array) -> View: ...

    @abstractmethod
    def empty(self, spec: Spec, like: Array | None = None) -> Array:
        """An output, with its axes in the order in memory of those of `like`."""

    @abstractmethod
    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        """Call a function of the core with this call's context as its first argument."""

    def split_scalar(self, name: str, value: object) -> tuple[Array | None, object]:
        """For an argument that may be a scalar on a GPU: that tensor, or else its plain value."""
        return None, value

    def accept_all(self, names: Sequence[str], values: Sequence[object]) -> tuple[Array, ...]:
        return tuple([self.accept(name, values[index]) for index, name in enumerate(names)])

    def views(self, *arrays: Array | None) -> list[View | None]:
        return [None if array is None else self.view(array) for array in arrays]

    def check_spec(self, name: str, dtype: object, rank: int, known: Mapping[Any, int]) -> None:
        if dtype not in known:
            raise TypeError(
                f"{self.op}: {name} must be float32, float16, bfloat16, float64, uint8, uint16 or, "
                f"for a mask, bool; got {dtype}"
            )
        if rank > _core.max_rank:
            raise ValueError(f"{self.op}: {name} has too many axes; got {rank}")


_NUMPY_CODES = {np.dtype(name): code for code, name in enumerate(DTYPE_NAMES) if name != "bfloat16"}


class NumpyCall(Call[NDArray[Any]]):
    def accept(self, name: str, value: object) -> NDArray[Any]:
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"{self.op}: {name} must be a NumPy array, as the first argument is; "
                f"got {type_name(value)}"
            )
        if type(value).__name__ == "MaskedArray":
            raise TypeError(
                f"{self.op}: {name} must be a plain array, because a MaskedArray's mask would be "
                f"ignored; pass its data, and the inverse of its mask as mask="
            )
        dtype = value.dtype.newbyteorder("=")
        self.check_spec(name, dtype, value.ndim, _NUMPY_CODES)
        # Byte-swapped and unaligned arrays, as from raw files, are the only ones that are copied.
        in_place = value.dtype.isnative and value.flags.aligned
        return np.asarray(value) if in_place else np.array(value, dtype)

    def spec(self, array: NDArray[Any]) -> Spec:
        return _NUMPY_CODES[array.dtype], array.shape

    def view(self, array: NDArray[Any]) -> View:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return array.ctypes.data, _NUMPY_CODES[array.dtype], array.shape, strides

    def empty(self, spec: Spec, like: NDArray[Any] | None = None) -> NDArray[Any]:
        dtype, shape = DTYPE_NAMES[spec[0]], spec[1]
        return np.empty(shape, dtype) if like is None else np.empty_like(like, dtype, shape=shape)

    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        # torch's limit holds for arrays too: a DataLoader's worker must not take every core.
        threads = getattr(sys.modules.get("torch"), "get_num_threads", lambda: 0)()
        function((CPU, None, threads, 0, forced.instruction_set), *arguments)


def call_for(op: str, name: str, first: object) -> Call[Any]:
    """The call that an operator's first argument asks for."""
    if isinstance(first, np.ndarray):
        return NumpyCall(op)
    if not is_tensor(first):
        raise TypeError(f"{op}: {name} must be a tensor or a NumPy array; got {type_name(first)}")
    return _torch.call.torch_call_for(op, name, first)
