"""Calls on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.amp.autocast_mode import is_autocast_available
from torch.compiler import is_dynamo_compiling

from halofuse import _core
from halofuse._arguments import type_name
from halofuse._backends import forced
from halofuse._call import CPU, CUDA, DTYPE_NAMES, METAL, Call, Launch, Process, Spec, View
from halofuse._torch import metal, private

DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in DTYPE_NAMES)
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_plain(value: Any) -> bool:
    """A tensor whose address, shape and strides say all that there is to say of it."""
    return (
        type(value) in _PLAIN_TYPES
        and private.has_storage(value)
        and not (value.is_neg() or value.is_nested)
    )


def order_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes of `empty_like(tensor)`, from the outermost in memory; none if they are in order."""
    if tensor.is_contiguous():
        return ()
    strides, sizes = torch.empty_like(tensor, device="meta").stride(), tensor.shape
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], -sizes[axis])))


def autocast_dtype(device_type: str) -> torch.dtype | None:
    is_known = device_type in ("cpu", "cuda") or is_autocast_available(device_type)
    if is_known and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return None


def dtype_under(autocast: torch.dtype | None, tensor: torch.Tensor) -> torch.dtype:
    """Autocast leaves float64 and integers as they are."""
    if autocast is None or tensor.dtype is torch.float64 or not tensor.is_floating_point():
        return tensor.dtype
    return autocast


class TorchCall(Call[torch.Tensor]):
    address: Callable[[torch.Tensor], int] = staticmethod(torch.Tensor.data_ptr)

    def __init__(self, op: str, device: torch.device) -> None:
        self.op, self.device = op, device
        self._held: list[torch.Tensor] = []

    def accept(self, name: str, value: Any) -> torch.Tensor:
        if self.direct:
            if (
                is_plain(value)
                and value.device == self.device
                and value.dtype in _CODES
                and value.ndim <= _core.max_rank
            ):
                accepted: torch.Tensor = value
                return accepted
            self.direct = False
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{self.op}: {name} must be a tensor, as the first argument is; "
                f"got {type_name(value)}"
            )
        if value.device != self.device:
            raise ValueError(
                f"{self.op}: {name} must be on the first argument's device, {self.device}; "
                f"got {value.device}"
            )
        if value.layout is not torch.strided or value.is_nested:
            kind = "a nested tensor" if value.is_nested else value.layout
            raise TypeError(f"{self.op}: {name} must be a dense tensor; got {kind}")
        self.check_spec(name, value.dtype, value.ndim, _CODES)
        return value

    def split_scalar(self, name: str, value: object) -> tuple[torch.Tensor | None, object]:
        if not isinstance(value, torch.Tensor):
            return None, value
        if value.numel() != 1:
            raise ValueError(
                f"{self.op}: {name} must be a scalar; got the shape {tuple(value.shape)}"
            )
        if value.device.type == "cpu" and self.device.type != "cpu":
            if self.direct and is_plain(value):
                return None, value.item()
            value = value.to(self.device)
        return self.accept(name, value if value.is_floating_point() else value.float()), None

    def spec(self, array: torch.Tensor, autocast: torch.dtype | None = None) -> Spec:
        return _CODES[
            array.dtype if autocast is None else dtype_under(autocast, array)
        ], array.shape

    def view(self, array: torch.Tensor) -> View:
        return self.address(array), _CODES[array.dtype], array.shape, array.stride()

    def views(self, *arrays: torch.Tensor | None) -> list[View | None]:
        address = self.address
        return [
            t if t is None else (address(t), _CODES[t.dtype], t.shape, t.stride()) for t in arrays
        ]

    def empty(self, spec: Spec, like: torch.Tensor | None = None) -> torch.Tensor:
        dtype, shape = DTYPES[spec[0]], spec[1]
        if like is None:
            return self.empty_in_order(shape, dtype)
        if like.shape == shape:
            return torch.empty_like(like, dtype=dtype)
        return self.empty_in_order(shape, dtype, order_of(like))

    def empty_in_order(
        self, shape: Sequence[int], dtype: torch.dtype, order: tuple[int, ...] = ()
    ) -> torch.Tensor:
        if order:
            return torch.empty_permuted(shape, order, dtype=dtype, device=self.device)
        return torch.empty(size=shape, dtype=dtype, device=self.device)  # Named, it parses faster.

    def allocate(self, size: int) -> int:
        """Workspace. torch's allocator is ordered by stream, so it may be freed once launched."""
        self._held.append(torch.empty(size=(size,), dtype=torch.uint8, device=self.device))
        return self.address(self._held[-1])


class CpuCall(TorchCall):
    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        pool = 0 if Process.is_forked else private.parallel_for()
        function((CPU, None, torch.get_num_threads(), pool, forced.instruction_set), *arguments)


class CudaCall(TorchCall):
    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        index = self.device.index
        stream = private.current_stream(index)
        function((CUDA, self.allocate, index, stream, forced.general_cuda), *arguments)
        self._held.clear()


class MetalCall(TorchCall):
    """The core only plans the launches. Its handle for a tensor is a position in a list."""

    def __init__(self, op: str, device: torch.device) -> None:
        super().__init__(op, device)
        self._bound: list[torch.Tensor] = []

    def address(self, tensor: torch.Tensor) -> int:
        self._bound.append(tensor)
        return len(self._bound)

    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        launches = function((METAL, self.allocate, 0, 0, None), *arguments)
        # Every argument of a kernel must be a tensor with storage, even those that it ignores.
        unused = torch.empty(16, dtype=torch.uint8, device=self.device)
        buffers = [unused, *(tensor if tensor.numel() else unused for tensor in self._bound)]
        for name, groups, parameters, handles in launches:
            metal.kernel(self.op, name)(
                parameters,
                *(buffers[handle] for handle in handles),
                threads=(_core.metal_group_size, groups),
                group_size=(_core.metal_group_size, 1),
                arg_casts="int32",
            )
        self._held.clear()
        self._bound.clear()


class TracedCall(TorchCall):
    """For tensors that may have no values, and sizes that may be symbols. It runs nothing."""

    direct = False

    def spec(self, array: torch.Tensor, autocast: torch.dtype | None = None) -> Spec:
        dtype, shape = super().spec(array, autocast)
        return dtype, tuple(map(private.example_size, shape))

    def address(self, tensor: torch.Tensor) -> int:
        return 0

    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        pass


CALLS: dict[str, type[TorchCall]] = {"cpu": CpuCall, "mps": MetalCall}
if torch.version.hip is None:  # ROCm's tensors say that they are on "cuda" too.
    CALLS["cuda"] = CudaCall

_device_types: dict[torch.device, str] = {}  # `device.type` builds a new string each time.


def _checked_type(op: str, name: str, device: torch.device) -> str:
    if device.type not in CALLS and device.type != "meta":
        raise ValueError(
            f"{op}: {name} must be on the CPU, an NVIDIA GPU or an Apple GPU; got {device}"
            + (" of ROCm" if device.type == "cuda" else "")
        )
    return device.type


def device_call(op: str, name: str, device: torch.device) -> TorchCall:
    """A call that runs the kernels of this device, if it has values to run them on."""
    if device not in _device_types:
        _device_types[device] = _checked_type(op, name, device)
    return CALLS.get(_device_types[device], TracedCall)(op, device)


def torch_call_for(op: str, name: str, first: torch.Tensor) -> TorchCall:
    """Direct in plain eager mode, until it accepts a tensor that is not plain."""
    if is_dynamo_compiling() or private.is_observed():
        _checked_type(op, name, first.device)
        return TracedCall(op, first.device)
    return device_call(op, name, first.device)
