"""An operator under `torch.func`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halofuse._base import core
from halofuse._torch import node
from halofuse._torch.operator import Operator, Options, Tensors


class Call:
    """An operator with its options, as a leaf: `torch.func` would take a tuple apart."""

    def __init__(self, operator: Operator, options: Options) -> None:
        self.operator, self.options = operator, options

    def run(self, *tensors: Any) -> Tensors:
        return self.operator.dispatch(tensors, self.options)


class Transformed(torch.autograd.Function):
    """`torch.func` calls `forward` once it has taken off every transform."""

    @staticmethod
    def forward(call: Call, *tensors: Any) -> Tensors:
        return call.run(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: Tensors) -> None:
        call, tensors = inputs[0], inputs[1:]
        wanted = ctx.needs_input_grad[1:]  # All but the sources have been detached.
        step = call.operator.step(tensors, call.options, wanted, lambda *_: outputs)
        core.record(ctx, step, *tensors)

    backward = staticmethod(node.backward)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], call: Call, *tensors: Any) -> Any:
        size, pairs = info.batch_size, list(zip(tensors, axes[1:], strict=True))
        batch = tuple(
            t if t is None else t[None] if at is None else t.movedim(at, 0) for t, at in pairs
        )
        outputs = call.operator.batched(size, batch, call.options) if size > 1 else None
        outputs = outputs or _one_at_a_time(call, size, batch)
        return outputs, tuple(None if output is None else 0 for output in outputs)


def _one_at_a_time(call: Call, size: int, batch: Tensors) -> Tensors:
    count = max(size, 1)

    def samples_of(tensor: Tensor | None) -> Sequence[Tensor | None]:
        if tensor is None:
            return [None] * count
        if len(tensor) == 0:  # One sample of zeros gives the shapes.
            return [tensor.sum(0).to(tensor.dtype)]
        return tensor.unbind() * (count // len(tensor))

    samples = zip(*map(samples_of, batch), strict=True)
    each = zip(*[call.run(*sample) for sample in samples], strict=True)
    return tuple(None if outputs[0] is None else torch.stack(outputs)[:size] for outputs in each)
