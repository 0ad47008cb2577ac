"""The two autograd functions that every operator shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from halofuse._torch import private
from halofuse._torch.call import TorchCall, TracedCall, torch_call_for

if TYPE_CHECKING:
    from halofuse._torch.operator import Operator, Options, Tensors

_UPSTREAM = "the upstream gradient"


def _mark_outputs(ctx: Any, outputs: Tensors) -> None:
    """For a node with several."""
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*[t for t in outputs[ctx.operator.results :] if t is not None])


def _backward(ctx: Any, *upstreams: Any) -> Tensors:
    operator, call = ctx.operator, None
    upstreams = upstreams[: operator.results]
    for upstream in upstreams:
        if upstream is not None:
            call = call or ctx.call_for(operator.name, _UPSTREAM, upstream)
            call.accept(_UPSTREAM, upstream)
    if call is None or True not in ctx.wanted:
        return (None,) * len(ctx.needs_input_grad)
    return None, *operator.backward(ctx, call, upstreams), *operator.no_gradients


def _traced_call_for(op: str, _: str, first: Tensor) -> TorchCall:
    """Saved tensors that were not plain in the forward pass will not be in the backward pass."""
    return TracedCall(op, first.device)


class _Recorded(torch.autograd.Function):
    """Outside `torch.func`. This older form of `forward` is much the quicker to call."""

    @staticmethod
    def forward(ctx: Any, step: tuple[Operator, TorchCall, Options], *tensors: Any) -> Tensors:
        operator, call, ctx.options = step
        ctx.operator, ctx.wanted = operator, ctx.needs_input_grad[1 : 1 + operator.sources]
        ctx.call_for = torch_call_for if call.direct else _traced_call_for
        outputs = operator.record(ctx, call, tensors)
        if len(outputs) > 1:
            _mark_outputs(ctx, outputs)
        return outputs

    backward = staticmethod(_backward)


def recorder(name: str) -> Callable[..., Any]:
    """`_Recorded.apply`, with nodes that profiles and error messages know by this name."""
    return private.quick_apply(type(name.title().replace("_", ""), (_Recorded,), {}))


class Step:
    """An operator with its options, as a leaf: `torch.func` would take a tuple apart."""

    def __init__(self, operator: Operator, options: Options) -> None:
        self.operator, self.options = operator, options


class Transformed(torch.autograd.Function):
    """Under `torch.func`, which calls `forward` once it has taken off every transform."""

    @staticmethod
    def forward(step: Step, *tensors: Any) -> Tensors:
        return step.operator.dispatch(tensors, step.options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: Tensors) -> None:
        operator, ctx.options = inputs[0].operator, inputs[0].options
        ctx.operator, ctx.wanted = operator, ctx.needs_input_grad[1 : 1 + operator.sources]
        ctx.call_for = _traced_call_for
        operator.save(ctx, inputs[1:], outputs)
        if len(outputs) > 1:
            _mark_outputs(ctx, outputs)

    backward = staticmethod(_backward)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], step: Step, *tensors: Any) -> Any:
        size, pairs = info.batch_size, list(zip(tensors, axes[1:], strict=True))
        batch = tuple(
            t if t is None else t[None] if at is None else t.movedim(at, 0) for t, at in pairs
        )
        outputs = step.operator.batched(size, batch, step.options) if size > 1 else None
        outputs = outputs or _one_at_a_time(step, size, batch)
        return outputs, tuple(None if output is None else 0 for output in outputs)


def _one_at_a_time(step: Step, size: int, batch: Tensors) -> Tensors:
    count = max(size, 1)

    def samples_of(tensor: Tensor | None) -> Sequence[Tensor | None]:
        if tensor is None:
            return [None] * count
        if len(tensor) == 0:  # One sample of zeros gives the shapes.
            return [tensor.sum(0).to(tensor.dtype)]
        return tensor.unbind() * (count // len(tensor))

    samples = zip(*map(samples_of, batch), strict=True)
    each = zip(*[step.operator.dispatch(sample, step.options) for sample in samples], strict=True)
    return tuple(None if outputs[0] is None else torch.stack(outputs)[:size] for outputs in each)
