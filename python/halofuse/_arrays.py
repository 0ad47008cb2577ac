"""Calls on the arrays of NumPy and CuPy, and on any others by way of those and DLPack."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from halofuse._base import core
from halofuse._base.arguments import check_array, errors_named, type_name
from halofuse._base.plan import Allocator, Arrays, Plan, Runner, remember
from halofuse._base.signature import Given, Signature

_DTYPES = {np.dtype(code.name): code for code in core.DType if code is not core.DType.bfloat16}
_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13  # DLPack's types of device

core.host.numpy_type = np.ndarray


class _NumPy:
    name = "NumPy"
    module: Any = np

    def accepted(self, op: str, name: str, array: Any, first: Any) -> Any:
        if type(array).__name__ == "MaskedArray":
            raise TypeError(
                f"{op}: {name} must be a plain array, because a MaskedArray's mask would be "
                f"ignored; pass its data, and the inverse of its mask as mask="
            )
        dtype = array.dtype.newbyteorder("=")
        check_array(op, name, dtype, array.ndim, _DTYPES)
        # Byte-swapped and unaligned arrays, as from raw files, are the only ones that are copied.
        in_place = array.dtype.isnative and array.flags.aligned
        return np.asarray(array) if in_place else np.array(array, dtype)

    def allocator(self, output: core.Output, first: Any) -> Allocator:
        dtype = np.dtype(output.dtype.name)
        strides = [stride * dtype.itemsize for stride in output.strides]
        return functools.partial(self.module.ndarray, output.shape, dtype, strides=strides)

    def runner(self, plan: Plan) -> Runner:
        """A result with no axes is a scalar, as NumPy's own are."""
        run = plan.run
        return lambda *arrays: tuple([a if a is None or a.ndim else a[()] for a in run(*arrays)])


class _CuPy:
    name = "CuPy"

    def __init__(self, cupy: Any) -> None:
        self.module, lent = cupy, core.host.cupy
        lent.current_stream = lambda ordinal: cupy.cuda.get_current_stream(ordinal).ptr
        lent.allocate = lambda like, size: self._empty(like.device, (size,), np.uint8)
        lent.type = cupy.ndarray

    def _empty(self, device: Any, shape: Any, dtype: Any) -> Any:
        with device:
            return self.module.empty(shape, dtype)

    def accepted(self, op: str, name: str, array: Any, first: Any) -> Any:
        if self.module.cuda.runtime.is_hip:
            raise ValueError(
                f"{op}: {name} must be on an NVIDIA GPU; got an array of CuPy for ROCm"
            )
        check_array(op, name, array.dtype, array.ndim, _DTYPES)
        if array.device != first.device:
            raise ValueError(
                f"{op}: {name} must be on the first argument's device, {first.device}; "
                f"got {array.device}"
            )
        plain = self.module.ndarray
        return array if type(array) is plain else array.view(type=plain)

    def allocator(self, output: core.Output, first: Any) -> Allocator:
        stored, axes = (
            [output.shape[axis] for axis in output.order],
            np.argsort(output.order).tolist(),
        )
        new = functools.partial(self._empty, first.device, stored, np.dtype(output.dtype.name))
        return new if axes == sorted(axes) else lambda: new().transpose(axes)

    def runner(self, plan: Plan) -> Runner:
        return plan.run


_NUMPY, _cupy = _NumPy(), functools.cache(_CuPy)


def _library_of(array: object) -> _NumPy | _CuPy | None:
    if isinstance(array, np.ndarray):
        return _NUMPY
    cupy = sys.modules.get("cupy")
    return _cupy(cupy) if cupy and isinstance(array, cupy.ndarray) else None


def _settle(op: str, name: str, is_list: bool, given: Given) -> Any:
    """Kernels read these as floating point. On the CPU, taps and a lone number are just values."""
    value = given[name]
    library = _library_of(value)
    if library is not _library_of(given["x"]) or (
        library is _NUMPY and (is_list or not value.ndim)
    ):
        return None
    if name == "scale":
        is_double = any(getattr(given[n], "dtype", None) == np.float64 for n in ("x", "y"))
        if value.size != 1:
            raise ValueError(f"{op}: {name} must be a scalar; got the shape {value.shape}")
        value = value.astype(np.float64 if is_double else np.float32, copy=False)
        return value.reshape(()) if value.ndim else value
    return value if value.dtype.kind == "f" else value.astype(np.float64)


def _layout(array: Any) -> core.Layout:
    strides = [stride // array.itemsize for stride in array.strides]
    return core.Layout(_DTYPES[array.dtype], array.shape, strides)


def _summed_into(terms: Any, like: Any) -> Any:
    """In the dtype and shape of an array that broadcasts to them."""
    shape = (1,) * (terms.ndim - like.ndim) + like.shape
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return terms.sum(axes, keepdims=True).reshape(like.shape).astype(like.dtype, copy=False)


def _with_sums(run: Runner, owners: Sequence[int | None], *arrays: Any) -> Arrays:
    """For gradients that the kernel writes in a wider shape or dtype than their arrays'."""
    pairs = zip(run(*arrays), owners, strict=True)
    return tuple([out if at is None else _summed_into(out, arrays[at]) for out, at in pairs])


class OnArrays:
    """An operator, with the plans of its calls so far."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._runners: dict[bytes | None, Runner] = {}

    def call(self, op: str, /, **given: Any) -> Arrays:
        signature = self.signature
        if outputs := core.replay(self._runners, signature.places, given):
            return outputs
        if (library := _library_of(first := given[signature.names[0]])) is None:
            return self._through_dlpack(op, first, given)

        settled = dict(signature.settled(op, given, _settle))
        arrays = signature.arrays_in(settled)
        for name, array, optional in zip(signature.names, arrays, signature.optional, strict=True):
            if array is None and optional:
                continue
            if _library_of(array) is not library:
                raise TypeError(
                    f"{op}: {name} must be a {library.name} array, as the first argument is; "
                    f"got {type_name(array)}"
                )
            settled[name] = library.accepted(op, name, array, first)
        if any(settled[name] is not given[name] for name in given):
            return self.call(op, **settled)

        options = signature.options_of(op, given)
        with errors_named(op):
            layouts = [None if array is None else _layout(array) for array in arrays]
            prepared = signature.native.prepare(layouts, options)
            allocators = [library.allocator(o, first) if o else None for o in prepared.outputs]
            run = library.runner(Plan(prepared.run, *allocators))
            owners = [output.summed_into if output else None for output in prepared.outputs]
            if any(owner is not None for owner in owners):
                run = functools.partial(_with_sums, run, owners)
            results = run(*arrays)
        remember(self._runners, core.fingerprint(signature.places, given), run)
        return results

    def _through_dlpack(self, op: str, first: Any, given: Given) -> Arrays:
        """The protocol copies nothing, and orders each library's stream after the other's."""
        name = self.signature.names[0]
        if not hasattr(first, "__dlpack_device__"):
            raise TypeError(
                f"{op}: {name} must be a tensor, or an array of NumPy, JAX, CuPy or another "
                f"library that has DLPack; got {type_name(first)}"
            )
        device = first.__dlpack_device__()[0]
        if device not in (_CPU, _CUDA, _CUDA_MANAGED):
            raise ValueError(f"{op}: {name} must be on the CPU or an NVIDIA GPU; got {device!r}")
        lender = np if device == _CPU else _imported_cupy(op, first)
        borrowed = {}
        for key, value in given.items():
            if isinstance(value, type(first)):
                borrowed[key] = lender.from_dlpack(value)
            elif key in self.signature.places and _library_of(value) and value.ndim > 1:
                raise TypeError(
                    f"{op}: {key} must be a {type_name(first)}, as the first argument is; "
                    f"got {type_name(value)}"
                )
        outputs = self.call(op, **{**given, **borrowed})
        package = sys.modules.get(type(first).__module__.partition(".")[0])
        namespace = getattr(first, "__array_namespace__", lambda: package)()
        adopt = getattr(namespace, "from_dlpack", lender.from_dlpack)
        return tuple(None if out is None else adopt(lender.asarray(out)) for out in outputs)


def _imported_cupy(op: str, first: object) -> Any:
    try:
        import cupy
    except ImportError as error:
        message = f"{op}: a {type_name(first)} on a GPU needs CuPy for its stream and its memory"
        raise TypeError(f"{message}; see https://docs.cupy.dev/en/stable/install.html") from error
    return cupy
