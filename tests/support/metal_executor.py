"""A stand-in for `torch.mps.compile_shader` that runs the shader on the CPU, on CPU tensors.

It takes the arguments that torch does, as torch/csrc/mps/Module.cpp and
aten/src/ATen/native/mps/OperationUtils.mm have them, and refuses those that torch or Metal would.
"""

import contextlib
import ctypes
import functools
import threading
from unittest import mock

import numpy as np
import torch

from halofuse._base import core
from halofuse._torch import metal
from support import metal_compiler
from support.host import host_with

CASTS = {
    "fp16": np.float16,
    "int32": np.int32,
    "int16": np.int16,
    "int8": np.int8,
    "uint8": np.uint8,
}
MOST_INLINE_BYTES = 4096
MOST_BUFFERS = 31
MOST_THREADS_IN_GROUP = 256  # what the entry points declare

# The kernels' threadgroup memory is static.
_one_dispatch_at_a_time = threading.Lock()


def _inline_bytes(value, cast):
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise RuntimeError("an empty list cannot be an argument of a kernel")
    if not isinstance(values[0], int | float):
        raise RuntimeError(f"unsupported argument type {type(values[0]).__name__}")
    if cast is not None and cast not in CASTS:
        raise RuntimeError(f"unsupported cast {cast}")
    array = np.array(values, np.int64 if isinstance(values[0], int) else np.float32)
    array = array if cast is None else array.astype(CASTS[cast])
    if array.nbytes > MOST_INLINE_BYTES:
        raise RuntimeError("setBytes takes at most 4 KB")
    return array


def _dimensions(value):
    dimensions = [value] if isinstance(value, int) else list(value)
    if not 1 <= len(dimensions) <= 3 or min(dimensions) < 1:
        raise RuntimeError(f"a dispatch has one to three positive dimensions; got {value}")
    return dimensions


class Kernel:
    def __init__(self, library, name, signature):
        self.dispatch = library.dispatch
        self.dispatch.restype = ctypes.c_bool
        self.function = getattr(library, name)
        *self.buffers, position = signature
        assert [attribute for _, attribute in self.buffers] == [
            f"buffer({index})" for index in range(len(self.buffers))
        ]
        assert position == ("uint2", "thread_position_in_grid")
        assert len(self.buffers) <= MOST_BUFFERS

    def __call__(self, *arguments, threads, group_size, arg_casts=None):
        if len(arguments) != len(self.buffers):
            raise RuntimeError(f"{len(arguments)} arguments for {len(self.buffers)} buffers")
        addresses, inline = [], []
        for index, (argument, (space, _)) in enumerate(zip(arguments, self.buffers, strict=True)):
            if isinstance(argument, torch.Tensor):
                # A buffer and its storage offset are bound; strides and dtype do not travel.
                if argument.dtype is torch.float64 or argument.numel() == 0:
                    raise RuntimeError("mps has no float64 tensors, and an empty one has no buffer")
                addresses.append(argument.data_ptr())
                continue
            if space != "constant":
                raise RuntimeError(f"buffer {index} is writable, but was given inline bytes")
            cast = arg_casts.get(index) if isinstance(arg_casts, dict) else arg_casts
            inline.append(_inline_bytes(argument, cast))
            addresses.append(inline[-1].ctypes.data)

        threads, group_size = _dimensions(threads), _dimensions(group_size)
        if len(threads) != len(group_size):
            raise RuntimeError("threads and group_size must have as many dimensions")
        if np.prod(group_size) > MOST_THREADS_IN_GROUP:
            raise ValueError(f"the threadgroup size exceeds {MOST_THREADS_IN_GROUP}")
        if threads[0] != group_size[0] or group_size[1:] != [1]:
            raise RuntimeError("the executor runs grids that are one whole threadgroup wide")
        pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        with _one_dispatch_at_a_time:
            if not self.dispatch(self.function, pointers, group_size[0], threads[1]):
                raise RuntimeError("only some of a threadgroup reached a barrier")


class Library:
    def __init__(self, source):
        self._library = ctypes.CDLL(str(metal_compiler.build(source)))
        self._signatures = metal_compiler.signatures(source)

    def __getattr__(self, name):
        if name not in self._signatures:
            raise RuntimeError(f"the library has no kernel {name}")
        return Kernel(self._library, name, self._signatures[name])


compile_shader = functools.cache(Library)


@contextlib.contextmanager
def installed(edit=None):
    """Send CPU tensors through the Metal launcher and the executor; `edit` may alter the text."""

    def compile_edited(source):
        return compile_shader(source if edit is None else edit(source))

    with (
        host_with(cpu_tensors_on=core.Device.metal),
        mock.patch.object(torch.mps, "compile_shader", compile_edited, create=True),
        mock.patch.multiple(metal, _library=None, _kernels={}),
    ):
        yield
