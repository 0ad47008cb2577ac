"""PyTorch's tensors: their checks, their outputs, and what the binding needs in order to read them.

The module itself is the `Library` of `_base/metrics.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.amp.autocast_mode import is_autocast_available
from torch.compiler import is_dynamo_compiling

from halofuse._base import core
from halofuse._base.arguments import check_array, type_name
from halofuse._base.plan import Allocator
from halofuse._base.signature import Given
from halofuse._torch import metal, private

DTYPES: dict[core.DType, torch.dtype] = {code: getattr(torch, code.name) for code in core.DType}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_KNOWN_DTYPES = tuple(_CODES)

_DEVICES = {"cpu": core.Device.cpu, "cuda": core.Device.cuda, "mps": core.Device.metal}
DEVICE_TYPES = tuple(_DEVICES)


def _workspace(like: Tensor, size: int) -> Tensor:
    return like.new_empty(size, dtype=torch.uint8)


core.host.plain_types = (Tensor, torch.nn.Parameter)
core.host.cuda_tensors_on = core.Device.hip if torch.version.hip else core.Device.cuda
core.host.dtypes = _CODES
core.host.observers = private.OBSERVERS
core.host.is_grad_enabled = torch.is_grad_enabled
core.host.device_of = functools.cache(lambda device: _DEVICES.get(device.type))
core.host.address_of = private.address_of
core.host.exchange_api = private.exchange_api
core.host.parallel_for = private.parallel_for()
core.host.current_stream = private.current_stream
core.host.allocate = _workspace
core.host.launch_on_metal = metal.launch
core.host.read_back = lambda workspace: workspace.cpu().numpy()


def backend_of(tensor: Tensor) -> core.Device | None:
    if tensor.is_cuda:
        return core.host.cuda_tensors_on
    return core.host.cpu_tensors_on if tensor.is_cpu else _DEVICES.get(tensor.device.type)


def can_read(*tensors: Tensor | None) -> bool:
    """Whether we may use their values straight away, with nothing in PyTorch waiting to see it."""
    return not is_dynamo_compiling() and core.can_read(*tensors)


def check(op: str, names: Sequence[str], values: Sequence[Any], may_be_none: Any = ()) -> None:
    """The first value is known to be a tensor."""
    device = values[0].device
    if device.type not in DEVICE_TYPES and device.type != "meta":
        raise ValueError(
            f"{op}: {names[0]} must be on the CPU, or an NVIDIA, AMD or Apple GPU; got {device}"
        )
    for index, value in enumerate(values):
        if value is not None or index not in may_be_none:
            _check_one(op, names[index], value, device)


def _check_one(op: str, name: str, value: object, device: torch.device) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{op}: {name} must be a tensor, as the first argument is; got {type_name(value)}"
        )
    if value.device != device:
        raise ValueError(
            f"{op}: {name} must be on the first argument's device, {device}; got {value.device}"
        )
    if value.layout is not torch.strided or value.is_nested:
        kind = "a nested tensor" if value.is_nested else value.layout
        raise TypeError(f"{op}: {name} must be a dense tensor; got {kind}")
    check_array(op, name, value.dtype, value.ndim, _KNOWN_DTYPES)


def settle(op: str, name: str, is_list: bool, given: Given) -> Any:
    """A tensor that stands for an option: as one for the kernel to read, or else as its values."""
    value, x = given[name], given["x"]
    if not isinstance(value, Tensor):
        return None
    is_scalar = not is_list and (name == "scale" or value.ndim != 1 or value.numel() == 1)
    if is_scalar and value.numel() != 1:
        raise ValueError(f"{op}: {name} must be a scalar; got the shape {tuple(value.shape)}")
    is_known = value.is_cpu and not value.requires_grad and can_read(value, x)
    if is_known and (is_list or (is_scalar and not x.is_cpu)):
        return value.tolist() if is_list else value.item()
    if value.is_cpu and not (is_list and value.requires_grad):
        value = value.to(x.device)
    if name == "scale":
        value = value.to(arithmetic_dtype(x, given["y"]))
        return value.reshape(()) if value.ndim else value
    return value if value.is_floating_point() else value.float()


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    # `device.type` builds a new string each time.
    kind = "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else tensor.device.type
    is_known = kind in ("cpu", "cuda") or is_autocast_available(kind)
    return torch.get_autocast_dtype(kind) if is_known and torch.is_autocast_enabled(kind) else None


def dtype_under(autocast: torch.dtype | None, tensor: Tensor) -> torch.dtype:
    """Autocast leaves float64 and integers as they are."""
    if autocast is None or tensor.dtype is torch.float64 or not tensor.is_floating_point():
        return tensor.dtype
    return autocast


def arithmetic_dtype(*values: object) -> torch.dtype:
    """What the kernels compute in. A value that is no tensor is left for `check` to refuse."""
    is_double = any(isinstance(v, Tensor) and v.dtype is torch.float64 for v in values)
    return torch.float64 if is_double else torch.float32


def dtype_of(tensor: Tensor) -> core.DType:
    return _CODES[tensor.dtype]


def cast(tensor: Tensor, dtype: core.DType) -> Tensor:
    return tensor.to(DTYPES[dtype])


detach, broadcast_to = torch.detach, torch.broadcast_to


def grown(tensor: Tensor, fraction: Tensor) -> Tensor:
    return torch.addcmul(tensor, tensor.nan_to_num(0, 0, 0), fraction.expand_as(tensor))


def _has_symbols(tensor: Tensor) -> bool:
    return type(tensor) not in core.host.plain_types and any(
        type(size) is not int for size in (*tensor.shape, *tensor.stride())
    )


def spec(tensor: Tensor, autocast: torch.dtype | None = None) -> core.Layout:
    """Sizes that are symbols are given as in the call being traced."""
    dtype, sizes = _CODES[dtype_under(autocast, tensor)], [*map(private.example_size, tensor.shape)]
    if _has_symbols(tensor) and tensor.is_contiguous():
        return core.Layout(dtype, sizes)
    return core.Layout(dtype, sizes, [*map(private.example_size, tensor.stride())])


def order_of(tensor: Tensor) -> tuple[int, ...]:
    """The axes of `empty_like(tensor)`, from the outermost in memory; none if they are in order."""
    if tensor.is_contiguous():
        return ()
    strides, sizes = torch.empty_like(tensor, device="meta").stride(), tensor.shape
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], -sizes[axis])))


def _new(beside: Tensor, dtype: torch.dtype, shape: Any, strides: Any) -> Allocator:
    is_real = type(beside) in core.host.plain_types
    if is_real and beside.is_cuda and private.empty_on_cuda and torch.cuda.device_count() == 1:
        return functools.partial(private.empty_on_cuda, shape, strides, dtype)
    return functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=beside.device)


def allocator_in_order(
    beside: Tensor, dtype: torch.dtype, shape: Sequence[int], order: Sequence[int] = ()
) -> Allocator:
    order = tuple(order or range(len(shape)))
    first = torch.empty_permuted(shape, order, dtype=dtype, device=beside.device)
    return _new(first, dtype, tuple(first.shape), first.stride())


def allocator(output: core.Output, like: Tensor) -> Allocator:
    if not _has_symbols(like):
        return _new(like, DTYPES[output.dtype], output.shape, output.strides)
    shape = [
        rule.offset if rule.axis is None else (like.shape[rule.axis] + rule.offset) // rule.divisor
        for rule in output.rule
    ]
    return allocator_in_order(like, DTYPES[output.dtype], shape, output.order)


def differentiate(outputs: object, arguments: Iterable[object]) -> None:
    """Run the backward pass to these tensors, and these modules' parameters, and keep nothing."""

    def tracked(values: object) -> list[Tensor]:
        return [t for t in private.tree_leaves(values) if isinstance(t, Tensor) and t.requires_grad]

    results = tracked(outputs)
    sources = tracked(
        [list(a.parameters()) if isinstance(a, torch.nn.Module) else a for a in arguments]
    )
    if results and sources:
        upstreams = [torch.ones_like(result) for result in results]
        torch.autograd.grad(results, sources, upstreams, allow_unused=True, retain_graph=True)
