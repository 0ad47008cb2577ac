"""Checks of the Python types of arguments. Their values and shapes are checked by the core."""

from __future__ import annotations

import contextlib
import numbers
import re
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeGuard

import numpy as np

from halofuse._base import core

if TYPE_CHECKING:
    import torch

Padding: TypeAlias = Literal["valid", "zeros", "same", "reflect", "replicate"]


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whether this is a PyTorch tensor, which it cannot be unless torch has been imported."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def type_name(value: object) -> str:
    """Several libraries' arrays have the same, so those are named with their packages."""
    kind = type(value)
    if kind.__name__ in ("ndarray", "Array", "ArrayImpl") or kind.__name__.endswith("Tracer"):
        package = kind.__module__.partition(".")[0]
        return "jax.Array" if package.startswith("jax") else f"{package}.{kind.__name__}"
    return "None" if value is None else kind.__name__


def rename_error(error: Exception, op: str) -> None:
    """Make one of our messages name what the user called, rather than what that called in turn."""
    if type(error) in (TypeError, ValueError) and (named := re.match(r"\w+: ", str(error))):
        error.args = (f"{op}: {str(error)[named.end() :]}",)


@contextlib.contextmanager
def errors_named(op: str) -> Iterator[None]:
    """Where a microsecond counts, use `rename_error` in an `except`, which costs nothing."""
    try:
        yield
    except (TypeError, ValueError) as error:
        rename_error(error, op)
        raise


def check_tensor(op: str, name: str, value: object) -> None:
    if not is_tensor(value):
        raise TypeError(f"{op}: {name} must be a tensor; got {type_name(value)}")


def check_constant(op: str, name: str, value: object, remedy: str = "") -> None:
    """For an argument that gets no gradient. Training would otherwise go on without it."""
    if is_tensor(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{op}: {name} must not require a gradient, because it would get none; pass "
            f"{name}.detach(){remedy and f', or {remedy}'}"
        )


def fixed(value: Any) -> Any:
    """Under `torch.compile` a number may be a symbol. Hashing it ties the graph to its value."""
    (value,) = {value}
    return value


def number(op: str, name: str, value: object) -> float:
    if type(value) is float:
        return float(fixed(value))
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{op}: {name} must be a number; got {type_name(value)}")
    return float(fixed(value))


def number_or_none(op: str, name: str, value: object) -> float | None:
    return None if value is None else number(op, name, value)


def integer(op: str, name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{op}: {name} must be an integer; got {type_name(value)}")
    if abs(int(value)) >= 2**63:
        raise ValueError(f"{op}: {name} must fit 64 bits; got {value}")
    return int(value)


def check_volumes(op: str, spatial_dims: object) -> None:
    """For a function that takes only those."""
    if (given := integer(op, "spatial_dims", spatial_dims)) != 3:
        raise ValueError(f"{op}: spatial_dims must be 3; got {given}")


def is_sequence(value: Any) -> bool:
    """Of an array or a tensor: whether it has any axis."""
    is_iterable = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    return is_iterable and getattr(value, "ndim", 1) > 0


def elements_of(op: str, name: str, values: Any) -> tuple[Any, ...]:
    """Of a sequence, which may be an array or a tensor on the CPU."""
    if is_tensor(values) and values.device.type != "cpu":
        raise ValueError(
            f"{op}: {name} must be on the CPU, so that reading it does not wait for the GPU; "
            f"got a tensor on {values.device}"
        )
    check_constant(op, name, values)
    listed = values.tolist() if hasattr(values, "tolist") else values
    if not is_sequence(listed):
        raise TypeError(f"{op}: {name} must be a sequence of numbers; got {type_name(listed)}")
    return tuple(listed)


def numbers_of(op: str, name: str, values: Any) -> tuple[float, ...]:
    each = f"each element of {name}"
    return tuple([number(op, each, value) for value in elements_of(op, name, values)])


def choice(op: str, name: str, value: object, choices: Mapping[str, int]) -> int:
    if isinstance(value, str) and value in choices:
        return choices[value]
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{op}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_array(op: str, name: str, dtype: object, rank: int, dtypes: Container[Any]) -> None:
    if dtype not in dtypes:
        raise TypeError(
            f"{op}: {name} must be float32, float16, bfloat16, float64, uint8, uint16, int16, "
            f"int32 or, for a mask, bool; got {dtype}"
        )
    if rank > core.max_rank:
        raise ValueError(f"{op}: {name} has too many axes; got {rank}")


def _holds(condition: Any) -> bool:
    """Of a condition on sizes, which may be symbols. A compiled graph is tied to its outcome, as it
    should be. An exported one may not be, and is judged by its example where that can be seen."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.compiler.is_dynamo_compiling():
        return bool(condition.node.hint if hasattr(condition, "node") else condition)
    if getattr(torch.compiler, "is_exporting", bool)():
        return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(condition))
    return True if condition else False  # noqa: SIM210 - torch 2.4 cannot trace `bool` of a symbol


def _check_channels_first(op: str, shape: Sequence[int], spatial_rank: int) -> None:
    """Sizes that `torch.jit.trace` follows are tensors, and are left to its checking run."""
    if len(shape) <= spatial_rank or is_tensor(shape[-1]):
        return
    channels, height, width = shape[-1 - spatial_rank], shape[-2], shape[-1]
    # As one condition, so that all sound shapes share a graph.
    if _holds((channels > 4) & ((width <= 4) | ((channels > 4 * width) & (height > 4 * width)))):
        raise ValueError(
            f"{op}: channel_axis must be given for the shape {tuple(shape)}, which would be read "
            f"as {channels} channels, {width} pixels wide. If its last axis holds the channels, "
            f"pass channel_axis=-1 or permute it; if not, pass channel_axis={-1 - spatial_rank}"
        )


def channels_last(op: str, channel_axis: object, shape: Sequence[int], spatial_rank: int) -> bool:
    """Whether `channel_axis` names the last axis, rather than the one before the spatial axes."""
    if channel_axis is None:
        _check_channels_first(op, shape, spatial_rank)
        return False
    axis, rank = integer(op, "channel_axis", channel_axis), len(shape)
    if axis in (-1, rank - 1):
        return True
    if axis == -1 - spatial_rank or 0 <= axis == rank - 1 - spatial_rank:
        return False
    raise ValueError(
        f"{op}: channel_axis must be None, the last axis, or the one before the image's own axes; "
        f"got {axis} for {rank} axes"
    )
