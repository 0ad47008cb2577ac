"""Every use of PyTorch's private or C interfaces.

Most have a public fallback. The binding uses one more: it sets an autograd context's `to_save`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch, _pytree, dlpack


def _public_current_stream(device_index: int) -> int:
    return int(torch.cuda.current_stream(device_index).cuda_stream)


def _assume_so(*_: object) -> bool:
    return True


current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", _public_current_stream
)

# (shape, strides, dtype) on the current GPU, as compiled graphs allocate: in half the usual time.
empty_on_cuda: Callable[..., torch.Tensor] | None = getattr(
    torch._C._dynamo.guards, "_empty_strided_cuda", None
)

# Where torch has these, they read a copy-on-write tensor without making its copy. Kernels write
# only to what was allocated for them, and so to nothing that is shared.
address_of: Callable[[torch.Tensor], int] = getattr(
    torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr
)
exchange_api: object = getattr(
    getattr(dlpack, "ReadOnlyTensorWrapper", torch.Tensor), "__dlpack_c_exchange_api__", None
)

tree_leaves = _pytree.tree_leaves

# Should one of these go, every call takes the registered operator, which is slower but right.
in_transform: Callable[[], bool] = getattr(torch._C, "_are_functorch_transforms_active", _assume_so)
_forward_ad_level = functools.partial(getattr, forward_ad, "_current_level", 0)
_has_dispatch_key: Callable[..., bool] = getattr(
    torch._C, "_dispatch_tls_is_dispatch_key_included", _assume_so
)

# Modes, transforms and tracers expect to see each operator that runs. For each there is a function,
# and what it returns while there is none. A function mode does not count: a default device is one.
OBSERVERS: list[tuple[object, object]] = [
    (getattr(torch._C, "_len_torch_dispatch_stack", _assume_so), 0),
    (in_transform, False),
    (getattr(torch._C, "_is_tracing", _assume_so), False),
    (_forward_ad_level, -1),
    (functools.partial(_has_dispatch_key, torch._C.DispatchKey.PreDispatch), False),
]


def in_forward_ad() -> bool:
    return bool(_forward_ad_level() >= 0)


def requires_grad_at_any_level(tensor: torch.Tensor) -> bool:
    """The wrapper that `vmap` puts around a tensor says that it never does."""
    functorch = torch._C._functorch
    while not tensor.requires_grad and functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor.requires_grad


@functools.cache
def defaults_of(operator: Any) -> tuple[Any, ...]:
    return tuple(argument.default_value for argument in operator._schema.arguments)


def in_onnx_export() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def flop_formulas() -> list[dict[Any, Any]]:
    """Each running `FlopCounterMode`'s own table of them.

    The public `register_flop_formula` reaches only counters that are made afterwards, and calling
    it at import would load Triton for every user.
    """
    if "torch.utils.flop_counter" not in sys.modules:
        return []
    modes: list[Any] = getattr(_python_dispatch, "_get_current_dispatch_mode_stack", list)()
    counters = [getattr(mode, "counter", mode) for mode in modes]
    return [counter.flop_registry for counter in counters if hasattr(counter, "flop_registry")]


def quick_apply(
    function: type[torch.autograd.Function], eager_backward: object
) -> Callable[..., Any]:
    """`function.apply`, less several microseconds of preparation that only `torch.func` needs.

    Autograd's engine then calls `eager_backward` at once. Compiled autograd still takes `backward`.
    """
    if node := getattr(function, "_backward_cls", None):
        node.apply = eager_backward
    base = super(torch.autograd.Function, function)
    apply: Callable[..., Any] = getattr(base, "apply", function.apply)
    return apply


def example_size(size: int | torch.SymInt) -> int:
    """The value that a symbolic size has in the call being traced. Reading it adds no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    hint = getattr(size.node, "hint", None)
    return 1024 if hint is None else int(hint)  # A size that depends on data has no value yet.


# The dispatch key that an operator meets first while a `torch.func` transform is active.
TRANSFORM_KEY = "FuncTorchDynamicLayerFrontMode"


def below_autograd() -> contextlib.AbstractContextManager[None]:
    """Within this an operator skips its autograd kernel, as in `torch.library`'s own."""
    return torch._C._AutoDispatchBelowAutograd()


def parallel_for() -> int:
    """The address of `torch_parallel_for` (torch 2.10 on), or 0 for the core's own threads.

    Sharing torch's pool avoids competing with its workers, which spin for a while after each use.
    """
    folder = Path(torch.__file__).parent / "lib"
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(str(folder / name)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0
