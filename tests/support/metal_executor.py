"""A stand-in for `torch.mps.compile_shader` that runs the shader on the CPU, on CPU tensors.

It takes the arguments that torch does, as torch/csrc/mps/Module.cpp and
aten/src/ATen/native/mps/OperationUtils.mm have them, and refuses those that torch or Metal would.
"""

import contextlib
import ctypes
import functools
import re
from unittest import mock

import numpy as np
import torch

from halofuse._base import core
from halofuse._torch import metal
from support import emulator
from support.host import first_uses_unchecked, host_with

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


@functools.cache
def _dispatch():
    function = ctypes.CDLL(str(emulator.library())).emulated_dispatch
    function.restype = ctypes.c_char_p
    return function


def address_spaces(source):
    """Of each buffer, from the line that declares them. test_metal.py holds this to Clang."""
    declarations = source[: source.index("\n")]
    return ["constant", *re.findall(r"(\w+) \S+ \w+ \[\[buffer", declarations)]


class Kernel:
    def __init__(self, source, name):
        self.shader = source.encode("ascii"), name.encode()
        self.buffers = address_spaces(source)
        assert len(self.buffers) <= MOST_BUFFERS

    def __call__(self, *arguments, threads, group_size, arg_casts=None):
        if len(arguments) != len(self.buffers):
            raise RuntimeError(f"{len(arguments)} arguments for {len(self.buffers)} buffers")
        addresses, inline = [], []
        for index, (argument, space) in enumerate(zip(arguments, self.buffers, strict=True)):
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
        if error := _dispatch()(*self.shader, pointers, len(addresses), group_size[0], threads[1]):
            raise RuntimeError(error.decode())


class Library:
    def __init__(self, source):
        self._source = source

    def __getattr__(self, name):
        return Kernel(self._source, name)


@contextlib.contextmanager
def installed(compile_shader=Library, checks_first_use=False):
    """Send CPU tensors through the Metal launcher, and its shaders to the executor."""
    with (
        host_with(cpu_tensors_on=core.Device.metal),
        contextlib.nullcontext() if checks_first_use else first_uses_unchecked(),
        mock.patch.object(torch.mps, "compile_shader", compile_shader, create=True),
        mock.patch.object(metal, "_pipeline", functools.cache(metal._pipeline.__wrapped__)),
    ):
        yield


def shaders_of(function):
    """Each shader that a function launches, and its kernel's name. None is compiled or run."""
    shaders = {}

    def clear_workspace(parameters, *buffers, **grid):
        for buffer in buffers:
            if buffer.dtype is torch.uint8:
                buffer.data.zero_()  # So that a metric which looks at its images finds nothing.

    class Recorder(Library):
        def __getattr__(self, name):
            shaders[self._source] = name
            return clear_workspace

    with installed(Recorder):
        function()
    return shaders
