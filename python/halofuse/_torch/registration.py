"""An operator's kernels in PyTorch's dispatcher.

Compilers, tracers, modes, transforms and tensor subclasses all meet the one registered operator, so
a graph that holds it can be transformed or differentiated like the code that it came from.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from halofuse._torch import nodes, private
from halofuse._torch.call import TorchCall, TracedCall, device_call

if TYPE_CHECKING:
    from halofuse._torch.operator import Operator, Options, Tensors

library = torch.library.Library("halofuse", "DEF")

# Outputs follow their inputs' layouts, so a compiler must not change those behind our back.
_TAGS = (torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag)


def joined(*schemas: str) -> str:
    return ", ".join(filter(None, schemas))


def call_below_autograd(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    with private.below_autograd():
        return operator.dispatch(tensors, options)


def _accept(operator: Operator, call: TorchCall, tensors: Tensors) -> None:
    for name, tensor in zip(operator.tensor_names, tensors, strict=True):
        if tensor is not None:
            call.accept(name, tensor)


def _on_device(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    call = device_call(operator.name, operator.tensor_names[0], tensors[0].device)
    _accept(operator, call, tensors)
    return operator.run(call, operator.plan(call, tensors, options), tensors, options)


def _shapes_only(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    """The core checks the sizes of this one call; a graph's later calls check their own."""
    call = TracedCall(operator.name, tensors[0].device)
    _accept(operator, call, tensors)
    plan = operator.generalise(operator.plan(call, tensors, options), tensors, options)
    return operator.run(call, plan, tensors, options)


def detached(tensors: Tensors, first: int = 0) -> Tensors:
    return tuple(t if t is None or index < first else t.detach() for index, t in enumerate(tensors))


def _by_formula(
    operator: Operator, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
) -> Tensors:
    """Forward mode. A `jvp` method would do once, but nested in another it silently gives zeros.

    The kernel still runs, to check the arguments and to give any outputs after the results.
    """
    outputs = evaluate(detached(tensors))
    results = operator.formula(detached(tensors, operator.sources), options)
    return *results, *outputs[operator.results :]


def _autograd(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    call = TracedCall(operator.name, tensors[0].device)
    if private.in_forward_ad() and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors[: operator.sources]
    ):
        return _by_formula(
            operator, tensors, options, lambda t: operator.evaluate(call, t, options)
        )
    if operator.needs_graph(tensors):
        return operator.with_node(call, tensors, options)
    return operator.evaluate(call, tensors, options)


def _transformed(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    def evaluate(tensors: Tensors) -> Any:
        return nodes.Transformed.apply(nodes.Step(operator, options), *tensors)

    if private.in_forward_ad():
        return _by_formula(operator, tensors, options, evaluate)
    outputs: Tensors = evaluate(detached(tensors, operator.sources))
    return outputs


def _kernel(
    operator: Operator, body: Callable[[Operator, Tensors, Options], Tensors]
) -> Callable[..., Any]:
    count = len(operator.tensor_names)

    def kernel(*arguments: Any) -> Any:
        options = tuple(tuple(a) if isinstance(a, list) else a for a in arguments[count:])
        outputs = body(operator, arguments[:count], options)
        absent = (None,) * (operator.outputs - len(outputs))
        return outputs[0] if operator.outputs == 1 else (*outputs, *absent)

    return kernel


def _overload(name: str) -> Callable[..., Any]:
    overload: Callable[..., Any] = getattr(torch.ops.halofuse, name).default
    return overload


def register(operator: Operator) -> Callable[..., Any]:
    """Define `torch.ops.halofuse.<name>`, and return it."""
    name = operator.name
    arguments = joined(operator.tensor_schema, operator.option_schema)
    library.define(f"{name}({arguments}) -> ({joined(*['Tensor'] * operator.outputs)})", tags=_TAGS)
    library.impl(name, _kernel(operator, _on_device), "CompositeExplicitAutograd")
    library.impl(name, _kernel(operator, _autograd), "Autograd")
    library.impl(name, _kernel(operator, _transformed), private.TRANSFORM_KEY)
    torch.library.register_fake(f"halofuse::{name}", _kernel(operator, _shapes_only), lib=library)
    return _overload(name)


def register_composite(
    name: str, like: Operator, body: Callable[[Tensors, Options], torch.Tensor]
) -> Callable[..., Any]:
    """Define an operator with the arguments of another, that stands for what `body` calls."""
    library.define(f"{name}({joined(like.tensor_schema, like.option_schema)}) -> Tensor")
    kernel = _kernel(like, lambda _, tensors, options: (body(tensors, options),))
    for key in ("CompositeImplicitAutograd", private.TRANSFORM_KEY):
        library.impl(name, kernel, key)
    return _overload(name)
