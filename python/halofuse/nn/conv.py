"""Modules for conv2d and integrated_conv, and the conversion of a model's depthwise layers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.parametrize import is_parametrized

from halofuse._api.conv import ConvBackend, conv2d, integrated_conv
from halofuse._base import arguments as _arguments
from halofuse._base.operators import is_native

Model = TypeVar("Model", bound=torch.nn.Module)

# A symbolic trace records these calls, and does not enter them.
torch.fx.wrap("conv2d")
torch.fx.wrap("integrated_conv")


class Conv2d(torch.nn.Conv2d):
    """`torch.nn.Conv2d` through `halofuse.conv2d`, with the same arguments and state dict.

    Example:
        >>> layer = halofuse.nn.Conv2d(8, 8, 13, padding="same", groups=8)
        >>> layer(torch.rand(2, 8, 32, 32)).shape
        torch.Size([2, 8, 32, 32])
    """

    backend: ConvBackend

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: str | int | tuple[int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        backend: ConvBackend = "auto",
    ) -> None:
        is_native("Conv2d", backend)
        options = stride, padding, dilation, groups, bias, padding_mode
        super().__init__(in_channels, out_channels, kernel_size, *options, device, dtype)
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._sides(), mode=self.padding_mode)
            padding = 0
        options = self.stride, padding, self.dilation, self.groups
        try:
            return conv2d(input, self.weight, self.bias, *options, backend=self.backend)
        except (TypeError, ValueError) as error:
            _arguments.rename_error(error, type(self).__name__)
            raise

    def _sides(self) -> list[int]:
        """The padding in F.pad's order: left, right, top, bottom."""
        if isinstance(self.padding, str):
            pairs = zip(self.dilation, self.kernel_size, strict=True)
            totals = [step * (size - 1) if self.padding == "same" else 0 for step, size in pairs]
        else:
            totals = [2 * side for side in self.padding]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, backend={self.backend!r}"


class IntegratedConv(torch.nn.Module):
    """`halofuse.integrated_conv` with learned `pos_add` and `pos_mul`.

    Args:
        channels: C. The input has 2C channels, and the output C.
        kernel_size: An odd number or a pair (kH, kW) for (N, 2C, H, W) inputs, or `(kW,)` for
            (N, 2C, W) inputs.
        device: Of the parameters.
        dtype: Of the parameters.

    Example:
        >>> halofuse.nn.IntegratedConv(4, 5)(torch.rand(2, 8, 32, 32)).shape
        torch.Size([2, 4, 32, 32])
    """

    def __init__(
        self,
        channels: int,
        kernel_size: int | Sequence[int],
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op = "IntegratedConv"
        sides = kernel_size if isinstance(kernel_size, tuple | list) else (kernel_size,) * 2
        self.channels = _arguments.integer(op, "channels", channels)
        self.kernel_size = tuple(_arguments.integer(op, "kernel_size", side) for side in sides)
        if self.channels < 1:
            raise ValueError(f"{op}: channels must be positive; got {channels}")
        if len(sides) not in (1, 2) or any(side not in range(1, 64, 2) for side in sides):
            raise ValueError(
                f"{op}: kernel_size must have one or two odd sides of at most 63; got {kernel_size}"
            )
        shape = (self.channels, *self.kernel_size)
        self.pos_add = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.pos_mul = torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Both start as the weight and the bias of a depthwise `torch.nn.Conv2d` do."""
        bound = 1 / math.sqrt(math.prod(self.kernel_size))
        torch.nn.init.uniform_(self.pos_add, -bound, bound)
        torch.nn.init.uniform_(self.pos_mul, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        try:
            return integrated_conv(input, self.pos_add, self.pos_mul)
        except (TypeError, ValueError) as error:
            _arguments.rename_error(error, type(self).__name__)
            raise

    def extra_repr(self) -> str:
        return f"{self.channels}, kernel_size={self.kernel_size}"


def convert(model: Model, *, backend: ConvBackend = "auto") -> Model:
    """Make each depthwise `torch.nn.Conv2d` of a model a `halofuse.nn.Conv2d`; return the model.

    Only the layers' class changes, so their parameters, hooks and names stay, and so does an
    optimiser that already holds them. Subclasses of `torch.nn.Conv2d` may compute something else,
    and are left alone, as are parametrized layers; a warning names each, and says why.

    Example:
        >>> depthwise, pointwise = torch.nn.Conv2d(8, 8, 7, groups=8), torch.nn.Conv2d(8, 16, 1)
        >>> model = halofuse.nn.convert(torch.nn.Sequential(depthwise, pointwise))
        >>> [isinstance(layer, halofuse.nn.Conv2d) for layer in model]
        [True, False]
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model must be a module; got {_arguments.type_name(model)}")
    is_native("convert", backend)
    left: dict[str, list[str]] = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.nn.Conv2d) or not 1 < layer.groups == layer.in_channels:
            continue
        if type(layer) is torch.nn.Conv2d:
            layer.__class__ = Conv2d
            vars(layer)["backend"] = backend
        elif not isinstance(layer, Conv2d):
            subclass = f"{type(layer).__name__} is a subclass, which may compute something else"
            why = "a parametrization owns the class" if is_parametrized(layer) else subclass
            left.setdefault(why, []).append(name or "the model itself")
    for why, names in left.items():
        warnings.warn(f"convert: left {', '.join(names)} to PyTorch, because {why}", stacklevel=2)
    return model
