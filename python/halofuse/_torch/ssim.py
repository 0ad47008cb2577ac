"""The SSIM family as operators.

The forward pass writes the gradients along with the value, and the backward pass only scales them.
In a direct call the first backward pass does that in place and hands them over; any later one
computes them again, to the same bits. Gradients that are to be differentiated come from the
backward operator.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halofuse import _core, _ssim_options
from halofuse._ssim_options import IMAGE, MEAN, NONE
from halofuse._ssim_plan import Plan, plan_for
from halofuse._torch import images, ssim_formula
from halofuse._torch.call import TorchCall
from halofuse._torch.operator import (
    FusedOperator,
    Operator,
    Options,
    Tensors,
    Wanted,
    empty_gradients,
    replaced,
)

_named = _ssim_options.Options._make


def _has_float16_gradient(tensors: Tensors, wanted: Wanted) -> bool:
    """Divided by the pixel count, one would underflow before a GradScaler's factor reached it."""
    return (wanted[0] and tensors[0].dtype is torch.float16) or (
        wanted[1] and tensors[1].dtype is torch.float16
    )


def _early_gain(plan: Plan, tensors: Tensors, wanted: Wanted) -> float | None:
    """The gain at which gradients can be stored during the forward pass, if they can be."""
    if plan.is_map:
        return None
    if not _has_float16_gradient(tensors, wanted):
        return 1.0
    # With a mask or a range on the device, their size depends on values that only the device has.
    return (plan.float16_gain or None) if tensors[2] is None and tensors[3] is None else None


def _scale(call: TorchCall, plan: Plan, gradient: Tensor, upstream: Tensor, gain: float) -> None:
    values = call.view(gradient)
    address, dtype, shape, strides = call.view(upstream)
    if shape:
        spread = [(1, 0) if i is None else (shape[i], strides[i]) for i in plan.result_axes]
        shape, strides = tuple(size for size, _ in spread), tuple(stride for _, stride in spread)
    call.run(_core.rescale, values, (address, dtype, shape, strides), gain)


def _scaled(gradient: Tensor, upstream: Tensor, options: _ssim_options.Options) -> Tensor:
    """By an operator that a compiler can fuse with whatever reads the gradient."""
    if upstream.ndim:
        rank = options.spatial_rank
        upstream = upstream[(..., *(None,) * (rank + 2 - upstream.ndim))]
        upstream = upstream.movedim(1, -1) if options.channels_last else upstream
        upstream = upstream[(0,) * (upstream.ndim - gradient.ndim)]
    return (gradient.to(upstream.dtype) * upstream).to(gradient.dtype)


class Ssim(FusedOperator):
    """The outputs are the result, and with `with_terms` the L1 and SSIM terms."""

    name = "ssim"
    tensor_schema = "Tensor x, Tensor y, Tensor? mask, Tensor? range_tensor"
    option_schema = (
        "float? data_range, int padding, int? window, float[] taps, float? sigma, float k1, "
        "float k2, int reduction, bool channels_last, int spatial_rank, float? ssim_weight, "
        "float[]? weights, bool pads_odd_sides, bool with_terms"
    )
    sources = 2
    outputs = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Plan:
        return plan_for(call.spec(tensors[0]), call.spec(tensors[1]), options)

    def generalise(self, plan: Plan, tensors: Tensors, options: Options) -> Any:
        shape, named = tensors[0].shape, _named(options)
        if plan.is_map:
            sides = zip(shape, plan.image_shape, plan.result[1], strict=True)
            shape = tuple(side - (before - after) for side, before, after in sides)
        else:
            shape = images.reduced_shape(
                shape, named.spatial_rank, named.channels_last, named.reduction
            )
        return replaced(plan, result=(plan.result[0], shape))

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        return plan.forward(call, tensors)

    def run_backward(
        self, call: TorchCall, plan: Plan, saved: Tensors, upstream: Tensor, gradients: Tensors
    ) -> None:
        plan.backward(call, saved, upstream, gradients)

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        return (ssim_formula.formula(tensors, _named(options)),)

    def batched(self, size: int, batch: Tensors, options: Options) -> Tensors | None:
        named = _named(options)
        tensors = images.as_more_images(size, batch, named.spatial_rank, named.channels_last)
        is_mean = named.reduction == MEAN
        # A masked mean pools its weights over the images, so it is not the mean of theirs.
        if tensors is None or (is_mean and tensors[2] is not None and len(tensors[0]) > size):
            return None

        def by_sample(output: Tensor) -> Tensor:
            output = output.unflatten(0, (size, -1))
            if named.reduction == NONE:
                return output.flatten(0, output.ndim - batch[0].ndim)
            return output.mean(1) if is_mean else output

        outputs = self.dispatch(tensors, named._replace(reduction=IMAGE) if is_mean else named)
        return tuple(None if output is None else by_sample(output) for output in outputs)

    def save(self, ctx: Any, tensors: Tensors, outputs: Tensors) -> None:
        ctx.save_for_backward(*tensors)
        ctx.gain = None

    def record(self, ctx: Any, call: TorchCall, tensors: Tensors) -> Tensors:
        if not call.direct:
            return self._record_traced(ctx, call, tensors)
        plan = self.plan(call, tensors, ctx.options)
        gain = _early_gain(plan, tensors, ctx.wanted)
        ctx.save_for_backward(*tensors)
        ctx.plan, ctx.gain = plan, gain
        if gain is None:
            return plan.forward(call, tensors)
        ctx.early = [empty_gradients(tensors, ctx.wanted)]
        return plan.forward(call, tensors, ctx.early[0], gain)

    def _record_traced(self, ctx: Any, call: TorchCall, tensors: Tensors) -> Tensors:
        """float16's gain depends on the size, which a graph must not, so that is computed late."""
        if _named(ctx.options).reduction == NONE or _has_float16_gradient(tensors, ctx.wanted):
            return super().record(ctx, call, tensors)
        result, *rest = _WITH_GRADIENTS.evaluate(call, tensors, (*ctx.options, ctx.wanted))
        self.save(ctx, (*tensors, *rest[:2]), ())
        return result, *rest[2:]

    def backward(self, ctx: Any, call: TorchCall, upstreams: Tensors) -> Tensors:
        saved, upstream = ctx.saved_tensors, upstreams[0]
        if not torch.is_grad_enabled():
            if call.direct and ctx.gain is not None:
                return _handed_over(ctx, call, saved, upstream)
            if stored := saved[4:]:
                options = _named(ctx.options)
                return tuple(None if g is None else _scaled(g, upstream, options) for g in stored)
        return self.gradient.apply(call, (upstream, *saved[:4]), (*ctx.options, ctx.wanted))


def _handed_over(ctx: Any, call: TorchCall, inputs: Tensors, upstream: Tensor) -> Tensors:
    try:
        gradients: Tensors = ctx.early.pop()  # Atomic, should two threads run this node.
    except IndexError:
        gradients = empty_gradients(inputs, ctx.wanted)
        ctx.plan.forward(call, inputs, gradients, ctx.gain)
    for gradient in gradients:
        if gradient is not None:
            _scale(call, ctx.plan, gradient, upstream, 1 / ctx.gain)
    return gradients


class SsimWithGradients(Operator):
    """The result, the wanted gradients of its sum, and any terms."""

    name = "ssim_with_gradients"
    tensor_schema = Ssim.tensor_schema
    option_schema = f"{Ssim.option_schema}, int[] wanted"
    sources = 2
    outputs = 5
    results = 3

    def plan(self, call: TorchCall, tensors: Tensors, options: Options) -> Plan:
        return SSIM.plan(call, tensors, options[:-1])

    def generalise(self, plan: Plan, tensors: Tensors, options: Options) -> Any:
        return SSIM.generalise(plan, tensors, options[:-1])

    def run(self, call: TorchCall, plan: Plan, tensors: Tensors, options: Options) -> Tensors:
        gradients = empty_gradients(tensors, options[-1])
        result, *terms = plan.forward(call, tensors, gradients)
        return result, *gradients, *terms

    def formula(self, tensors: Tensors, options: Options) -> Tensors:
        (result,) = SSIM.formula(tensors, options[:-1])
        return result, *SSIM.gradient.formula((torch.ones_like(result), *tensors), options)


SSIM = Ssim()
_WITH_GRADIENTS = SsimWithGradients()
