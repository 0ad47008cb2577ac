"""Calls on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable

import torch

from halofuse import _core
from halofuse._arguments import type_name
from halofuse._backends import forced
from halofuse._call import CPU, CUDA, DTYPE_NAMES, METAL, Call, Launch, Spec, View
from halofuse._torch import metal, private

DTYPES: tuple[torch.dtype, ...] = tuple(getattr(torch, name) for name in DTYPE_NAMES)
_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


class TorchCall(Call[torch.Tensor]):
    def __init__(self, op: str, device: torch.device) -> None:
        super().__init__(op)
        self.device = device
        self._held: list[torch.Tensor] = []

    def accept(self, name: str, value: object) -> torch.Tensor:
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
        return value.resolve_neg() if value.is_neg() else value

    def split_scalar(self, name: str, value: object) -> tuple[torch.Tensor | None, object]:
        if not isinstance(value, torch.Tensor):
            return None, value
        if value.numel() != 1:
            raise ValueError(
                f"{self.op}: {name} must be a scalar; got the shape {tuple(value.shape)}"
            )
        if value.device.type == "cpu" and self.device.type != "cpu":
            return None, value.item()
        return self.accept(name, value if value.is_floating_point() else value.float()), None

    def spec(self, array: torch.Tensor) -> Spec:
        return _CODES[array.dtype], array.shape

    def address(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def view(self, array: torch.Tensor) -> View:
        return self.address(array), _CODES[array.dtype], array.shape, array.stride()

    def empty(self, spec: Spec, like: torch.Tensor | None = None) -> torch.Tensor:
        dtype, shape = DTYPES[spec[0]], spec[1]
        if like is None:
            return torch.empty(shape, dtype=dtype, device=self.device)
        if like.shape == shape:
            return torch.empty_like(like, dtype=dtype)
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(torch.empty_like(like, device="meta").dim_order()):
            strides[axis] = stride
            stride *= shape[axis]
        return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

    def allocate(self, size: int) -> int:
        """Workspace. torch's allocator is ordered by stream, so it may be freed once launched."""
        self._held.append(torch.empty(size, dtype=torch.uint8, device=self.device))
        return self.address(self._held[-1])


class CpuCall(TorchCall):
    def run(self, function: Callable[..., list[Launch]], *arguments: object) -> None:
        threads = torch.get_num_threads()
        function((CPU, None, threads, private.parallel_for(), forced.instruction_set), *arguments)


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


CALLS: dict[str, type[TorchCall]] = {"cpu": CpuCall, "mps": MetalCall}
if torch.version.hip is None:  # ROCm's tensors say that they are on "cuda" too.
    CALLS["cuda"] = CudaCall


def torch_call_for(op: str, name: str, first: torch.Tensor) -> TorchCall:
    device = first.device
    if device.type not in CALLS:
        raise ValueError(
            f"{op}: {name} must be on the CPU, an NVIDIA GPU or an Apple GPU; got {device}"
            + (" of ROCm" if device.type == "cuda" else "")
        )
    return CALLS[device.type](op, device)
