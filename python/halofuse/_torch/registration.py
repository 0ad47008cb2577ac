"""An operator's kernels in PyTorch's dispatcher.

Compilers, tracers, modes, transforms and tensor subclasses all meet the one registered operator, so
a graph that holds it can be transformed or differentiated like the code that it came from.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from halofuse._torch import private, transforms
from halofuse._torch.operator import Operator, Options, Tensors, detached

AnyOperator = TypeVar("AnyOperator", bound=Operator)

library = torch.library.Library("halofuse", "DEF")

# Outputs follow their inputs' layouts, so a compiler must not change those behind our back.
_TAGS = (torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag)


def _by_formula(
    operator: Operator, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
) -> Tensors:
    """Forward mode. A `jvp` method would do once, but nested in another it silently gives zeros.

    The kernel still runs, to check the arguments and to give any other outputs.
    """
    outputs = evaluate(detached(tensors))
    pairs = zip_longest(operator.formula(tensors, options), outputs)
    return tuple(output if result is None else result for result, output in pairs)


def _learning(
    operator: Operator, tensors: Tensors, options: Options, evaluate: Callable[[Tensors], Tensors]
) -> Tensors:
    outputs = operator.as_restated(tensors, options, evaluate)
    return outputs or _by_formula(operator, tensors, options, evaluate)


def _autograd(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    def evaluate(tensors: Tensors) -> Tensors:
        return operator.below_autograd(options, *tensors)

    if private.in_forward_ad() and any(
        tensors[at] is not None and forward_ad.unpack_dual(tensors[at]).tangent is not None
        for at in (*operator.sources, *operator.constants)
    ):
        return _by_formula(operator, tensors, options, evaluate)
    if operator.learns(tensors):
        return _learning(operator, tensors, options, evaluate)
    if True not in (wanted := operator.wanted(tensors)):
        return evaluate(tensors)
    return operator.in_node(tensors, operator.traced_step(tensors, options, wanted))(*tensors)


def _transformed(operator: Operator, tensors: Tensors, options: Options) -> Tensors:
    def evaluate(tensors: Tensors) -> Any:
        return transforms.Transformed.apply(transforms.Call(operator, options), *tensors)

    if private.in_forward_ad():
        return _by_formula(operator, tensors, options, evaluate)
    if operator.learns(tensors):
        return _learning(operator, tensors, options, evaluate)
    outputs: Tensors = evaluate(detached(tensors, operator.sources))
    return outputs


def _kernel(operator: Operator, body: Callable[[Tensors, Options], Tensors]) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        outputs = body(*operator.from_schema(arguments))
        absent = (None,) * (operator.outputs - len(outputs))
        return outputs[0] if operator.outputs == 1 else (*outputs, *absent)

    return kernel


def _define(name: str, arguments: str, outputs: int, **options: Any) -> Callable[..., Any]:
    library.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * outputs)})", **options)
    overload: Callable[..., Any] = getattr(torch.ops.halofuse, name).default
    return overload


def _arguments_of(operator: Operator) -> str:
    return ", ".join(operator.fields[at] for at in operator.order)


def register(operator: AnyOperator) -> AnyOperator:
    """Define `torch.ops.halofuse.<name>`, and those of its other passes."""
    name = operator.name
    operator.registered = _define(name, _arguments_of(operator), operator.outputs, tags=_TAGS)
    library.impl(name, _kernel(operator, operator.on_device), "CompositeExplicitAutograd")
    library.impl(name, _kernel(operator, partial(_autograd, operator)), "Autograd")
    library.impl(name, _kernel(operator, partial(_transformed, operator)), private.TRANSFORM_KEY)
    fake = _kernel(operator, operator.without_values)
    torch.library.register_fake(f"halofuse::{name}", fake, lib=library)
    for derived in operator.derived:
        register(derived)
    return operator


def register_alias(
    name: str, arguments: str, outputs: int, kernel: Callable[..., Any]
) -> Callable[..., Any]:
    """Define an operator that stands for whatever `kernel` calls."""
    alias = _define(name, arguments, outputs)
    for key in ("CompositeImplicitAutograd", private.TRANSFORM_KEY):
        library.impl(name, kernel, key)
    return alias


def register_composite(
    name: str, like: Operator, body: Callable[[Tensors, Options], Tensors]
) -> Callable[..., Any]:
    """An alias with the arguments of another operator."""
    return register_alias(name, _arguments_of(like), like.outputs, _kernel(like, body))
